"""The largest element of each window, found along one axis and then along the other.

So a window of k by k takes 2k comparisons. Along each axis, `winners` has the tap at which the largest element lay.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from microtorch.arrays import Array, devices, kernels, pieces, shapes
from microtorch.arrays.windows import Windows


class _Line(NamedTuple):
    """The windows along one axis, which is counted from the end."""

    axis: int
    size: int
    windows: int
    kernel: int
    stride: int
    dilation: int
    before: int
    padded: int

    def at(self, array: Array, cells: slice) -> Array:
        return array[shapes.along(array.ndim + self.axis, cells)]

    def tap(self, padded: Array, tap: int) -> Array:
        """A view of the element that each window has at `tap`."""
        first = tap * self.dilation
        return self.at(padded, slice(first, first + (self.windows - 1) * self.stride + 1, self.stride))

    @property
    def is_one_long_window(self) -> bool:
        return self.size == self.kernel == self.padded >= 16

    def interior(self, padded: Array) -> Array:
        return padded if self.padded == self.size else self.at(padded, slice(self.before, self.before + self.size))

    def canvas(self, like: Array, value: float | None) -> Array:
        shape = (*like.shape[: self.axis], self.padded, *like.shape[like.ndim + self.axis + 1 :])
        return devices.library_of(like).empty(shape, like.dtype) if value is None else kernels.full(like, shape, value)

    def pad(self, array: Array, value: float) -> Array:
        if self.padded == self.size:
            return array
        self.interior(padded := self.canvas(array, value))[...] = array
        return padded

    def starts(self, like: Array) -> Array:
        """Where each window starts."""
        return self.counted(like, self.windows) * self.stride - self.before

    def counted(self, like: Array, count: int) -> Array:
        return devices.library_of(like).arange(count).reshape(-1, *[1] * (-1 - self.axis))


@functools.lru_cache(maxsize=256)
def _lines(windows: Windows) -> list[_Line]:
    """The last axis comes first, so that a tie goes to the first element in row-major order, as in PyTorch."""
    fields = windows.space, windows.counts, *windows[1:5], windows.padded
    return list(map(_Line, range(-len(windows.space), 0), *fields))[::-1]


def largest(input: Array, windows: Windows) -> tuple[Array, ...]:
    """The largest element of each window, and then the winners along each axis."""
    return pieces.apply(_largest, _spatial(input, windows), input, windows)


def _largest(best: Array, windows: Windows) -> tuple[Array, ...]:
    every = []
    for line in _lines(windows):
        if line.is_one_long_window:
            every.append(best.argmax(line.axis)[shapes.along(best.ndim + line.axis, None)])
            best = best.max(line.axis, keepdims=True)
            continue
        padded = line.pad(best, -math.inf if best.dtype.kind == "f" else np.iinfo(best.dtype).min)
        best, number = kernels.copied(line.tap(padded, 0)), np.uint8 if line.kernel <= 256 else np.int32
        # Padding never wins, even where all is -inf.
        winners = np.maximum(-(line.starts(best) // line.dilation), 0).astype(number) if line.before else None
        for tap in range(1, line.kernel):
            candidate = kernels.copied(line.tap(padded, tap))
            wins = ((candidate > best) | (candidate != candidate)).view(np.uint8)  # nan beats everything
            wins = wins if tap == 1 and number is np.uint8 else wins * number(tap)
            best, winners = np.maximum(best, candidate), wins if winners is None else np.maximum(winners, wins)
        every.append(kernels.full(best, best.shape, 0, np.dtype(number)) if winners is None else winners)
    return best, *every


def to_winners(values: Array, winners: tuple[Array, ...], windows: Windows) -> Array:
    """Zeros shaped like the input, with each window's value added where its largest element lay."""
    return pieces.apply(_to_winners, _spatial(values, windows), values, windows, *winners)


def _to_winners(values: Array, windows: Windows, *winners: Array) -> Array:
    for line, won in zip(_lines(windows)[::-1], winners[::-1]):
        if line.is_one_long_window:
            values = kernels.zero_unless(values, won == line.counted(won, line.size))
            continue
        overlap = (line.kernel - 1) * line.dilation >= line.stride
        padded = line.canvas(values, None if line.windows * line.kernel == line.padded and not overlap else 0)
        for tap in range(line.kernel):
            target, share = line.tap(padded, tap), kernels.zero_unless(values, won == tap)
            kernels.copy_into(target, kernels.copied(target) + share if overlap else share)
        values = line.interior(padded)
    return kernels.contiguous(values)


def from_winners(input: Array, winners: tuple[Array, ...], windows: Windows) -> Array:
    """For each window, the element of `input` at the place of its largest."""
    for line, won in zip(_lines(windows), winners):
        input = _chosen(input, won, line)
    return input


def _chosen(input: Array, winners: Array, line: _Line) -> Array:
    padded = line.pad(input, 0)
    return sum(kernels.zero_unless(line.tap(padded, tap), winners == tap) for tap in range(line.kernel))


def places(winners: tuple[Array, ...], windows: Windows) -> Array:
    """Where in its flattened channel the largest element of each window lies."""
    found, step = None, 1
    for line, won in zip(_lines(windows), winners):
        own = (line.starts(won) + won.astype(np.int64) * line.dilation) * step
        found, step = own if found is None else own + _chosen(found, won, line), step * line.size
    return found


def _spatial(array: Array, windows: Windows) -> tuple[int, ...]:
    return tuple(range(array.ndim - len(windows.space), array.ndim))
