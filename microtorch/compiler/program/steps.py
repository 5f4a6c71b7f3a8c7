"""A recorded program: steps that read and write strided views of flat buffers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from microtorch.arrays import Shape


class CompileWarning(UserWarning):
    """Compiled code is slower than it might be, for the reason given."""


class Refusal(BaseException):
    """Why something cannot be compiled. It is no Exception, so that the ops being traced do not catch it."""


@dataclass(eq=False)
class Buffer:
    """A block of memory. An "input" outlives the program, a "constant" is known now, and a "temporary" is neither."""

    dtype: np.dtype
    size: int
    kind: str = "temporary"
    name: str = ""
    memory: np.ndarray | None = None  # flat; None until it has a place
    position: int | None = None  # instead of a place: which of the arrays given to each run it is


class View(NamedTuple):
    """Element `index` is `buffer[offset + sum(index * strides)]`. A stride of 0 repeats an element."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    def stretched(self, shape: Shape) -> View:
        """This view, broadcast to `shape`."""
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def end(self) -> int:
        """The offset just past the farthest element."""
        return self.offset + 1 + sum((size - 1) * max(stride, 0) for size, stride in zip(self.shape, self.strides))

    @property
    def start(self) -> int:
        return self.offset + sum((size - 1) * min(stride, 0) for size, stride in zip(self.shape, self.strides))

    @property
    def covers_buffer(self) -> bool:
        return math.prod(size for size, stride in zip(self.shape, self.strides) if stride) == self.buffer.size

    def overlaps(self, other: View) -> bool:
        """Whether the two may share an element. Those that interleave, as odd and even rows do, share none."""
        if self.buffer is not other.buffer or self.start >= other.end or other.start >= self.end:
            return False
        if (self.shape, self.strides) != (other.shape, other.strides) or min(self.strides, default=0) < 0:
            return True
        dims, extent = sorted(zip(self.strides, self.shape)), 1
        for at, (stride, size) in enumerate(dims):
            period = math.gcd(*(outer for outer, _ in dims[at:]))
            if period and extent <= (self.offset - other.offset) % period <= period - extent:
                return False
            extent += stride * (size - 1)
        return True

    def within(self, memory: np.ndarray) -> np.ndarray:
        """The NumPy array for this view, given the flat memory of its buffer."""
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, memory.data, self.offset * self.dtype.itemsize, strides)


class Literal(NamedTuple):
    """A number, as its `repr`, so that nan equals nan and 0.0 differs from -0.0."""

    text: str
    dtype: np.dtype


Operand = View | Literal


class Routine(NamedTuple):
    """A kernel that is written by hand. After its piece and its views, it takes some scratch memory and its table."""

    source: str
    table: tuple[int | str, ...]  # the source of another kernel stands for its address
    scratch: int  # elements for each thread
    pieces: int


@dataclass(eq=False)
class Step:
    """`out = op(*args)`.

    In a loop step, `op` is a ufunc's name, "copy", "where" or "gather", and every view has the loop's shape. With
    `combine`, results that land on one element of `out` are combined, so a stride of 0 makes a reduction. With
    `scattered`, the last argument is added to the offset of `out`. The other steps are "matmul"; "call", which leaves
    the work to a NumPy `function`; "routine", whose `function` is a Routine; and "check", which has no `out`, and stops
    the replay if its arguments differ.
    """

    op: str
    out: View | None
    args: list[Operand]
    dtype: np.dtype | None = None  # what the arguments are converted to first
    combine: str | None = None
    scattered: bool = False
    function: Any = field(default=None, repr=False)

    @property
    def reads(self) -> list[View]:
        return [arg for arg in self.args if isinstance(arg, View)]

    @property
    def views(self) -> list[View]:
        """What it writes, and then what it reads."""
        return self.reads if self.out is None else [self.out, *self.reads]

    def with_views(self, change: Callable[[View], View]) -> Step:
        """This step, with `change(view)` in place of each view."""
        args = [change(arg) if isinstance(arg, View) else arg for arg in self.args]
        return replace(self, args=args, out=None if self.out is None else change(self.out))

    @property
    def is_loop(self) -> bool:
        return self.op not in ("matmul", "call", "routine")

    @property
    def shape(self) -> Shape:
        return () if self.out is None else self.out.shape

    @property
    def is_plain_copy(self) -> bool:
        return self.op == "copy" and not self.combine and not self.scattered

    @property
    def overwrites_buffer(self) -> bool:
        return self.out is not None and not self.scattered and self.out.covers_buffer
