"""Normalisation layers.

With z = (x - mean) / std, the gradient of x is (g - mean(g) - z * mean(g * z)) / std, where g is the gradient of z:
whatever would only shift or stretch x is taken out.
"""

from __future__ import annotations

from collections.abc import Sequence

from microtorch.arrays import Array, Shape, devices, dtypes, shapes
from microtorch.arrays.array_mode import array_mode
from microtorch.extensions.declaring import array_of, composite
from microtorch.extensions.inplace import edit
from microtorch.extensions.joint import Backward, joint
from microtorch.nn.functional.convolution import laid_out_like
from microtorch.ops import rsqrt
from microtorch.ops.reductions import kept_sum
from microtorch.ops.statistics import centred
from microtorch.tensors import Tensor

__all__ = ["layer_norm", "batch_norm", "normalize"]


def _standardized(input: Array, axes: Shape, eps: float) -> tuple[Array, Array, Array]:
    """z, 1 / std and the variance."""
    deviations = centred(input, axes)
    variance = kept_sum(deviations * deviations, axes) / shapes.count(input.shape, axes)
    inverse_std = rsqrt(variance + eps)
    return deviations * inverse_std, inverse_std, variance


def _affine(z: Array, weight: Array, bias: Array) -> Array:
    scaled = z * (1 if weight is None else weight)  # never z itself, which the backward function keeps
    if bias is not None:
        scaled += bias
    return scaled


@joint("NativeLayerNormBackward0")
def _layer_norm(input: Array, weight: Array, bias: Array, axes: Shape, eps: float) -> tuple[Array, Backward]:
    z, inverse_std, _ = _standardized(input, axes, eps)

    def backward(grad: Array, needed: list[bool]) -> list[Array]:
        g = grad if weight is None else grad * weight
        share = 1 / max(shapes.count(z.shape, axes), 1)
        for_input = z * (kept_sum(g * z, axes) * -share)
        for_input += g
        for_input -= kept_sum(g, axes) * share
        for_input *= inverse_std
        return [for_input, grad * z, grad]

    return _affine(z, weight, bias), backward


@composite
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each sample over its last dimensions, `normalized_shape`; then scale and shift."""
    shape, ndim = shapes.ints([normalized_shape]), input.ndim
    if not shape or input._array.shape[-len(shape) :] != shape:
        raise RuntimeError(f"layer_norm over {list(shape)} needs an input that ends so, not {list(input.shape)}")
    if input.dtype is dtypes.float16:  # its variance would overflow
        return layer_norm(input.float(), shape, _widened(weight), _widened(bias), eps).half()
    _check("layer_norm", input, shape, weight, bias)
    return _layer_norm(input.contiguous(), weight, bias, tuple(range(ndim - len(shape), ndim)), eps)


@joint("NativeBatchNormBackward0")
def _batch_norm(
    input: Array, weight: Array, bias: Array, eps: float, statistics: list[Array]
) -> tuple[Array, Backward]:
    axes = (0, *range(2, input.ndim))
    count = shapes.count(input.shape, axes)
    z, inverse_std, variance = _standardized(input, axes, eps)
    statistics[:] = kept_sum(input, axes) / count, variance
    scale, shift = _by_channel(input, weight), _by_channel(input, bias)

    def backward(grad: Array, needed: list[bool]) -> list[Array]:
        for_bias, for_weight = kept_sum(grad, axes), kept_sum(grad * z, axes)
        gain = inverse_std if scale is None else inverse_std * scale
        return [
            (grad - for_bias / count - z * (for_weight / count)) * gain,
            for_weight.reshape(-1),
            for_bias.reshape(-1),
        ]

    return _affine(z, scale, shift), backward


@composite
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel: in training by the batch's statistics, which update the running ones; else by those."""
    shape = input._array.shape
    if len(shape) < 2:
        raise ValueError(f"batch_norm needs [batch, channels, ...], not shape {list(shape)}")
    if input.dtype is dtypes.float16 and any(
        one is not None and one.dtype is dtypes.float32 for one in (running_mean, weight)
    ):
        return batch_norm(input.float(), running_mean, running_var, weight, bias, training, momentum, eps).half()
    _check("batch_norm", input, shape[1:2], running_mean, running_var, weight, bias)
    if not input.is_contiguous():
        return laid_out_like(
            input, batch_norm(input.contiguous(), running_mean, running_var, weight, bias, training, momentum, eps)
        )
    if not training:
        if running_mean is None or running_var is None:
            raise RuntimeError("batch_norm needs running_mean and running_var unless it is training")
        scale = _affine(rsqrt(running_var + eps), weight, None)
        scaled = (input - _by_channel(input, running_mean)) * _by_channel(input, scale)
        return scaled if bias is None else scaled + _by_channel(input, bias)

    count = input.numel() // max(shape[1], 1)
    if count == 1:
        raise ValueError(f"batch norm needs more than 1 value per channel to train, but got shape {list(shape)}")
    if eps <= 0:
        raise ValueError(f"batch norm needs a positive eps to train, not {eps}")
    statistics: list[Array] = []
    operands = tuple(map(_widened, (input, weight, bias))) if input.dtype is dtypes.float16 else (input, weight, bias)
    result = _batch_norm(*operands, eps, statistics)
    if count:
        momentum = array_of(momentum)
        array_mode().run(_follow, running_mean, statistics[0], momentum, momentum)
        unbiased = count / (count - 1)
        array_mode().run(_follow, running_var, statistics[1], momentum, momentum * unbiased)
    return result if operands[0] is input else result.half()


def _follow(running: Tensor | None, batch: Array, momentum: float, share: float) -> None:
    if running is not None:
        values = edit(running)
        values *= 1 - momentum
        values += share * batch.reshape(-1)


@composite
def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """Scale to unit p-norm along `dim`."""
    return input / input.norm(p, dim, True).clamp(min=eps)


def _by_channel(input: Array, vector: Array) -> Array:
    return vector if vector is None or input.ndim == 2 else vector.reshape(-1, *[1] * (input.ndim - 2))


def _widened(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.float()


def _check(name: str, input: Tensor, shape: Shape, *others: Tensor | None) -> None:
    array = input._array
    dtypes.require_floating(name, array, NotImplementedError)
    for other in others:
        if other is None:
            continue
        if other._array.shape != shape:
            raise RuntimeError(
                f"{name}: an input of {list(array.shape)} needs parameters of {list(shape)}, not {list(other.shape)}"
            )
        if other._array.dtype != array.dtype:
            raise dtypes.mismatch(name, array, other._array)
        if type(other._array) is not type(array):
            raise devices.mismatch(name)
