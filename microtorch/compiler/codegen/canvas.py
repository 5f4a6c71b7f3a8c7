"""A convolution laid out so that every kernel position, or tap, reads one unbroken run of memory.

A few rows of a few images are copied onto a canvas of [row, image, column], with zeros where the padding is. A tap then
sees the same canvas, moved by a fixed offset. Each row of results ends in a few columns of rubbish, which are dropped.

With a stride of s, the image is first split into s phases along each axis: every s-th cell, from each possible start.
A tap only ever meets one phase, and meets its cells one after another, so within a phase the stride is 1.
"""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from microtorch.arrays.windows import Reading, Windows


class Tap(NamedTuple):
    """Along one axis: result `i` gets `weight[position] * source[i + shift]`."""

    position: int
    source: int
    shift: int


class Axis(NamedTuple):
    """The cells of the phases that are read; and of those that are written, each with its taps."""

    sources: tuple[range, ...]
    targets: tuple[tuple[range, tuple[Tap, ...]], ...]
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
    sizes = windows.counts if transposed else windows.space
    down, across = map(_axis, sizes, windows.readings(transposed))
    return down, across


def _axis(size: int, readings: tuple[Reading, ...]) -> Axis:
    stride, starts = readings[0].stride, list[int]()

    def taps_of(reading: Reading) -> tuple[Tap, ...]:
        places = [divmod(reading.first + at * reading.step, stride) for at in range(len(reading.taps))]
        starts.extend(dict.fromkeys(start for _, start in places))
        return tuple(Tap(tap, starts.index(start), shift) for tap, (shift, start) in zip(reading.taps, places))

    targets = tuple((reading.cells, taps_of(reading)) for reading in readings)
    shifts = [0, *(tap.shift for _, taps in targets for tap in taps)]
    used = len(readings[0].cells) + max(shifts)
    sources = tuple(range(start, size, stride)[:used] for start in dict.fromkeys(starts or [0]))
    return Axis(sources, targets, -min(shifts), max(shifts) - min(shifts))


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

    def offset(self, down: Tap, across: Tap, plane: int) -> int:
        """Where within a channel a tap starts to read, if planes lie `plane` apart."""
        first = (down.source * len(self.across.sources) + across.source) * plane
        return first + (self.down.lead + down.shift) * self.line + self.across.lead + across.shift


def canvas_for(windows: Windows, transposed: bool, batch: int, span: int) -> Canvas:
    """A canvas whose span is near `span`: several whole images, or else a band of one."""
    down, across = axes(windows, transposed)
    whole = down.length * across.pitch
    if whole <= span:
        most = 1 if across.length == 1 < down.length // 64 else span // whole  # long columns would copy slowly together
        return Canvas(down, across, -(-batch // -(-batch // most)), down.length)
    return Canvas(down, across, 1, -(-down.length // min(round(whole / span), down.length)))
