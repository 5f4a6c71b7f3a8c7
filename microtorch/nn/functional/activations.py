"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from microtorch import ops
from microtorch.arrays import Array, dtypes, errors, kernels, pieces
from microtorch.extensions.declaring import composite, op
from microtorch.extensions.inplace import update
from microtorch.extensions.joint import Backward, joint
from microtorch.ops import erf, exp, sigmoid, tanh
from microtorch.ops.conversion import in_float32
from microtorch.ops.selection import zero_unless
from microtorch.tensors import Tensor

__all__ = [
    "relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "logsigmoid", "sigmoid", "tanh", "softmax", "log_softmax",
    "hardtanh", "relu6", "prelu", "hardswish", "mish", "glu",
]  # fmt: skip


def _maybe_in_place(inplace: bool, function: Callable[..., Tensor], input: Tensor, *settings: Any) -> Tensor:
    return update(input, function, *settings) if inplace else function(input, *settings)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    return input.relu_() if inplace else ops.relu(input)


@op(values=lambda grad, input, slope: _leak(grad, input, slope), input=lambda grad: zero_unless(grad, False))
def _leak(values: Array, input: Array, slope: float) -> Array:
    """`values`, times `slope` wherever `input` is not positive."""
    return pieces.apply(_sloped, (), values, input, slope)


def _sloped(values: Array, input: Array, slope: float) -> Array:
    positive = (input > 0).astype(values.dtype)
    return values * (positive + (1 - positive) * slope)


@op(input=lambda grad, input, slope: _leak(grad, input, slope))
def _leaky_relu(input: Array, slope: float) -> Array:
    dtypes.require_floating("leaky_relu", input, NotImplementedError)
    if not 0 < slope <= 1:
        return _leak(input, input, slope)
    return pieces.apply(lambda x: np.maximum(x, x * slope), (), input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return _maybe_in_place(inplace, _leaky_relu, input, float(negative_slope))


def _elu_gradient(grad: Array, input: Array, alpha: float) -> Array:
    left = input <= 0
    return zero_unless(grad, ~left) + zero_unless(grad * alpha * exp(zero_unless(input, input < 0)), left)


@op(input=lambda grad, input, alpha: pieces.apply(_elu_gradient, (), grad, input, alpha))
def _elu(input: Array, alpha: float) -> Array:
    dtypes.require_floating("elu", input, NotImplementedError)
    return pieces.apply(lambda x: kernels.maximum(x, 0) + alpha * np.expm1(kernels.minimum(x, 0)), (), input)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _maybe_in_place(inplace, _elu, input, float(alpha))


def _gated(input: Array, gate_of: Callable[[Array], Array], slope: Callable[..., Array]) -> tuple[Array, Backward]:
    """`input * gate_of(input)` as a joint op. `slope(input, gate)` is the derivative of the gate."""

    def forward(input: Array) -> tuple[Array, Array]:
        gate = gate_of(input)
        return input * gate, gate

    def gradient(input: Array, gate: Array, grad: Array) -> Array:
        return grad * (gate + input * slope(input, gate))

    out, gate = pieces.apply(forward, (), input)
    return out, lambda grad, needed: [pieces.apply(gradient, (), input, gate, grad)]


@in_float32
@joint()
def _gelu(input: Array) -> tuple[Array, Backward]:
    log_peak = -0.5 * math.log(2 * math.pi)
    return _gated(input, lambda x: 0.5 + 0.5 * erf(x * math.sqrt(0.5)), lambda x, _: exp(log_peak - 0.5 * (x * x)))


@in_float32
@joint("GeluBackward0")
def _tanh_gelu(input: Array) -> tuple[Array, Backward]:
    a = math.sqrt(2 / math.pi)
    b = 0.044715 * a
    return _gated(
        input,
        lambda x: 0.5 + 0.5 * tanh(x * (a + b * (x * x))),
        lambda x, cdf: cdf * (1 - cdf) * (2 * a + 6 * b * (x * x)),
    )


@composite
def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of `input`; with "tanh", a common approximation of that."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f'approximate must be "none" or "tanh", not {approximate!r}')
    dtypes.require_floating("gelu", input, NotImplementedError)
    return _gelu(input) if approximate == "none" else _tanh_gelu(input)


@in_float32
@joint()
def _silu(input: Array) -> tuple[Array, Backward]:
    return _gated(input, sigmoid, lambda _, gate: gate * (1 - gate))


@composite
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    dtypes.require_floating("silu", input, NotImplementedError)
    return _maybe_in_place(inplace, _silu, input)


@op(input=lambda grad, input: grad * sigmoid(-input))
def logsigmoid(input: Array) -> Array:
    """`log(sigmoid(input))`, without overflow."""
    dtypes.require_floating("logsigmoid", input, NotImplementedError)
    return kernels.contiguous(kernels.log_sigmoid(input))


@composite
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or just `input` where `beta * input` exceeds `threshold`."""
    return _softplus(input, float(beta), float(threshold))


def _softplus_gradient(grad: Array, input: Array, beta: float, threshold: float) -> Array:
    scaled = input * beta
    linear = scaled > threshold
    return grad * (zero_unless(sigmoid(scaled), ~linear) + linear)


@in_float32
@op(input=lambda grad, input, beta, threshold: pieces.apply(_softplus_gradient, (), grad, input, beta, threshold))
def _softplus(input: Array, beta: float, threshold: float) -> Array:
    dtypes.require_floating("softplus", input, NotImplementedError)
    return pieces.apply(_smoothed, (), input, beta, threshold)


def _smoothed(input: Array, beta: float, threshold: float) -> Array:
    scaled = input * beta
    linear = scaled > threshold
    return kernels.zero_unless(input, linear) - kernels.zero_unless(logsigmoid(-scaled) / beta, ~linear)


@composite
def softmax(input: Tensor, dim: int | None = None, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return ops.softmax(input, _class_dim(input) if dim is None else dim, dtype)


@composite
def log_softmax(input: Tensor, dim: int | None = None, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """`log(softmax(input))`, without overflow or underflow."""
    return ops.log_softmax(input, _class_dim(input) if dim is None else dim, dtype)


def _class_dim(input: Tensor) -> int:
    """PyTorch's guess at `dim`, from when it took a 3-d tensor for one unbatched image."""
    dim = 0 if input.ndim in (0, 1, 3) else 1
    errors.warn(f"softmax was given no dim, and guesses {dim=} for shape {list(input.shape)}: pass dim")
    return dim


@op(input=lambda grad, input, low, high: zero_unless(grad, ~((input <= low) | (input >= high))))
def _hardtanh(input: Array, low: float, high: float) -> Array:
    return ops.clamp(input, low, high)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, held between `min_val` and `max_val`."""
    if min_val > max_val:
        raise ValueError(f"hardtanh needs min_val <= max_val, not {min_val} and {max_val}")
    dtypes.refuse_bool("hardtanh", input)
    kind = float if input.is_floating_point() else int
    return _maybe_in_place(inplace, _hardtanh, input, kind(min_val), kind(max_val))


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, held between 0 and 6."""
    return hardtanh(input, 0, 6, inplace)


@composite
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu`, with a slope for each channel, or one for all, that can be learned."""
    channels = input.size(1) if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(f"prelu needs 1 or {channels} slopes, not shape {list(weight.shape)}")
    dtypes.require_same("prelu", input, weight)
    dtypes.require_floating("prelu", input, NotImplementedError)
    return ops.where(input > 0, input, input * weight.reshape([-1, *[1] * (input.ndim - 2)][: input.ndim]))


@composite
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * relu6(input + 3) / 6`."""
    dtypes.require_floating("hardswish", input, NotImplementedError)
    return _maybe_in_place(inplace, lambda x: x * relu6(x + 3) / 6, input)


@composite
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _maybe_in_place(inplace, lambda x: x * softplus(x).tanh(), input)


@composite
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    if not input.ndim or input.size(dim) % 2:
        raise RuntimeError(f"glu needs an even size along dimension {dim}, not shape {list(input.shape)}")
    dtypes.require_floating("glu", input, NotImplementedError)
    half = input.size(dim) // 2
    return input.narrow(dim, 0, half) * input.narrow(dim, half, half).sigmoid()
