"""Sliding windows over arrays shaped [batch, channels, *space], for convolution and pooling."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from microtorch.arrays import Shape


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
