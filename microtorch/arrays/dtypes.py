"""PyTorch's dtypes and its rules for mixing them, which widen less eagerly than NumPy's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from microtorch.arrays import Array, pending

NUMBERS = frozenset({bool, int, float})
RANK = {"b": 0, "u": 1, "i": 1, "f": 2}  # bool < integer < floating point
FROM_NUMPY: dict[np.dtype, dtype] = {}


class dtype:
    """The type of a tensor's elements, such as `microtorch.float32`."""

    is_complex = False

    def __init__(self, name: str) -> None:
        self.numpy = np.dtype(name)
        self.itemsize, self.kind = self.numpy.itemsize, self.numpy.kind
        self.is_floating_point = self.numpy.kind == "f"
        self.is_signed = self.numpy.kind in "if"
        FROM_NUMPY[self.numpy] = self

    def __repr__(self) -> str:
        return f"torch.{self.numpy.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.numpy.name,)


class Absent(dtype):
    """A dtype of PyTorch's that a program may name, but that no tensor can have."""

    def __init__(self, name: str) -> None:
        self.name, self.is_floating_point, self.is_signed = name, "float" in name, True

    @property
    def numpy(self) -> np.dtype:  # type: ignore[override]
        raise NotImplementedError(f"{self} is not offered, as tensors here cannot hold it: use torch.float32")

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> Any:
        return self.name

    __module__ = "microtorch"


float16, float32, float64 = dtype("float16"), dtype("float32"), dtype("float64")
int8, int16, int32, int64 = dtype("int8"), dtype("int16"), dtype("int32"), dtype("int64")
uint8, boolean = dtype("uint8"), dtype("bool")
_default_float = float32
_OF_PYTHON = {bool: boolean.numpy, int: int64.numpy, float: float64.numpy}


def named(name: str) -> dtype:
    """The dtype called `name`."""
    return FROM_NUMPY[np.dtype(name)]


def get_default_dtype() -> dtype:
    """The dtype that Python floats become: float32 unless it was changed."""
    return _default_float


def set_default_dtype(d: dtype) -> None:
    """Choose the floating-point dtype of new tensors and layers."""
    global _default_float
    if not isinstance(d, dtype) or d.numpy.kind != "f":
        raise TypeError(f"the default dtype must be a floating-point dtype such as torch.float64, not {d!r}")
    pending.settle()
    _default_float = d


class finfo:
    """The `eps`, `min`, `max` and `tiny` of a floating-point dtype."""

    def __init__(self, type: dtype | None = None) -> None:
        if to_numpy(type).kind != "f":
            raise TypeError(f"finfo needs a floating-point dtype, not {type}: use iinfo")
        limits = np.finfo(to_numpy(type))
        self.bits = limits.bits
        self.eps, self.min, self.max, self.tiny = map(float, (limits.eps, limits.min, limits.max, limits.tiny))


class iinfo:
    """The `min` and `max` of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        if to_numpy(type).kind not in "iu":
            raise TypeError(f"iinfo needs an integer dtype, not {type}: use finfo")
        limits = np.iinfo(to_numpy(type))
        self.bits, self.min, self.max = limits.bits, limits.min, limits.max


def to_numpy(requested: Any, otherwise: np.dtype | None = None) -> np.dtype:
    """The NumPy dtype for a user's `dtype=`. None means `otherwise`, or else the default float."""
    if isinstance(requested, dtype):
        return requested.numpy
    if requested is None:
        return _default_float.numpy if otherwise is None else otherwise
    if requested is float or requested is int or requested is bool:
        return _OF_PYTHON[requested]
    raise TypeError(f"dtype must be one such as torch.float32, not {requested!r}")


def of(value: Array | float) -> np.dtype:
    """The dtype of an array, or the one that a Python number becomes."""
    if type(value) is not np.ndarray and isinstance(value, (bool, int, float)) and not isinstance(value, np.generic):
        return _default_float.numpy if isinstance(value, float) else _OF_PYTHON[bool if type(value) is bool else int]
    return value.dtype


PLAIN_FLOATS = frozenset([np.dtype("float32"), np.dtype("float64")])  # BLAS takes them, and they need no widening


def common(a: np.dtype, b: np.dtype) -> np.dtype:
    """The dtype for two equal partners. A float wins over any integer: float32 + int64 is float32."""
    if RANK[a.kind] == RANK[b.kind]:
        return np.promote_types(a, b)
    return a if RANK[a.kind] > RANK[b.kind] else b


def result_type(*values: Array | float) -> np.dtype:
    """Arrays with dimensions decide; 0-d arrays, then numbers, count only if they are of a higher rank."""
    tiers: list[list[np.dtype]] = [[], [], []]
    for value in values:
        tiers[2 if type(value) in NUMBERS else 1 if np.ndim(value) == 0 else 0].append(of(value))
    candidates = [functools.reduce(common, tier) for tier in tiers if tier]
    return max(candidates, key=lambda candidate: RANK[candidate.kind])  # the first wins a tie


def cast(value: Array | float, target: np.dtype) -> Array:
    """`value` in another dtype, copied only if need be."""
    if isinstance(value, (bool, int, float)):
        return np.array(value).astype(target)[()]
    return value.astype(target, copy=False)


def long(indices: Array) -> Array:
    """Indices or counts from NumPy as int64. On a 32-bit platform, such as Pyodide, NumPy's are int32."""
    return indices if indices.dtype.itemsize == 8 else indices.astype(np.int64)


def promote(a: Array, b: Array) -> tuple[Array, Array]:
    """Two arrays or numbers, converted so that NumPy computes with them in PyTorch's result dtype."""
    if type(a) in NUMBERS:
        ready = type(b) not in NUMBERS and b.dtype.kind == "f"
    else:
        ready = a.dtype.kind == "f" if type(b) in NUMBERS else a.dtype is b.dtype
    if ready:
        return a, b
    target = result_type(a, b)
    return cast(a, target), cast(b, target)


def floating(value: Array) -> Array:
    """`value` with integers and booleans turned into the default float, for functions such as `exp`."""
    return value if value.dtype.kind == "f" else value.astype(_default_float.numpy)


def promote_floating(a: Array, b: Array) -> tuple[Array, Array]:
    """`promote` for functions such as division, whose result is never an integer."""
    if of(a).kind == "f" or of(b).kind == "f":
        return promote(a, b)
    return cast(a, _default_float.numpy), cast(b, _default_float.numpy)


def require_floating(name: str, array: Array, error: type[Exception] = RuntimeError) -> None:
    """Refuse integers and booleans. Like the other checks here, it takes an array or a tensor."""
    if array.dtype.kind != "f":
        kind = str(array.dtype).removeprefix("torch.")
        raise error(f"{name} needs a floating-point tensor, not {kind}: convert it with .float()")


def refuse_bool(name: str, *values: Array | float) -> None:
    """Refuse arithmetic on booleans alone, for which NumPy would say True where a count was meant."""
    if all(of(value).kind == "b" for value in values):
        raise NotImplementedError(f"{name} of bool tensors is not supported: convert them with .float() or .long()")


def require_same(name: str, first: Array, *others: Array) -> None:
    """Refuse mixed dtypes, for the ops that PyTorch does not promote. An absent operand is None."""
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise mismatch(name, first, other)


def mismatch(name: str, *arrays: Array) -> RuntimeError:
    """The error for arrays that should have had one dtype."""
    found = " and ".join(dict.fromkeys(str(array.dtype) for array in arrays if array is not None))
    return RuntimeError(
        f"{name} needs tensors of the same dtype, but got {found}: "
        "convert one with .float() or .double() (data from NumPy is float64 unless you say otherwise)"
    )
