"""Tracers for arrays and numbers. Each computes its real value, and tells the recorder how."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from microtorch.arrays import devices
from microtorch.compiler.program.steps import Buffer, Refusal, View

if TYPE_CHECKING:
    from microtorch.compiler.program.recorder import Recorder


def is_array(value: Any) -> bool:
    """Whether `value` is an array, or a tracer for one."""
    return isinstance(value, (Tracer, np.ndarray))


def value_of(operand: Any) -> Any:
    """What a tracer holds in this run. Anything else is its own value."""
    return operand.value if isinstance(operand, Tracer) else operand


def _viewing(name: str) -> Callable[..., Tracer]:
    return lambda self, *args: self.viewed(getattr(self.value, name)(*args))


def _reducing(combine: str, dtype_of_result: Any = None) -> Callable[..., Tracer]:
    def method(self: Tracer, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tracer:
        return self.recorder.reduce(combine, self, axis, dtype_of_result or dtype, keepdims)

    return method


def _left_to_numpy(name: str) -> Callable[..., Tracer]:
    return lambda self, *args, **kwargs: self.recorder.call(operator.methodcaller(name, *args, **kwargs), self)


class Tracer(devices.Proxy, np.lib.mixins.NDArrayOperatorsMixin):
    """An array whose `value` lies in a private copy of `buffer`."""

    is_disowned = False

    def __init__(self, recorder: Recorder, buffer: Buffer, value: np.ndarray, base: Tracer | None = None) -> None:
        self.recorder, self.buffer, self.value, self.base = recorder, buffer, value, base
        self.library, self.memory = recorder.library, recorder.values[buffer]
        self.shape, self.dtype, self.ndim, self.size = value.shape, value.dtype, value.ndim, value.size
        self.strides, self.itemsize, self.flags = value.strides, value.itemsize, value.flags

    @property
    def place(self) -> View:
        """Where in its buffer this array lies."""
        offset = (self.value.ctypes.data - self.memory.ctypes.data) // self.itemsize
        strides = tuple(stride // self.itemsize if size > 1 else 0 for size, stride in zip(self.shape, self.strides))
        return View(self.buffer, offset, self.shape, strides)

    # Views cost nothing: NumPy works out their strides.

    def viewed(self, value: np.ndarray) -> Tracer:
        return Tracer(self.recorder, self.buffer, value, self if self.base is None else self.base)

    def disowned(self) -> Tracer:
        alias = Tracer(self.recorder, self.buffer, self.value)
        alias.is_disowned = True
        return alias

    transpose, swapaxes, diagonal = _viewing("transpose"), _viewing("swapaxes"), _viewing("diagonal")

    @property
    def T(self) -> Tracer:
        return self.transpose()

    @property
    def data(self) -> Any:
        return SimpleNamespace(ptr=self.value.ctypes.data)

    def reshape(self, *shape: Any) -> Tracer:
        value = self.value.reshape(*shape)
        is_view = not value.size or np.may_share_memory(value, self.value)
        return self.viewed(value) if is_view else self.copy().reshape(*shape)

    def ravel(self) -> Tracer:
        return self.reshape(-1)

    def flatten(self) -> Tracer:
        return self.copy().reshape(-1)

    def __getitem__(self, index: Any) -> Tracer:
        return self.library.read(self, index if type(index) is tuple else (index,))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.library.write(self, index if type(index) is tuple else (index,), value)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    # Computing

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, out: Any = (None,), **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            raise Refusal(f"it uses numpy.{ufunc.__name__}.{method}")
        if ufunc is np.matmul:
            return self.library.matmul(*args, *out)
        return self.recorder.elementwise(ufunc, args, *out)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        handler = getattr(self.library, function.__name__, None)
        if handler is None:
            raise Refusal(f"it uses numpy.{function.__name__}, which is not compiled")
        return handler(*args, **kwargs)

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> Tracer:
        if not copy and self.dtype == dtype and (order == "K" or self.flags.c_contiguous):
            return self
        return self.recorder.computed("copy", self.value.astype(dtype, order=order), [self])  # type: ignore[call-overload]

    def copy(self, order: str = "C") -> Tracer:
        return self.astype(self.dtype, order)

    def view(self, dtype: Any) -> Tracer:
        assert self.dtype.kind != "f" and np.dtype(dtype).kind != "f"  # between integers, it is a cast
        return self.astype(dtype)

    def dot(self, other: Any) -> Tracer:
        return self.library.matmul(self, other)

    def take(self, indices: Any, axis: int | None = None) -> Tracer:
        source = self.ravel() if axis is None else self
        return source[(slice(None),) * (axis or 0) + (indices,)]

    def clip(self, low: float, high: float) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def fill(self, value: Any) -> None:
        self[...] = value

    sum, prod, max, min = _reducing("add"), _reducing("multiply"), _reducing("maximum"), _reducing("minimum")
    any, all = _reducing("maximum", bool), _reducing("minimum", bool)
    argmax, argmin, round = _left_to_numpy("argmax"), _left_to_numpy("argmin"), _left_to_numpy("round")
    cumsum, cumprod = _left_to_numpy("cumsum"), _left_to_numpy("cumprod")

    # Leaving the arrays: whatever Python learns of a value must be checked at each replay.

    def item(self) -> Any:
        if self.buffer.kind == "constant":
            return self.value.item()
        if self.dtype.kind == "b":
            return bool(self)
        return Number(self.reshape(()).astype(np.float64 if self.dtype.kind == "f" else np.int64))

    def __bool__(self) -> bool:
        return bool(self.recorder.checked(self.reshape(()).astype(bool)))

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise Refusal("it hands a tensor's values to NumPy, as .numpy() and ops such as unique do")

    def nonzero(self) -> NoReturn:
        raise Refusal("a shape depends on a tensor's values")


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        is_number = not is_array(other)
        mine = self.array if is_number else self.beside(other.dtype)
        theirs = other.array if isinstance(other, Number) else other
        result = function(theirs, mine) if reflected else function(mine, theirs)
        return Number(result) if is_number else result

    return method


class Number:
    """A Python number that varies from run to run, such as a learning rate or an optimizer's count of steps."""

    def __init__(self, array: Tracer) -> None:
        self.array = array

    def beside(self, dtype: np.dtype) -> Tracer:
        """As an array that, like a Python number, does not widen `dtype`."""
        return self.array.astype(np.result_type(dtype, self.array.value.item()))

    def _refuse(self, *others: Any) -> NoReturn:
        raise Refusal("an op uses a tensor's value as a Python number")

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)
    __bool__ = __int__ = __index__ = __float__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
