"""Normalisation layers.

With z = (x - mean) / std, the gradient of x is (g - mean(g) - z * mean(g * z)) / std, where g is the gradient of z:
whatever would only shift or stretch x is taken out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy import ndarray

from microtorch.arrays import Array, Shape, devices, dtypes, kernels, pieces, shapes
from microtorch.arrays.array_mode import array_mode
from microtorch.extensions.declaring import array_of, composite
from microtorch.extensions.inplace import edit
from microtorch.extensions.joint import Backward, joint
from microtorch.extensions.views import not_a_view
from microtorch.nn.functional.convolution import laid_out_like
from microtorch.ops import abs, rsqrt
from microtorch.ops.conversion import in_float32
from microtorch.ops.reductions import kept_dot, kept_sum
from microtorch.ops.statistics import centred
from microtorch.tensors import Tensor

__all__ = ["layer_norm", "batch_norm", "normalize", "group_norm", "instance_norm", "rms_norm"]


def _affine(z: Array, weight: Array, bias: Array) -> Array:
    scaled = z * (1 if weight is None else weight)  # never z itself, which the backward function keeps
    if bias is not None:
        scaled += bias
    return scaled


def _spread(input: Array, axes: Shape, share: float) -> tuple[Array, Array]:
    """The deviations from the mean, and the variance."""
    if type(input) is ndarray and input.size > 4096:  # `centred` takes two more passes, which only a large mean needs
        mean = kept_sum(input, axes) * share
        variance = kept_dot(deviations := input - mean, deviations, axes) * share
        if (mean * mean < variance).all():
            return deviations, variance
    return (deviations := centred(input, axes)), kept_dot(deviations, deviations, axes) * share


@joint("NativeLayerNormBackward0")
def _layer_norm(input: Array, weight: Array, bias: Array, axes: Shape, eps: float) -> tuple[Array, Backward]:
    share = 1 / max(shapes.count(input.shape, axes), 1)

    def forward(input: Array, weight: Array, bias: Array) -> tuple[Array, ...]:
        deviations, variance = _spread(input, axes, share)
        inverse_std = rsqrt(variance + eps)
        return _affine(z := deviations * inverse_std, weight, bias), z, inverse_std

    def for_input(z: Array, grad: Array, inverse_std: Array, weight: Array) -> Array:
        g = grad if weight is None else grad * weight
        result = z * (kept_dot(g, z, axes) * -share)
        result += g
        result -= kept_sum(g, axes) * share
        result *= inverse_std
        return result

    def for_weight(grad: Array) -> Array:
        return kept_dot(grad, z, axes[-1:]) if weight.shape[-1] == 1 else grad * z  # as group norm's is by channel

    def backward(grad: Array, needed: list[bool]) -> list[Array]:
        return [
            pieces.apply(for_input, axes, z, grad, inverse_std, weight),
            for_weight(grad) if needed[1] else None,
            grad,
        ]

    out, z, inverse_std = pieces.apply(forward, axes, input, weight, bias)
    return out, backward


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

    share, floor = kernels.number_for(input, 1 / (count or 1)), kernels.number_for(input, float(eps))
    minus_share, size = kernels.number_for(input, -1 / (count or 1)), kernels.number_for(input, float(count or 1))

    def forward(input: Array, scale: Array, shift: Array) -> tuple[Array, ...]:
        # Both moments come from one pass, taken about a guess that is near enough for little to cancel.
        sample = input[: -(-input.shape[0] // 8)]
        guess = kept_sum(sample, axes) / kernels.number_for(input, shapes.count(sample.shape, axes))
        deviations = input - guess
        error = kept_sum(deviations, axes) / size  # exact for equal values, as a product with `share` is not
        variance = abs(kept_dot(deviations, deviations, axes) * share - error * error)
        inverse_std = rsqrt(variance + floor)
        gain = inverse_std if scale is None else inverse_std * scale
        out = _affine(deviations, gain, -error * gain if shift is None else shift - error * gain)
        return out, guess, error, variance, inverse_std, gain

    def gradients(input: Array, grad: Array, guess: Array, error: Array, inverse_std: Array, gain: Array) -> Array:
        deviations, for_bias = input - guess, kept_sum(grad, axes)
        for_weight = (kept_dot(grad, deviations, axes) - error * for_bias) * inverse_std
        slope = for_weight * inverse_std * minus_share
        for_input = _affine(deviations, slope, for_bias * minus_share - error * slope)
        for_input += grad
        for_input *= gain
        return for_input, for_weight, for_bias

    def backward(grad: Array, needed: list[bool]) -> list[Array]:
        if not count:
            return [grad, *[kept_sum(grad, axes).reshape(-1)] * 2]
        for_input, *others = pieces.apply(gradients, axes, input, grad, guess, error, inverse_std, gain)
        return [for_input, *(one.reshape(-1) for one in others)]

    scale, shift = _by_channel(input, weight), _by_channel(input, bias)
    out, guess, error, variance, inverse_std, gain = pieces.apply(forward, axes, input, scale, shift)
    statistics[:] = guess + error, variance
    return out, backward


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
    shape, is_half = input._array.shape, input._array.dtype == dtypes.float16.numpy
    if len(shape) < 2:
        raise ValueError(f"batch_norm needs [batch, channels, ...], not shape {list(shape)}")
    if is_half and any(one is not None and one.dtype is dtypes.float32 for one in (running_mean, weight)):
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

    count = input._array.size // max(shape[1], 1)
    if count == 1:
        raise ValueError(f"batch norm needs more than 1 value per channel to train, but got shape {list(shape)}")
    if eps <= 0:
        raise ValueError(f"batch norm needs a positive eps to train, not {eps}")
    statistics: list[Array] = []
    operands = tuple(map(_widened, (input, weight, bias))) if is_half else (input, weight, bias)
    result = _batch_norm(*operands, eps, statistics)
    if count:
        momentum, unbiased = array_of(momentum), count / (count - 1)
        array_mode().run(_follow, running_mean, statistics[0], momentum, momentum)
        array_mode().run(_follow, running_var, statistics[1], momentum, momentum * unbiased)
    return result if operands[0] is input else result.half()


def _follow(running: Tensor | None, batch: Array, momentum: float, share: float) -> None:
    if running is not None:
        values = edit(running)
        if type(momentum) is float:
            keep, share = kernels.number_for(values, 1 - momentum), kernels.number_for(batch, share)
        else:
            keep = 1 - momentum
        values *= keep
        values += share * batch.ravel()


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


@composite
@in_float32
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardise each sample over each group of its channels; then scale and shift each channel."""
    if input.ndim < 2 or num_groups < 1 or input.size(1) % num_groups:
        raise RuntimeError(
            f"group_norm needs [batch, channels, ...] in {num_groups} equal groups, not {list(input.shape)}"
        )
    _check("group_norm", input, tuple(input.shape[1:2]), weight, bias)
    channels = num_groups, input.size(1) // num_groups
    groups = input.reshape(len(input), *channels, math.prod(input.shape[2:])).contiguous()
    scale, shift = (None if one is None else one.reshape(*channels, 1) for one in (weight, bias))
    return laid_out_like(input, not_a_view(_layer_norm(groups, scale, shift, (2, 3), eps).reshape(input.shape)))


@composite
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of each sample; or without `use_input_stats`, by the running statistics."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    if math.prod(input.shape[2:]) == 1:
        raise ValueError(
            f"instance norm needs more than 1 value in a channel to train, but got shape {list(input.shape)}"
        )
    _check("instance_norm", input, tuple(input.shape[1:2]), running_mean, running_var)
    result = group_norm(input.contiguous(), input.size(1), weight, bias, eps)
    for running, statistic in ((running_mean, Tensor.mean), (running_var, Tensor.var)):
        if running is not None:
            batch = statistic(input.detach().flatten(2), 2).mean(0)
            array_mode().run(_follow, running, batch._array, momentum, momentum)
    return result


@composite
@in_float32
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide each sample by the root of its mean square over its last dimensions, `normalized_shape`; then scale."""
    input = input.contiguous()  # as PyTorch's result is
    shape = shapes.ints([normalized_shape])
    if not shape or input.shape[-len(shape) :] != shape or (weight is not None and weight.shape != shape):
        raise RuntimeError(
            f"rms_norm over {list(shape)} needs an input that ends so, and such a weight: not {list(input.shape)}"
        )
    dtypes.require_floating("rms_norm", input, NotImplementedError)
    mean_square = (input * input).mean(tuple(range(-len(shape), 0)), True)
    z = input * rsqrt(mean_square + (dtypes.finfo(input.dtype).eps if eps is None else eps))
    return z if weight is None else (z * weight).to(input.dtype)
