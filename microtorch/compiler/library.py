"""NumPy's functions, for stand-ins. Anything that is not here makes the compiler refuse."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import shapes
from microtorch.compiler import indexing, products
from microtorch.compiler.proxies import Traced

if TYPE_CHECKING:
    from microtorch.compiler.recorder import Recorder


class Library:
    """Stands for the `numpy` module."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.read, self.write = indexing.read, indexing.write
        self.add = SimpleNamespace(at=functools.partial(indexing.write, combine="add"))
        self.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=self._as_strided))

    def __getattr__(self, name: str) -> Any:
        if name in ("zeros", "full", "arange"):
            return lambda *args: self.recorder.lift(getattr(np, name)(*args))
        if name in ("argsort", "argpartition", "roll", "isclose"):
            return lambda *args, **kwargs: self._left_to_numpy(getattr(np, name), args, kwargs)
        raise AttributeError(name)

    def _left_to_numpy(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Traced:
        count = sum(isinstance(arg, (Traced, np.ndarray)) for arg in args)
        settings = args[count:]
        return self.recorder.call(lambda *arrays: function(*arrays, *settings, **kwargs), *args[:count])

    def _as_strided(self, array: Traced, shape: Sequence[int], strides: Sequence[int]) -> Traced:
        return array.viewed(np.lib.stride_tricks.as_strided(array.value, shape, strides))

    def matmul(self, a: Any, b: Any, out: Any = None) -> Traced:
        result = products.matmul(self.asarray(a), self.asarray(b))
        if out is None:
            return result
        indexing.write(out, (...,), result)
        return out

    def empty(self, shape: Sequence[int], dtype: Any) -> Traced:
        array = self.zeros(shape, dtype)
        self.recorder.blank.add(array.buffer)
        return array

    def zeros_like(self, array: Traced) -> Traced:
        return self.zeros(array.shape, array.dtype)

    def asarray(self, array: Any) -> Traced:
        return self.recorder.lift(array)

    def array(self, array: Any, dtype: Any, order: str) -> Traced:
        return self.asarray(array).astype(dtype, order)

    def ndim(self, array: Traced) -> int:
        return array.ndim

    def shape(self, array: Traced) -> tuple[int, ...]:
        return array.shape

    def all(self, array: Traced) -> Traced:
        return array.all()

    def count_nonzero(self, array: Traced) -> Traced:
        return (array != 0).sum(dtype=np.int64)

    def broadcast_to(self, array: Traced, shape: Sequence[int]) -> Traced:
        return self._as_strided(array, shape, np.broadcast_to(array.value, shape).strides)

    def where(self, *args: Any) -> Traced:
        value = np.where(*(arg.value if isinstance(arg, Traced) else arg for arg in args))
        return self.recorder.computed("where", value, args)

    def tril(self, array: Traced, k: int) -> Traced:
        return self.where(np.tri(array.shape[-2], array.shape[-1], k, bool), array, array.dtype.type(0))

    def triu(self, array: Traced, k: int) -> Traced:
        return self.where(np.tri(array.shape[-2], array.shape[-1], k - 1, bool), array.dtype.type(0), array)

    def concatenate(self, arrays: Sequence[Any], axis: int | None = 0) -> Traced:
        parts = [self.asarray(array).ravel() if axis is None else self.asarray(array) for array in arrays]
        joined, start = np.concatenate([part.value for part in parts], axis or 0), 0
        out, axis = self.empty(joined.shape, joined.dtype), shapes.axis(axis or 0, joined.ndim)
        for part in parts:
            out[shapes.along(axis, slice(start, start + part.shape[axis]))] = part
            start += part.shape[axis]
        return out

    def stack(self, arrays: Sequence[Traced], axis: int = 0) -> Traced:
        return self.concatenate([array[shapes.along(axis, None)] for array in arrays], axis)
