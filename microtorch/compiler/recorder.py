"""Turns array calls into steps. Whatever depends on no input is computed now, and becomes a constant."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from microtorch.arrays import Shape, shapes
from microtorch.compiler.emit import FORMULAS
from microtorch.compiler.library import Library
from microtorch.compiler.program import Buffer, Literal, Operand, Refusal, Step, View
from microtorch.compiler.proxies import Number, Traced

MOST_STEPS = 50_000
_MOST_UNROLLED = 4  # a product with so few terms, or results, is written out and fused with its neighbours


def flat_memory(array: np.ndarray) -> np.ndarray:
    """All the memory from the first element of `array` to its last."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, array.strides)) // array.itemsize
    return as_strided(array, (span if array.size else 0,), (array.itemsize,))


def _value(operand: Any) -> Any:
    return operand.value if isinstance(operand, Traced) else operand


class Recorder:
    """The steps so far, and a private copy of each buffer's values."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.values: dict[Buffer, np.ndarray] = {}
        self.frozen: dict[Buffer, Buffer] = {}  # a constant's values as the steps so far have seen them
        self.blank: set[Buffer] = set()  # from `empty`, and not yet written
        self.borrowed: set[Buffer] = set()  # copies of the user's NumPy arrays
        self.library = Library(self)

    def lift(self, array: Any, kind: str = "constant", name: str = "") -> Traced:
        """A stand-in for a copy of `array`, with the same strides."""
        if isinstance(array, Traced):
            return array
        array = np.asarray(array)
        if array.dtype == np.float16:
            raise Refusal("it uses float16, which Numba lacks")
        array = array.copy() if min(array.strides, default=0) < 0 else array
        memory = flat_memory(array).copy()
        buffer = Buffer(array.dtype, len(memory), kind, name)
        self.values[buffer] = memory
        value = as_strided(memory, array.shape, array.strides, writeable=array.flags.writeable)
        return Traced(self, buffer, value)

    def operand(self, source: Any, shape: Shape | None, dtype: np.dtype | None = None) -> Operand:
        """`source` as a step's argument. In a loop of `shape`, a constant that is the same throughout is a literal."""
        if not isinstance(source, (Traced, np.ndarray)):
            number = np.asarray(source).astype(dtype or np.asarray(source).dtype)
            return Literal(repr(number.item()), number.dtype)
        array = self.lift(source)
        view = array.place
        if view.buffer.kind == "constant":
            data = array.value.tobytes()
            if shape is not None and data == data[: array.itemsize] * array.size:
                return Literal(repr(array.value.flat[0].item()), array.dtype)
            if view.buffer not in self.frozen:
                self.frozen[view.buffer] = Buffer(
                    array.dtype, view.buffer.size, "constant", "", self.values[view.buffer].copy()
                )
            view = view._replace(buffer=self.frozen[view.buffer])
        return view if shape is None else view.stretched(shape)

    def is_variable(self, *operands: Any) -> bool:
        return any(isinstance(one, Traced) and one.buffer.kind != "constant" and one.size for one in operands)

    def add(self, step: Step) -> None:
        if len(self.steps) >= MOST_STEPS:
            raise Refusal(f"it makes more than {MOST_STEPS:,} array calls")
        if math.prod(step.shape):
            self.steps.append(step)

    def result(self, value: Any, *operands: Any) -> tuple[Traced, bool]:
        """A new array holding `value`, and whether a step must compute it."""
        needed = self.is_variable(*operands) and np.size(value) > 0
        return self.lift(value, "temporary" if needed else "constant"), needed

    # Elementwise work

    def computed(self, op: str, value: Any, operands: Sequence[Any], dtype: np.dtype | None = None) -> Traced:
        out, needed = self.result(value, *operands)
        if needed:
            dtype = dtype or out.dtype
            self.add(Step(op, out.place, [self.operand(one, out.shape, dtype) for one in operands], dtype))
        return out

    def elementwise(self, ufunc: np.ufunc, args: Sequence[Any], out: Any = None) -> Any:
        dtype = next((arg.dtype for arg in args if isinstance(arg, Traced)), np.dtype(np.float64))
        args = [arg.beside(dtype) if isinstance(arg, Number) else arg for arg in args]
        values = list(map(_value, args))
        value = ufunc(*values)
        dtype = np.result_type(*values) if value.dtype.kind == "b" else value.dtype
        if dtype.kind in FORMULAS.get(ufunc.__name__, ("", ""))[0]:
            result = self.computed(ufunc.__name__, value, args, dtype)
        else:
            result = self.call(ufunc, *args)
        if out is None:
            return result
        self.write(out, (...,), result)
        return out

    def reduce(self, combine: str, array: Traced, axis: Any, dtype: Any, keepdims: bool) -> Traced:
        axes = tuple(range(array.ndim)) if axis is None else shapes.axes(axis, array.ndim) if axis != () else ()
        source = array if dtype is None else array.astype(dtype, copy=False)
        start = {"initial": combine == "minimum"} if source.dtype == bool else {}  # all() and any() of nothing
        value = getattr(np, combine).reduce(source.value, axes, source.dtype, keepdims=True, **start)
        out, needed = self.result(np.array(value, order="C"), source)
        if needed:
            self.add(Step("copy", out.place.stretched(array.shape), [source.place], source.dtype, combine))
        return out if keepdims else self.owning(out, [size for dim, size in enumerate(array.shape) if dim not in axes])

    def owning(self, array: Traced, shape: Sequence[int]) -> Traced:
        return array.reshape(shape).disowned()

    def call(self, function: Callable[..., Any], *args: Any) -> Traced:
        """Leave the work to NumPy, at each replay."""
        out, needed = self.result(function(*map(_value, args)), *args)
        if needed:
            arrays = [self.operand(arg, None) for arg in args if isinstance(arg, (Traced, np.ndarray))]
            fixed = [None if isinstance(arg, (Traced, np.ndarray)) else arg for arg in args]
            self.add(Step("call", out.place, arrays, function=functools.partial(_filled_in, function, fixed)))
        return out

    def checked(self, scalar: Traced) -> Any:
        """The value of `scalar`. A replay in which it is different stops."""
        if self.is_variable(scalar):
            self.add(Step("check", None, [scalar.place, self.operand(scalar.value.item(), (), scalar.dtype)]))
        return scalar.value.item()

    # Products

    def matmul(self, a: Any, b: Any, out: Any = None) -> Traced:
        a, b = self.lift(a), self.lift(b)
        value = np.asarray(np.matmul(a.value, b.value), order="C")
        if value.dtype.kind != "f" or not (a.size and b.size and self.is_variable(a, b)):
            result = self.call(np.matmul, a, b)
        else:
            left, right = (
                one.astype(value.dtype, copy=False)
                for one in (a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None])
            )
            result = self.owning(self.product(left, right), value.shape)
            result.value[...] = value
        if out is not None:
            self.write(out, (...,), result)
        return result if out is None else out

    def product(self, a: Traced, b: Traced) -> Traced:
        (rows, terms), columns = a.shape[-2:], b.shape[-1]
        if terms <= _MOST_UNROLLED and (terms == 1 or columns <= _MOST_UNROLLED):
            return sum(
                (a[..., k : k + 1] * b[..., k : k + 1, :] for k in range(1, terms)), a[..., :1] * b[..., :1, :]
            ).astype(a.dtype, "C", False)
        if a.ndim == b.ndim == 2 and rows * columns <= _MOST_UNROLLED:
            return self.library.stack([(a[i] * b[:, j]).sum() for i in range(rows) for j in range(columns)]).reshape(
                rows, columns
            )
        if min(rows, columns) == 1 and a.size * columns <= 2**16 and b.size * rows <= 2**16:
            return (a[..., None] * b[..., None, :, :]).sum(-2)
        out = self.lift(np.asarray(np.matmul(a.value, b.value), order="C"), "temporary")
        self.add(Step("matmul", out.place, [self.operand(_for_blas(one), None) for one in (a, b)], a.dtype))
        return out

    # Indexing

    def read(self, array: Traced, index: tuple[Any, ...]) -> Traced:
        if not any(isinstance(part, (Traced, np.ndarray)) for part in index):
            return array.viewed(array.value[index if any(part is ... for part in index) else (*index, ...)])
        start, offsets = self.located(array, index)
        value = np.array(array.value[tuple(map(_value, index))], order="C")
        out, needed = self.result(value, array, offsets)
        if needed:
            source = self.operand(array, None)
            assert isinstance(source, View)
            self.add(
                Step(
                    "gather", out.place, [start.place._replace(buffer=source.buffer), self.operand(offsets, out.shape)]
                )
            )
        return out

    def write(self, array: Any, index: tuple[Any, ...], value: Any, combine: str | None = None) -> None:
        """`array[index] = value`, or with `combine="add"` what `np.add.at` does."""
        if not isinstance(array, Traced) or array.buffer in self.borrowed:
            raise Refusal("it writes a tensor's values into a NumPy array")
        value, offsets = value.beside(array.dtype) if isinstance(value, Number) else value, None
        masks = [part for part in index if isinstance(part, Traced) and part.dtype.kind == "b"]
        if len(index) == len(masks) == 1 and np.size(_value(value)) == 1 and not combine:
            mask = masks[0].reshape(masks[0].shape + (1,) * (array.ndim - masks[0].ndim))
            return self.write(
                array, (...,), self.library.where(mask, self.lift(value).astype(array.dtype).reshape(()), array)
            )
        if any(isinstance(part, (Traced, np.ndarray)) for part in index):
            target, offsets = self.located(array, index)
        else:
            target = self.read(array, index)
        if isinstance(value, Traced) and value.buffer is array.buffer:
            if value.place == target.place and offsets is None:
                return
            value = value.copy()  # it may overlap what is written

        if self.is_variable(array, value, offsets) and target.size:
            source = self.operand(value, target.shape, array.dtype)
            if isinstance(source, View):  # NumPy drops leading dimensions of size 1 here
                source = source._replace(strides=source.strides[len(source.strides) - target.ndim :])
            arguments = [source] if offsets is None else [source, self.operand(offsets, target.shape)]
            self.make_variable(array, is_overwritten=offsets is None and target.place.covers_buffer)
            self.add(Step("copy", target.place, arguments, array.dtype, combine, offsets is not None))
        self.frozen.pop(array.buffer, None)
        self.blank.discard(array.buffer)
        writable = (
            np.ndarray(
                array.shape,
                array.dtype,
                self.values[array.buffer].data,
                array.place.offset * array.itemsize,
                array.strides,
            )
            if array.size
            else array.value.copy()
        )
        (np.add.at if combine else np.ndarray.__setitem__)(writable, tuple(map(_value, index)), _value(value))

    def make_variable(self, array: Traced, is_overwritten: bool) -> None:
        """Let a buffer that has been constant be written at each replay, starting from its values now."""
        buffer = array.buffer
        if buffer.kind == "constant":
            whole = Traced(self, buffer, self.values[buffer])
            if not is_overwritten and buffer not in self.blank:
                self.add(Step("copy", whole.place, [self.operand(whole, whole.shape)], buffer.dtype))
            buffer.kind = "temporary"

    def located(self, array: Traced, index: tuple[Any, ...]) -> tuple[Traced, Traced]:
        """For an index that holds arrays: a view shaped like the result, and the offset to add at each element."""
        parts = []
        for part in index:
            is_mask = isinstance(part, (Traced, np.ndarray)) and part.dtype.kind == "b"
            if is_mask and (self.is_variable(part) or not part.ndim):
                raise Refusal("a shape depends on a tensor's values, as it does when indexing with a mask")
            parts += _value(part).nonzero() if is_mask else [part]
        arrays = [at for at, part in enumerate(parts) if not (part is None or part is ... or isinstance(part, slice))]
        shape = array.value[tuple(map(_value, parts))].shape
        rest = array.value[tuple(slice(None) if at in arrays else part for at, part in enumerate(parts))]
        skipped = rest.ndim - sum(part is not ... for part in parts)
        axes = [at + (skipped - 1 if any(part is ... for part in parts[:at]) else 0) for at in arrays]
        offsets: Any = 0
        for at, axis in zip(arrays, axes):
            positions = self.lift(parts[at]).astype(np.int64, copy=False)
            positions = self.library.where(positions < 0, positions + rest.shape[axis], positions)
            offsets = offsets + positions * (rest.strides[axis] // array.itemsize)
        # The arrays' dimensions take their place in the result if they are neighbours, and otherwise come first.
        first = axes[0] if arrays[-1] - arrays[0] < len(arrays) else 0
        others = [stride for axis, stride in enumerate(rest.strides) if axis not in axes]
        start = as_strided(rest, shape, [*others[:first], *[0] * offsets.ndim, *others[first:]])
        return array.viewed(start), offsets.reshape(offsets.shape + (1,) * (len(others) - first))


def _filled_in(function: Callable[..., Any], fixed: list[Any], *arrays: np.ndarray) -> Any:
    rest = iter(arrays)
    return function(*[next(rest) if arg is None else arg for arg in fixed])


def _for_blas(matrix: Traced) -> Traced:
    """`matrix`, copied unless its rows or its columns lie together."""
    (rows, columns), (down, across) = matrix.shape[-2:], (stride // matrix.itemsize for stride in matrix.strides[-2:])
    fits = min(rows, columns) > 1 and ((across == 1 and down >= columns) or (down == 1 and across >= rows))
    return matrix if fits else matrix.copy()
