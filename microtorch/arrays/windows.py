"""Sliding windows over arrays shaped [batch, channels, *space], for convolution and pooling.

A convolution copies each window into a column ("im2col"), which turns it into one matrix product. The batch is moved
to the last axis first, so that every copy moves long runs of memory.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from microtorch.arrays import Array, Shape, devices, kernels

_COLUMNS_AT_ONCE = 2**16  # elements: they stay in the CPU's cache, and memory does not grow with the kernel's size
_COLUMNS_AT_ONCE_ON_GPU = 2**27


class Windows(NamedTuple):
    """Where the windows lie. Each field but the last has an entry for each spatial dimension."""

    space: Shape  # the size of the input
    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape  # padding
    after: Shape
    groups: int = 1

    @property
    @functools.lru_cache(maxsize=256)  # noqa: B019
    def padded(self) -> Shape:
        return tuple(map(sum, zip(self.space, self.before, self.after)))

    @property
    @functools.lru_cache(maxsize=256)  # noqa: B019
    def counts(self) -> Shape:
        """How many windows fit along each dimension: the size of the output."""
        fields = zip(self.padded, self.kernel, self.stride, self.dilation)
        return tuple((size - dilation * (kernel - 1) - 1) // stride + 1 for size, kernel, stride, dilation in fields)

    @property
    def interior(self) -> tuple[slice, ...]:
        """Where the input lies within its padding."""
        return tuple(slice(before, before + size) for before, size in zip(self.before, self.space))

    def offsets(self) -> Iterator[Shape]:
        return itertools.product(*map(range, self.kernel))


def _window_view(array: Array, windows: Windows, first: int) -> Array:
    """A view in which the spatial dimensions, from `first` on, become [*kernel, *counts]."""
    last = first + len(windows.space)
    steps = array.strides[first:last]
    shape = (*array.shape[:first], *windows.kernel, *windows.counts, *array.shape[last:])
    within, between = ([step * by for step, by in zip(steps, field)] for field in (windows.dilation, windows.stride))
    strides = (*array.strides[:first], *within, *between, *array.strides[last:])
    if type(array) is np.ndarray:
        return np.ndarray(shape, array.dtype, array, 0, strides)  # as_strided, at a tenth of the cost
    return devices.library_of(array).lib.stride_tricks.as_strided(array, shape, strides)


def _batch_last(array: Array) -> Array:
    return array.transpose(*range(1, array.ndim), 0)


def _batch_first(array: Array, out: Array) -> None:
    size, batch = math.prod(array.shape[:-1]), array.shape[-1]
    kernels.transpose_into(out.reshape(batch, size), array.reshape(size, batch))


def _canvas(like: Array, channels: int, windows: Windows) -> tuple[Array, Array]:
    """Zeros shaped [channels, *padded, batch], and the view of them that leaves out the padding."""
    canvas = devices.library_of(like).zeros((channels, *windows.padded, len(like)), like.dtype)
    return canvas, canvas[(slice(None), *windows.interior)]


def _bands(view: Array, windows: Windows) -> Iterator[tuple[Array, slice]]:
    """A window view in bands of output rows, each with the range of output columns that it covers."""
    rows, axis = windows.counts[0], 1 + len(windows.kernel)
    limit = _COLUMNS_AT_ONCE if devices.on_host(view) else _COLUMNS_AT_ONCE_ON_GPU
    height, width = max(1, limit * rows // max(view.size, 1)), math.prod(view.shape[axis + 1 :])
    for row in range(0, rows, height):
        yield view[(slice(None),) * axis + (slice(row, row + height),)], slice(row * width, (row + height) * width)


def _columns(input: Array, windows: Windows) -> Iterator[tuple[Array, slice]]:
    """Matrices shaped [groups, channels in a group * kernel, some of the windows * batch]."""
    canvas, interior = _canvas(input, input.shape[1], windows)
    interior[...] = _batch_last(input)
    depth = input.shape[1] // windows.groups * math.prod(windows.kernel)
    for band, span in _bands(_window_view(canvas, windows, 1), windows):
        yield band.copy().reshape(windows.groups, depth, band.size // (windows.groups * depth)), span


def _by_group(array: Array, groups: int) -> Array:
    return array.reshape(groups, len(array) // groups, math.prod(array.shape[1:]))


def _in_pieces(batch: Array, channels: int, windows: Windows) -> list[slice]:
    """Parts of a batch small enough that the columns of one output row stay in the cache."""
    per_sample = channels * math.prod(windows.kernel) * math.prod(windows.counts[1:])
    size = max(8, _COLUMNS_AT_ONCE // max(per_sample, 1)) if devices.on_host(batch) else len(batch) or 1
    count = max(1, round(len(batch) / size))
    return [slice(len(batch) * at // count, len(batch) * (at + 1) // count) for at in range(count)]


def correlate(input: Array, weight: Array, bias: Array, windows: Windows) -> Array:
    """The convolution: `weight @ columns`."""
    library, filters = devices.library_of(input), _by_group(weight, windows.groups)
    result = library.empty((len(input), len(weight), *windows.counts), input.dtype)
    for piece in _in_pieces(input, input.shape[1], windows):
        out = library.empty((*result.shape[1:], piece.stop - piece.start), input.dtype)
        rows = _by_group(out, windows.groups)
        for columns, span in _columns(input[piece], windows):
            np.matmul(filters, columns, out=rows[..., span])
        if bias is not None:
            rows += bias.reshape(windows.groups, -1, 1)
        _batch_first(out, result[piece])
    return result


def correlate_back(output: Array, weight: Array, windows: Windows) -> Array:
    """The transposed convolution: `weight.T @ output` gives columns, each added back where its window lay."""
    channels = weight.shape[1] * windows.groups
    result = devices.library_of(output).empty((len(output), channels, *windows.space), output.dtype)
    # As [place in the kernel, group, input channel, output channel]
    filters = (
        weight.reshape(windows.groups, -1, weight.shape[1], math.prod(windows.kernel)).transpose(3, 0, 2, 1).copy()
    )
    for piece in _in_pieces(output, channels, windows):
        canvas, interior = _canvas(output[piece], channels, windows)
        view, rows = _window_view(canvas, windows, 1), _by_group(_batch_last(output[piece]).copy(), windows.groups)
        for offset, part in zip(windows.offsets(), filters):  # windows overlap, but not within one offset
            target = view[(slice(None), *offset)]
            target += (part @ rows).reshape(target.shape)
        _batch_first(interior, result[piece])
    return result


def correlate_weight(input: Array, output: Array, windows: Windows) -> Array:
    """The gradient of a convolution's weight: `(columns @ output.T).T`."""
    total: Array = 0
    for piece in _in_pieces(input, input.shape[1], windows):
        rows = _by_group(_batch_last(output[piece]).copy(), windows.groups)
        for columns, span in _columns(input[piece], windows):
            total = total + columns @ rows[..., span].swapaxes(1, 2)
    return total.swapaxes(1, 2).copy().reshape(output.shape[1], input.shape[1] // windows.groups, *windows.kernel)


def argmax(input: Array, windows: Windows) -> Array:
    """For each window, where in its flattened channel the first largest element lies."""
    library, lead = devices.library_of(input), input.ndim - len(windows.space)
    canvas = kernels.contiguous(input)
    if windows.padded != windows.space:
        lowest = -math.inf if input.dtype.kind == "f" else np.iinfo(input.dtype).min
        canvas = kernels.full(input, input.shape[:lead] + windows.padded, lowest)
        canvas[(..., *windows.interior)] = input
    view, offsets = _window_view(canvas, windows, lead), list(windows.offsets())
    best = view[(slice(None),) * lead + offsets[0]].copy()
    winner = library.zeros(best.shape, np.uint8 if len(offsets) <= 256 else np.int32)
    for number, offset in enumerate(offsets[1:], 1):
        candidate = view[(slice(None),) * lead + offset].copy()
        better = (candidate > best) | (candidate != candidate)  # nan beats everything
        winner = np.maximum(winner, better.view(np.uint8) * winner.dtype.type(number))
        best = np.maximum(best, candidate)

    if devices.on_host(input):
        places, first_of_window = map(library.asarray, _places(windows))
    else:
        places, first_of_window = _places_on_gpu(windows)
    return places.take(winner + first_of_window)


@functools.lru_cache(maxsize=16)
def _places_on_gpu(windows: Windows) -> tuple[Array, ...]:
    return tuple(map(devices.cupy().asarray, _places(windows)))


@functools.lru_cache(maxsize=16)
def _places(windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """The position of each offset in each window, and where each window starts in that table."""
    dims, places = len(windows.space), np.zeros((*windows.counts, *windows.kernel), np.int64)
    for dim, (size, stride, dilation, before) in enumerate(
        zip(windows.space, windows.stride, windows.dilation, windows.before)
    ):
        starts, steps = (
            np.arange(places.shape[axis]).reshape(-1, *[1] * (2 * dims - axis - 1)) for axis in (dim, dims + dim)
        )
        position = starts * stride + steps * dilation - before
        # Padding wins only where all is -inf. The first real element then stands in for it.
        places = places * size + np.where(position < 0, position % dilation, position)
    return places, np.arange(0, places.size, math.prod(windows.kernel)).reshape(windows.counts)
