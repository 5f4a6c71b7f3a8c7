"""Activation functions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from microtorch import ops
from microtorch.arrays import Array, dtypes, kernels, pieces
from microtorch.extensions.declaring import composite, op
from microtorch.extensions.inplace import update
from microtorch.extensions.joint import Backward, joint
from microtorch.ops import erf, exp, sigmoid, tanh
from microtorch.ops.conversion import in_float32
from microtorch.ops.selection import zero_unless
from microtorch.tensors import Tensor

__all__ = [
    "relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "logsigmoid", "sigmoid", "tanh", "softmax", "log_softmax",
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
    return np.maximum(input, input * slope) if 0 < slope <= 1 else _leak(input, input, slope)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return _maybe_in_place(inplace, _leaky_relu, input, float(negative_slope))


def _elu_gradient(grad: Array, input: Array, alpha: float) -> Array:
    left = input <= 0
    return zero_unless(grad, ~left) + zero_unless(grad * alpha * exp(zero_unless(input, input < 0)), left)


@op(input=_elu_gradient)
def _elu(input: Array, alpha: float) -> Array:
    dtypes.require_floating("elu", input, NotImplementedError)
    return kernels.maximum(input, 0) + alpha * np.expm1(kernels.minimum(input, 0))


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
    return kernels.contiguous(kernels.minimum(input, 0) - np.log1p(np.exp(-np.abs(input))))


@composite
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or just `input` where `beta * input` exceeds `threshold`."""
    return _softplus(input, float(beta), float(threshold))


def _softplus_gradient(grad: Array, input: Array, beta: float, threshold: float) -> Array:
    scaled = input * beta
    linear = scaled > threshold
    return grad * (zero_unless(sigmoid(scaled), ~linear) + linear)


@in_float32
@op(input=_softplus_gradient)
def _softplus(input: Array, beta: float, threshold: float) -> Array:
    dtypes.require_floating("softplus", input, NotImplementedError)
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
    warnings.warn(f"softmax was given no dim, and guesses {dim=} for shape {list(input.shape)}: pass dim", stacklevel=4)
    return dim
