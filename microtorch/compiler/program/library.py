"""NumPy's functions, for tracers. Anything that is not here makes the compiler refuse."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import shapes
from microtorch.compiler.program import indexing, products
from microtorch.compiler.program.tracers import Tracer

if TYPE_CHECKING:
    from microtorch.compiler.program.recorder import Recorder


class Library:
    """Stands for the `numpy` module."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.read, self.write = indexing.read, indexing.write
        self.call = recorder.call  # for a routine that is to run whole, on NumPy arrays, at each replay
        self.add = SimpleNamespace(at=functools.partial(indexing.write, combine="add"))
        self.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=self._as_strided))

    def __getattr__(self, name: str) -> Any:
        if name in ("zeros", "full", "arange"):
            return lambda *args: self.recorder.lift(getattr(np, name)(*args))
        if name in ("argsort", "argpartition", "roll", "isclose"):
            return lambda *args, **kwargs: self._left_to_numpy(getattr(np, name), args, kwargs)
        raise AttributeError(name)

    def _left_to_numpy(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tracer:
        count = sum(isinstance(arg, (Tracer, np.ndarray)) for arg in args)
        settings = args[count:]
        return self.recorder.call(lambda *arrays: function(*arrays, *settings, **kwargs), *args[:count])

    def _as_strided(self, array: Tracer, shape: Sequence[int], strides: Sequence[int]) -> Tracer:
        return array.viewed(np.lib.stride_tricks.as_strided(array.value, shape, strides))

    def matmul(self, a: Any, b: Any, out: Any = None) -> Tracer:
        result = products.matmul(self.asarray(a), self.asarray(b))
        if out is None:
            return result
        indexing.write(out, (...,), result)
        return out

    def correlate(self, *args: Any) -> Tracer:
        from microtorch.compiler.codegen import convolution  # imports Numba

        return convolution.correlate(*args)

    def correlate_weight(self, *args: Any) -> Tracer:
        from microtorch.compiler.codegen import convolution

        return convolution.correlate_weight(*args)

    def empty(self, shape: Sequence[int], dtype: Any) -> Tracer:
        array = self.zeros(shape, dtype)
        self.recorder.blank.add(array.buffer)
        return array

    def zeros_like(self, array: Tracer) -> Tracer:
        return self.zeros(array.shape, array.dtype)

    def asarray(self, array: Any) -> Tracer:
        return self.recorder.lift(array)

    def array(self, array: Any, dtype: Any, order: str) -> Tracer:
        return self.asarray(array).astype(dtype, order)

    def ndim(self, array: Tracer) -> int:
        return array.ndim

    def shape(self, array: Tracer) -> tuple[int, ...]:
        return array.shape

    def all(self, array: Tracer) -> Tracer:
        return array.all()

    def count_nonzero(self, array: Tracer) -> Tracer:
        return (array != 0).sum(dtype=np.int64)

    def broadcast_to(self, array: Tracer, shape: Sequence[int]) -> Tracer:
        return self._as_strided(array, shape, np.broadcast_to(array.value, shape).strides)

    def where(self, *args: Any) -> Tracer:
        value = np.where(*(arg.value if isinstance(arg, Tracer) else arg for arg in args))
        return self.recorder.computed("where", value, args)

    def tril(self, array: Tracer, k: int) -> Tracer:
        return self.where(np.tri(array.shape[-2], array.shape[-1], k, bool), array, array.dtype.type(0))

    def triu(self, array: Tracer, k: int) -> Tracer:
        return self.where(np.tri(array.shape[-2], array.shape[-1], k - 1, bool), array.dtype.type(0), array)

    def concatenate(self, arrays: Sequence[Any], axis: int | None = 0) -> Tracer:
        parts = [self.asarray(array).ravel() if axis is None else self.asarray(array) for array in arrays]
        joined, start = np.concatenate([part.value for part in parts], axis or 0), 0
        out, axis = self.empty(joined.shape, joined.dtype), shapes.axis(axis or 0, joined.ndim)
        for part in parts:
            out[shapes.along(axis, slice(start, start + part.shape[axis]))] = part
            start += part.shape[axis]
        return out

    def stack(self, arrays: Sequence[Tracer], axis: int = 0) -> Tracer:
        return self.concatenate([array[shapes.along(axis, None)] for array in arrays], axis)
