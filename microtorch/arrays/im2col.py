"""Convolution of small images by many filters, as one matrix product. Each window is a column, as im2col makes it.

Here the weight is a large operand, so it is used as it lies. The batch goes last, to give copies their long runs.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from microtorch.arrays import Array, devices, kernels, products
from microtorch.arrays.windows import Windows

_FEWEST_FILTERS, _MOST_TAPS = 64, 25
_WINDOWS_A_FILTER = 2  # at most, so that the columns are no more than twice the size of the weight


def suits(batch: int, filters: int, windows: Windows) -> bool:
    """Whether making the columns costs less than rearranging the weight would."""
    are_few = batch * math.prod(windows.counts) <= _WINDOWS_A_FILTER * filters
    return are_few and windows.groups == 1 and filters >= _FEWEST_FILTERS and math.prod(windows.kernel) <= _MOST_TAPS


def correlate(input: Array, weight: Array, windows: Windows) -> Array:
    """The convolution, without a bias."""
    result = products.matmul(weight.reshape(len(weight), -1), _columns(input, windows))
    return _batch_first(result.reshape(-1, *windows.counts, len(input)))


def correlate_transposed(output: Array, weight: Array, windows: Windows) -> Array:
    """Its transpose: each column is added to the window that it stands for."""
    columns = products.matmul(weight.reshape(len(weight), -1).T, _batch_last(output).reshape(len(weight), -1))
    columns = columns.reshape(weight.shape[1], -1, *windows.counts, len(output))
    padded = devices.library_of(columns).zeros((len(columns), *windows.padded, len(output)), columns.dtype)
    for tap, cells in enumerate(_taps(windows)):
        part = padded[cells]
        part += columns[:, tap]
    return _batch_first(padded[_interior(windows)])


def correlate_weight(input: Array, output: Array, windows: Windows) -> Array:
    """The weight's gradient, as [filter, channel and tap]."""
    return products.matmul(_batch_last(output).reshape(output.shape[1], -1), _columns(input, windows).T)


def _columns(input: Array, windows: Windows) -> Array:
    """[channel and tap, window and image]."""
    library, (batch, channels) = devices.library_of(input), input.shape[:2]
    padded = library.zeros((channels, *windows.padded, batch), input.dtype)
    padded[_interior(windows)] = _batch_last(input)
    columns = library.stack([padded[cells] for cells in _taps(windows)], 1)
    return columns.reshape(channels * columns.shape[1], -1)


def _taps(windows: Windows) -> Iterator[tuple[Any, ...]]:
    """For each tap, the index of the cells that it meets in the padded images."""
    by_axis = [
        [slice(tap * gap, tap * gap + (count - 1) * stride + 1, stride) for tap in range(kernel)]
        for kernel, stride, gap, count in zip(windows.kernel, windows.stride, windows.dilation, windows.counts)
    ]
    return itertools.product([slice(None)], *by_axis)


def _interior(windows: Windows) -> tuple[slice, ...]:
    return slice(None), *(slice(before, before + size) for before, size in zip(windows.before, windows.space))


def _batch_last(images: Array) -> Array:
    return kernels.transposed(images.reshape(len(images), -1)).reshape(*images.shape[1:], len(images))


def _batch_first(images: Array) -> Array:
    return kernels.transposed(images.reshape(-1, images.shape[-1])).reshape(images.shape[-1], *images.shape[:-1])
