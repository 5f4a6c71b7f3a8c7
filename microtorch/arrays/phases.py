"""A convolution laid out so that every kernel position, or tap, reads one unbroken run of memory.

A few rows of a few images are copied onto a canvas of [row, image, column], with zeros where the padding is. A tap then
sees the same canvas, moved by a fixed offset. Each row of results ends in a few columns of rubbish, which are dropped.

With a stride of s, the image is first split into s phases along each axis: every s-th cell, from each possible start.
A tap only ever meets one phase, and meets its cells one after another, so within a phase the stride is 1.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

from microtorch.arrays.windows import Windows


class Run(NamedTuple):
    """Along one axis: result `i` of a target gets `weight[taps[j]] * source[i + shifts[j]]`, for every j."""

    source: int
    taps: range
    shifts: range


class Axis(NamedTuple):
    """The cells of the phases that are read; and of those that are written, each with the runs that add up to it."""

    sources: tuple[range, ...]
    targets: tuple[tuple[range, tuple[Run, ...]], ...]
    lead: int  # zeros before a source's first cell
    reach: int  # how much farther the last tap reads than the first

    @property
    def length(self) -> int:
        """Of the longest target."""
        return len(self.targets[0][0])

    @property
    def pitch(self) -> int:
        """The length of a row of the canvas. The zeros before one row also serve as those after the last."""
        return max(self.lead + max(map(len, self.sources)), self.length + max(self.reach - self.lead, 0))


@functools.lru_cache(maxsize=256)
def axes(windows: Windows, transposed: bool) -> tuple[Axis, Axis]:
    """The rows and the columns of a two-dimensional convolution, or of its transpose."""
    fields = zip(windows.space, windows.counts, windows.kernel, windows.stride, windows.dilation, windows.before)
    down, across = (_axis(*field, transposed) for field in fields)
    return down, across


def _axis(size: int, count: int, kernel: int, stride: int, dilation: int, before: int, transposed: bool) -> Axis:
    period, step = stride // math.gcd(stride, dilation), dilation // math.gcd(stride, dilation)
    phases = {}  # by their first cell: the taps that meet them, and their shifts
    for first in range(min(period, kernel)):
        taps, (shift, start) = range(first, kernel, period), divmod(first * dilation - before, stride)
        phases[start] = taps, range(shift, shift + step * len(taps), step)
    if transposed:  # the same pairs of cells, with the roles of reading and writing swapped
        back = {at: (Run(0, taps[::-1], range(-by[-1], 1 - by[0], step)),) for at, (taps, by) in phases.items()}
        sources = [range(count)]
        targets = [(range(start, size, stride), back.get(start, ())) for start in range(min(stride, size))]
    else:
        sources = [range(start, size, stride) for start in phases]
        targets = [(range(count), tuple(Run(at, *phase) for at, phase in enumerate(phases.values())))]
    shifts = [0, *(shift for _, runs in targets for run in runs for shift in run.shifts)]
    used = len(targets[0][0]) + max(shifts)
    return Axis(tuple(cells[:used] for cells in sources), tuple(targets), -min(shifts), max(shifts) - min(shifts))


class Canvas(NamedTuple):
    """Room for `rows` rows of results, of each of `images` images. It has a plane for each channel and source."""

    down: Axis
    across: Axis
    images: int
    rows: int

    @property
    def line(self) -> int:
        """The distance from one row to the next."""
        return self.images * self.across.pitch

    @property
    def span(self) -> int:
        """How many results a tap gives, rubbish included."""
        return self.rows * self.line

    @property
    def plane(self) -> int:
        """The size of a plane: the rows that all taps read, and a few zeros after the last."""
        return (self.rows + self.down.reach) * self.line + self.across.reach

    def sources(self) -> list[tuple[range, range]]:
        """The rows and columns of the image that each plane of a channel shows."""
        return list(itertools.product(self.down.sources, self.across.sources))

    def offset(self, down: Run, across: Run, plane: int) -> int:
        """Where within a channel the first tap of two runs starts to read, if planes lie `plane` apart."""
        first = (down.source * len(self.across.sources) + across.source) * plane
        return first + (self.down.lead + down.shifts[0]) * self.line + self.across.lead + across.shifts[0]


def canvas_for(windows: Windows, transposed: bool, batch: int, span: int) -> Canvas:
    """A canvas whose span is near `span`: several whole images, or else a band of one."""
    down, across = axes(windows, transposed)
    whole = down.length * across.pitch
    if whole <= span:
        most = 1 if across.length == 1 < down.length // 64 else span // whole  # long columns would copy slowly together
        return Canvas(down, across, -(-batch // -(-batch // most)), down.length)
    return Canvas(down, across, 1, -(-down.length // min(round(whole / span), down.length)))
