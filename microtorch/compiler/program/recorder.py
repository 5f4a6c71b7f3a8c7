"""Turns array calls into steps. Whatever depends on no input is computed now, and becomes a constant."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from microtorch.arrays import Shape, shapes
from microtorch.compiler.codegen.emit import FORMULAS
from microtorch.compiler.program.library import Library
from microtorch.compiler.program.steps import Buffer, Literal, Operand, Refusal, Step
from microtorch.compiler.program.tracers import Number, Tracer, is_array, value_of

MOST_STEPS = 50_000
_LONG = 2**15  # elements


def flat_memory(array: np.ndarray) -> np.ndarray:
    """All the memory from the first element of `array` to its last."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, array.strides)) // array.itemsize
    return as_strided(array, (span if array.size else 0,), (array.itemsize,))


class Recorder:
    """The steps so far. A buffer's values are kept only while a tracer shows them, as in an eager run."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.step_count, self.has_checks = 0, False
        self.values = weakref.WeakValueDictionary[Buffer, np.ndarray]()
        self.frozen: dict[Buffer, Buffer] = {}  # a constant's values as the steps so far have seen them
        self.blank: set[Buffer] = set()  # from `empty`, and not yet written
        self.library = Library(self)

    def lift(self, array: Any, kind: str = "constant", is_private: bool = False) -> Tracer:
        """A tracer with the values and the strides of `array`. Unless nothing else holds that, they are copied."""
        if isinstance(array, Tracer):
            return array
        array = np.asarray(array)
        if array.dtype == np.float16:
            raise Refusal("it uses float16, which Numba lacks")
        array = array.copy() if min(array.strides, default=0) < 0 else array
        memory = flat_memory(array) if is_private else flat_memory(array).copy()
        buffer = Buffer(array.dtype, len(memory), kind)
        self.values[buffer] = memory
        return Tracer(self, buffer, as_strided(memory, array.shape, array.strides))

    def input(self, array: np.ndarray, position: int) -> Tracer:
        """A tracer for the array at `position` among those that each run is given. Writes leave its values alone."""
        if min(array.strides, default=0) < 0:
            raise Refusal("a tensor has negative strides")
        tracer = self.lift(array, "input", is_private=True)
        tracer.buffer.position, tracer.buffer.name = position, f"input{position}"
        tracer.memory.flags.writeable = False  # it is the program's own
        return tracer

    def frozen_copy(self, constant: Buffer) -> Buffer:
        """A buffer that has the values which `constant` has now, for good."""
        if constant not in self.frozen:
            self.frozen[constant] = Buffer(
                constant.dtype, constant.size, "constant", memory=self.values[constant].copy()
            )
        return self.frozen[constant]

    def operand(self, source: Any, shape: Shape | None, dtype: np.dtype | None = None) -> Operand:
        """`source` as a step's argument. In a loop of `shape`, a constant that is the same throughout is a literal."""
        if not is_array(source):
            number = np.asarray(source).astype(dtype or np.asarray(source).dtype)
            return Literal(repr(number.item()), number.dtype)
        array = self.lift(source)
        view = array.place
        if view.buffer.kind == "constant":
            data = array.value.tobytes()
            if shape is not None and data == data[: array.itemsize] * array.size:
                return Literal(repr(array.value.flat[0].item()), array.dtype)
            view = view._replace(buffer=self.frozen_copy(view.buffer))
        return view if shape is None else view.stretched(shape)

    def is_variable(self, *operands: Any) -> bool:
        return any(isinstance(one, Tracer) and one.buffer.kind != "constant" and one.size for one in operands)

    def add(self, step: Step) -> None:
        self.step_count += 1
        if self.step_count > MOST_STEPS:
            raise Refusal(f"it makes more than {MOST_STEPS:,} array calls")
        if math.prod(step.shape):
            self.steps.append(step)

    def result(self, value: Any, *operands: Any) -> tuple[Tracer, bool]:
        """A new array holding `value`, and whether a step must compute it."""
        needed = self.is_variable(*operands) and np.size(value) > 0
        return self.lift(value, "temporary" if needed else "constant", getattr(value, "base", self) is None), needed

    # Elementwise work

    def computed(self, op: str, value: Any, operands: Sequence[Any], dtype: np.dtype | None = None) -> Tracer:
        out, needed = self.result(value, *operands)
        if needed:
            dtype = dtype or out.dtype
            self.add(Step(op, out.place, [self.operand(one, out.shape, dtype) for one in operands], dtype))
        return out

    def elementwise(self, ufunc: np.ufunc, args: Sequence[Any], out: Any = None) -> Any:
        dtype = next((arg.dtype for arg in args if isinstance(arg, Tracer)), np.dtype(np.float64))
        args = [arg.beside(dtype) if isinstance(arg, Number) else arg for arg in args]
        values = list(map(value_of, args))
        value = ufunc(*values)
        dtype = np.result_type(*values) if value.dtype.kind == "b" else value.dtype
        is_slower = ufunc in (np.sin, np.cos) and value.size > 1024  # NumPy's are vectorised, and the C library's not
        if dtype.kind in FORMULAS.get(ufunc.__name__, ("", ""))[0] and not is_slower:
            result = self.computed(ufunc.__name__, value, args, dtype)
        else:
            result = self.call(ufunc, *args)
        if out is None:
            return result
        self.library.write(out, (...,), result)
        return out

    def reduce(self, combine: str, array: Tracer, axis: Any, dtype: Any, keepdims: bool) -> Tracer:
        axis = tuple(range(array.ndim)) if axis is None else axis
        axes = () if axis == () else shapes.axes(axis, array.ndim)
        source = array if dtype is None else array.astype(dtype, copy=False)
        parts = max(parts for parts in range(1, 65) if source.size % parts == 0) if source.size >= _LONG else 1
        if len(axes) == array.ndim and source.flags.c_contiguous and parts > 1:  # so that threads can share it
            partial = self.reduce(combine, source.reshape(parts, -1), 1, None, False)
            return self.reduce(combine, partial.reshape(-1, *[1] * (array.ndim - 1)), None, None, keepdims)
        start = {"initial": combine == "minimum"} if source.dtype == bool else {}  # all() and any() of nothing
        value = getattr(np, combine).reduce(source.value, axes, source.dtype, keepdims=True, **start)
        out, needed = self.result(np.array(value, order="C"), source)
        if needed:
            self.add(Step("copy", out.place.stretched(array.shape), [source.place], source.dtype, combine))
        if keepdims:
            return out
        return out.reshape([size for dim, size in enumerate(array.shape) if dim not in axes]).disowned()

    def call(self, function: Callable[..., Any], *args: Any) -> Tracer:
        """Leave the work to NumPy, at each replay."""
        out, needed = self.result(function(*map(value_of, args)), *args)
        if needed:
            arrays = [self.operand(arg, None) for arg in args if is_array(arg)]
            fixed = [None if is_array(arg) else arg for arg in args]
            self.add(Step("call", out.place, arrays, function=functools.partial(_filled_in, function, fixed)))
        return out

    def checked(self, scalar: Tracer) -> Any:
        """The value of `scalar`. A replay in which it is different stops."""
        if self.is_variable(scalar):
            self.has_checks = True
            self.add(Step("check", None, [scalar.place, self.operand(scalar.value.item(), (), scalar.dtype)]))
        return scalar.value.item()

    def make_variable(self, buffer: Buffer, is_overwritten: bool) -> None:
        """Let a buffer that has been constant be written at each replay, starting from its values now."""
        if buffer.kind == "constant":
            whole = Tracer(self, buffer, self.values[buffer])
            if not is_overwritten and buffer not in self.blank:
                self.add(Step("copy", whole.place, [self.operand(whole, whole.shape)], buffer.dtype))
            buffer.kind = "temporary"


def _filled_in(function: Callable[..., Any], fixed: list[Any], *arrays: np.ndarray) -> Any:
    rest = iter(arrays)
    return function(*[next(rest) if arg is None else arg for arg in fixed])
