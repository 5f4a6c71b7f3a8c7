"""Pooling. The gradient of a maximum goes to the element that won; means are built from sums and convolution."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from microtorch.arrays import Array, dtypes, pooling, shapes
from microtorch.arrays.windows import Windows
from microtorch.engine.tensor import wrap
from microtorch.extensions.declaring import array_of, composite, op
from microtorch.extensions.joint import Backward, joint
from microtorch.extensions.views import not_a_view
from microtorch.nn.functional.convolution import Sizes, conv2d, each, fitting, laid_out_like
from microtorch.nn.functional.padding import pad
from microtorch.ops import div, outer, stack
from microtorch.ops.conversion import in_float32
from microtorch.ops.gathering import take_along
from microtorch.tensors import Tensor
from microtorch.tensors.creation import tensor

__all__ = [
    "max_pool1d", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "avg_pool1d", "adaptive_avg_pool1d",
    "adaptive_max_pool1d", "adaptive_max_pool2d",
]  # fmt: skip


@composite
def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window along the last dimension."""
    return _max_pool(
        input, _layout("max_pool1d", 1, input, kernel_size, stride, padding, dilation, ceil_mode), return_indices
    )


@composite
def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window over the last two dimensions. `stride` defaults to `kernel_size`."""
    return _max_pool(
        input, _layout("max_pool2d", 2, input, kernel_size, stride, padding, dilation, ceil_mode), return_indices
    )


def _max_pool(input: Tensor, layout: Windows, return_indices: bool) -> Any:
    dtypes.refuse_bool("max pooling", input._array)
    winners: list[Array] = []
    result = laid_out_like(input, _largest(input, layout, winners))
    return (result, wrap(pooling.places(tuple(winners), layout))) if return_indices else result


@joint("MaxPool2DWithIndicesBackward0")
def _largest(input: Array, layout: Windows, found: list[Array]) -> tuple[Array, Backward]:
    best, *found[:] = pooling.largest(array_of(input), layout)
    winners = tuple(found)
    return best, lambda grad, needed: [_to_winners(grad, winners, layout)]


@op(values=lambda grad, winners, layout: _from_winners(grad, winners, layout))
def _to_winners(values: Array, winners: tuple[Array, ...], layout: Windows) -> Array:
    return pooling.to_winners(values, winners, layout)


@op(input=lambda grad, winners, layout: _to_winners(grad, winners, layout))
def _from_winners(input: Array, winners: tuple[Array, ...], layout: Windows) -> Array:
    return pooling.from_winners(input, winners, layout)


@composite
@in_float32
def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window over the last two dimensions. `stride` defaults to `kernel_size`."""
    layout = _layout("avg_pool2d", 2, input, kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override == 0:
        raise RuntimeError("avg_pool2d: divisor_override must not be zero")
    if input.dtype is not dtypes.int64:
        dtypes.require_floating("avg_pool2d", input, NotImplementedError)
    divide = functools.partial(div, rounding_mode=None if input.is_floating_point() else "trunc")
    if layout.stride == layout.kernel and layout.space == layout.padded:
        covered = tuple(map(operator.mul, layout.counts, layout.kernel))
        tiles = input if covered == layout.space else input[..., : covered[0], : covered[1]]
        sums = _tile_sums(tiles, layout.counts)
        return laid_out_like(input, divide(sums, divisor_override or math.prod(layout.kernel)))
    planes = input.reshape(math.prod(input.shape[:-2]), 1, *layout.space)
    if layout.after != layout.before:
        planes = pad(planes, (0, layout.after[1] - layout.before[1], 0, layout.after[0] - layout.before[0]))
    sums = conv2d(planes, input.new_ones(1, 1, *layout.kernel), None, layout.stride, layout.before)
    lengths = []
    for size, kernel, step, margin, count in zip(
        layout.space, layout.kernel, layout.stride, layout.before, layout.counts
    ):
        starts, counted = np.arange(count) * step - margin, margin if count_include_pad else 0
        lengths.append(np.minimum(starts + kernel, size + counted) - np.maximum(starts, -counted))
    if not divisor_override and not any(map(np.ptp, lengths)):
        divisor_override = int(lengths[0][0] * lengths[1][0])
    divisor = divisor_override or outer(*(tensor(one, dtype=input.dtype, device=input.device) for one in lengths))
    sums = not_a_view(sums.reshape(*input.shape[:-2], *layout.counts))
    is_spare = sums.is_floating_point() and not sums.requires_grad
    return laid_out_like(input, sums.div_(divisor) if is_spare else divide(sums, divisor))


def _tile_sums(input: Tensor, counts: Sequence[int]) -> Tensor:
    """Sums over windows that tile the last two dimensions exactly."""
    if math.prod(counts) == 1:
        return input.sum((-2, -1), True)
    *lead, height, width = input.shape
    columns = input.reshape(*lead, counts[0], height // counts[0], width).sum(-2)
    return columns.reshape(*lead, *counts, width // counts[1]).sum(-1)


@composite
def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = (),
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window along the last dimension."""
    layout = _layout("avg_pool1d", 1, input, kernel_size, stride, padding, 1, ceil_mode)
    settings = (1, *layout.kernel), (1, *layout.stride), (0, *layout.before), ceil_mode, count_include_pad
    return not_a_view(avg_pool2d(input.unsqueeze(-2), *settings).squeeze(-2))


@composite
def adaptive_avg_pool1d(input: Tensor, output_size: int | Sequence[int]) -> Tensor:
    """Means over windows chosen to give `output_size`."""
    return adaptive_means(input, _counts("adaptive_avg_pool1d", 1, input, output_size))


@composite
def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Means over windows chosen to give `output_size`. None keeps a dimension as it is."""
    return adaptive_means(input, _counts("adaptive_avg_pool2d", 2, input, output_size))


@in_float32
def adaptive_means(input: Tensor, counts: Sequence[int]) -> Tensor:
    """Means over windows that cut the last dimensions into `counts`."""
    if set(counts) == {1}:
        return input.mean(tuple(range(-len(counts), 0)), True)
    for dim in range(-1, -1 - len(counts), -1):
        size, count = input.size(dim), counts[dim]
        if count == 0 or size % count == 0:
            input = input.narrow(dim, 0, size if count else 0).unflatten(dim, (count, size // (count or 1))).mean(dim)
        else:
            input = stack([input.narrow(dim, start, end - start).mean(dim) for start, end in _spans(size, count)], dim)
    return input


@composite
def adaptive_max_pool1d(input: Tensor, output_size: int | Sequence[int], return_indices: bool = False) -> Any:
    """The largest element of each of the windows that give `output_size`."""
    return _adaptive_maxima(input, _counts("adaptive_max_pool1d", 1, input, output_size), return_indices)


@composite
def adaptive_max_pool2d(input: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False) -> Any:
    """The largest element of each of the windows that give `output_size`. None keeps a dimension as it is."""
    return _adaptive_maxima(input, _counts("adaptive_max_pool2d", 2, input, output_size), return_indices)


def _adaptive_maxima(input: Tensor, counts: Sequence[int], return_indices: bool) -> Any:
    dtypes.require_floating("adaptive max pooling", input, NotImplementedError)
    space = input.shape[-len(counts) :]
    if input.numel() and all(count and size % count == 0 for size, count in zip(space, counts)):
        pool, kernel = max_pool1d if len(counts) == 1 else max_pool2d, tuple(map(operator.floordiv, space, counts))
        return pool(input, kernel, return_indices=return_indices)
    places, step = None, 1
    for dim in range(-1, -1 - len(counts), -1):
        # All windows are made as long as the longest, by repeating their last element.
        spans = np.array(_spans(input.size(dim), counts[dim]), np.int64).reshape(-1, 2)
        cells = np.minimum(spans[:, :1] + np.arange(np.diff(spans).max(initial=1)), spans[:, 1:] - 1)
        size, (input, taps) = input.size(dim), input[shapes.along(input.ndim + dim, cells)].max(dim)
        if return_indices:
            own = taps + taps.new_tensor(spans[:, 0]).reshape(-1, *[1] * (-1 - dim))
            places, step = own if places is None else own * step + take_along(places, own.ndim + dim, own), step * size
    return (input, places) if return_indices else input


def _spans(size: int, count: int) -> list[tuple[int, int]]:
    return [(at * size // count, -(-(at + 1) * size // count)) for at in range(count)]


def _counts(name: str, dims: int, input: Tensor, output_size: Any) -> list[int]:
    wanted = (output_size,) * dims if isinstance(output_size, int) else tuple(output_size)
    space = input.shape[-dims:]
    if input.ndim - dims not in (1, 2) or len(wanted) != dims or 0 in space or any((n or 0) < 0 for n in wanted):
        raise RuntimeError(f"{name} cannot pool shape {list(input.shape)} to {output_size}")
    return [size if count is None else count for size, count in zip(space, wanted)]


def _layout(
    name: str,
    dims: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Windows:
    if input.ndim not in (dims + 1, dims + 2):
        raise RuntimeError(
            f"{name} needs [batch, channels, {dims} more] or [channels, {dims} more], not {list(input.shape)}"
        )
    kernel, before = each(dims, kernel_size, "kernel_size"), each(dims, padding, "padding", 0)
    if any(margin > size // 2 for margin, size in zip(before, kernel)):
        raise RuntimeError(f"{name}: padding {before} must be at most half of the kernel size {kernel}")
    strides = kernel if stride is None or stride in ((), []) else each(dims, stride, "stride")
    layout = Windows(input.shape[-dims:], kernel, strides, each(dims, dilation, "dilation"), before, before)
    if ceil_mode:  # a last, partial window counts, unless it would start in the padding
        after = []
        for size, width, step, gap, margin in zip(*layout[:5]):
            reach = gap * (width - 1) + 1
            last = min(-(-(size + 2 * margin - reach) // step), (size + margin - 1) // step)
            after.append(max(margin, last * step + reach - size - margin))
        layout = layout._replace(after=tuple(after))
    return fitting(name, layout)
