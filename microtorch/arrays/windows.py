"""Sliding windows over arrays shaped [batch, channels, *space], for convolution and pooling."""

from __future__ import annotations

import bisect
import functools
import math
from typing import Any, NamedTuple

from microtorch.arrays import Array, Shape, kernels, shapes

ONE_CELL = 1, 1, 1, 1, 0, 0  # the fields of `Windows` for an axis that is not there


class Reading(NamedTuple):
    """Along one axis: `result[cells[i]]` gets `weight[taps[j]] * input[first + i * stride + j * step]`, for every j."""

    cells: range
    taps: range
    first: int
    stride: int
    step: int

    @property
    def last(self) -> int:
        """What the first result reads at its last tap."""
        return self.first + (len(self.taps) - 1) * self.step


def _readings(
    size: int, count: int, kernel: int, stride: int, dilation: int, before: int, transposed: bool
) -> tuple[Reading, ...]:
    if not transposed:
        return (Reading(range(count), range(kernel), -before, stride, dilation),)
    # A tap only ever meets one phase of the image: every stride-th cell, from some start. So the transpose is, for each
    # phase, a convolution with a stride of 1 and those taps in reverse.
    found = []
    for start in range(min(stride, size)):
        taps = [tap for tap in range(kernel) if (start + before - tap * dilation) % stride == 0]
        period, step = stride // math.gcd(stride, dilation), dilation // math.gcd(stride, dilation)
        backwards = range(taps[-1], -1, -period) if taps else range(0)
        first = (start + before - taps[-1] * dilation) // stride if taps else 0
        found.append(Reading(range(start, size, stride), backwards, first, 1, step))
    return tuple(found)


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

    @functools.lru_cache(maxsize=256)  # noqa: B019
    def readings(self, transposed: bool) -> list[tuple[Reading, ...]]:
        """For each axis, what a convolution over these windows reads; or what its transpose does."""
        fields = self.space, self.counts, self.kernel, self.stride, self.dilation, self.before
        return list(map(functools.partial(_readings, transposed=transposed), *fields))


class FewWindows(NamedTuple):
    """An axis that the kernel nearly spans, as a text CNN's does. Each window's cells there can count as channels.

    Otherwise the rows of results would be too short for vectors, and the transpose would mostly multiply padding.
    """

    axis: int  # of the arrays
    reads: list[tuple[slice, slice]]  # for each window, the cells and the taps that meet
    rest: Windows  # along the other axis

    def as_channels(self, array: Array, cells: slice) -> Array:
        """Those cells of `array`, as [batch, channel and cell, the other axis]."""
        part = array[shapes.along(self.axis, cells)].swapaxes(2, self.axis)
        return kernels.contiguous(part).reshape(len(part), part.shape[1] * part.shape[2], -1)

    def add_to(self, array: Array, cells: slice, values: Array) -> None:
        """Add `values`, laid out by `as_channels`, to those cells of `array`."""
        part = array[shapes.along(self.axis, cells)].swapaxes(2, self.axis)
        part += values.reshape(part.shape)


@functools.lru_cache(maxsize=256)
def few_windows(windows: Windows) -> FewWindows | None:
    """The last axis along which there are few windows, if there is one."""
    for axis in reversed(range(len(windows.space))):
        fields: Any = windows[:6]
        size, kernel, stride, dilation, before, _ = (field[axis] for field in fields)
        span, starts = dilation * (kernel - 1) + 1, range(-before, windows.counts[axis] * stride - before, stride)
        is_one_cell = size == len(starts) == 1 < kernel  # which all taps but one miss
        if span < 4 * (starts[-1] - starts[0] + 1) and not is_one_cell:
            continue
        reads = [inside(range(start, start + span, dilation), size) for start in starts]
        if all(taps.start < taps.stop for _, taps in reads):
            others = [(*field[:axis], *field[axis + 1 :]) or (one,) for field, one in zip(fields, ONE_CELL)]
            return FewWindows(2 + axis, reads, Windows._make([*others, windows.groups]))
    return None


@functools.lru_cache(maxsize=1024)
def inside(cells: range, size: int) -> tuple[slice, slice]:
    """Those of `cells` that are not padding, and their places among `cells`."""
    first, end = bisect.bisect_left(cells, 0), bisect.bisect_left(cells, size)
    return as_slice(cells[first:end]), slice(first, end)


def as_slice(cells: range) -> slice:
    """The slice that picks `cells`."""
    return slice(cells.start, None if cells.stop < 0 else cells.stop, cells.step) if cells else slice(0)
