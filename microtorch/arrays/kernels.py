"""Array routines for which NumPy's obvious call is slow, or differs from PyTorch or CuPy."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from microtorch.arrays import Array, Shape, devices, shapes

_BLAS_FLOATS = (np.dtype("float32"), np.dtype("float64"))
_LONGEST_BLAS_SUM = 4096  # beyond this, pairwise summation is worth its time in accuracy
_ONES = {np.dtype(kind): kind(1) for kind in (np.float16, np.float32, np.float64)}
_SAME_SIZE_INT: dict[int, np.dtype] = {2: np.dtype("int16"), 4: np.dtype("int32"), 8: np.dtype("int64")}


@functools.lru_cache(maxsize=512)
def _sum_as_product(shape: Shape, axes: Shape, keepdims: bool, dtype: np.dtype) -> tuple[Any, ...] | None:
    """How to sum leading or trailing `axes` as a product with ones, if that can be done."""
    length = shapes.count(shape, axes)
    if dtype not in _BLAS_FLOATS or not 0 < len(axes) < len(shape) or length > _LONGEST_BLAS_SUM:
        return None
    rest = tuple(size for dim, size in enumerate(shape) if dim not in axes)
    result = shapes.kept(shape, axes) if keepdims else rest
    if axes[-1] == len(axes) - 1:
        return True, np.ones(length, dtype), (length, math.prod(rest)), result
    if axes[0] == len(rest):
        return False, np.ones(length, dtype), (math.prod(rest), length), result
    return None


def total(array: Array, axes: Shape, keepdims: bool = False) -> Array:
    """The sum over sorted `axes`. BLAS adds up rows or columns several times faster than NumPy's loop."""
    if type(array) is np.ndarray and array.flags.c_contiguous:
        plan = _sum_as_product(array.shape, axes, keepdims, array.dtype)
        if plan is not None:
            leading, ones, matrix_shape, result_shape = plan
            matrix = array.reshape(matrix_shape)
            result = ones.dot(matrix) if leading else matrix.dot(ones)
            return result if len(result_shape) == 1 else result.reshape(result_shape)
    if array.dtype.kind != "f":
        return array.sum(axis=axes, dtype=np.int64, keepdims=keepdims)
    if array.dtype.itemsize == 2:
        return array.sum(axis=axes, dtype=np.float32, keepdims=keepdims).astype(array.dtype)
    return array.sum(axis=axes, keepdims=keepdims)


def average(array: Array, axes: Shape, keepdims: bool = False) -> Array:
    """The mean over sorted `axes`."""
    if array.dtype.itemsize == 2:  # the sum alone could overflow float16
        return average(array.astype(np.float32), axes, keepdims).astype(array.dtype)
    return total(array, axes, keepdims) / shapes.count(array.shape, axes)


def sum_of_squares(array: Array) -> Array:
    """The sum of the squares of all elements."""
    if array.size > _LONGEST_BLAS_SUM:
        return (array * array).sum()
    vector = array.ravel()
    return vector.dot(vector)


def largest(array: Array, axes: Shape) -> Array:
    """The maximum over `axes`, which stay as dimensions of size 1."""
    return array.max(axis=axes, keepdims=True)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b`. `dot` is quicker to call, and one large product is quicker than a stack of small ones."""
    if b.ndim > 2:
        return contiguous(a @ b)
    if a.ndim <= 2:
        return a.dot(b)
    return a.reshape(math.prod(a.shape[:-1]), a.shape[-1]).dot(b).reshape(a.shape[:-1] + b.shape[1:])


def power(array: Array, exponent: float) -> Array:
    """`array ** exponent`. Multiplying is many times faster than `pow` for small whole exponents."""
    if exponent in (2, 3, 4):
        square = array * array
        return square if exponent == 2 else square * (array if exponent == 3 else square)
    if exponent in (0.5, -0.5):
        return np.sqrt(array) if exponent > 0 else np.reciprocal(np.sqrt(array))
    return array**exponent


def stretched(array: Array, shape: Shape) -> Array:
    """A view of `array` broadcast to `shape`."""
    return writeable_like(np.broadcast_to(array, shape), array)


def writeable_like(view: Array, source: Array) -> Array:
    """`view`, without the read-only flag that NumPy puts on broadcasts and diagonals."""
    if type(view) is np.ndarray and source.flags.writeable:
        view.flags.writeable = True
    return view


def full(like: Array, shape: Shape, value: Any, dtype: np.dtype | None = None) -> Array:
    """A new array of `shape`, with the device and dtype of `like`, filled with a number or a smaller array."""
    result = devices.library_of(like).empty(shape, like.dtype if dtype is None else dtype)
    result[...] = value
    return result


def one_like(array: Array) -> Array:
    """A 1 shaped like the one-element `array`. Where it can be, it is a NumPy scalar, which is quicker to use."""
    return _ONES[array.dtype] if type(array) is np.ndarray and not array.ndim else full(array, array.shape, 1)


def contiguous(array: Array) -> Array:
    """`array` in row-major order, copied only if need be."""
    return array if array.flags.c_contiguous else array.copy(order="C")


def zero_unless(array: Array, keep: Array) -> Array:
    """`array` where `keep` holds and exactly 0 elsewhere.

    `array * keep` would turn inf into nan, and `np.where` is several times slower. Multiplying the bits is neither.
    """
    if type(keep) is bool:
        return full(array, array.shape, array if keep else 0)
    if type(array) is np.ndarray and array.dtype.kind == "f":
        return (array.view(_SAME_SIZE_INT[array.itemsize]) * keep).view(array.dtype)
    return np.where(keep, array, array.dtype.type(0))


def add_at(array: Array, index: tuple[Any, ...], values: Array) -> None:
    """`array[index] += values`, except that an element named several times receives every one of its values."""
    if any(hasattr(part, "dtype") and part.dtype.kind != "b" for part in index):
        devices.library_of(array).add.at(array, index, values)
    else:
        array[index] += values


def check_range(
    name: str, indices: Array, size: int, error: type[Exception] = IndexError, negative: bool = False
) -> None:
    """Refuse indices outside a dimension. CuPy would wrap them round, and so would NumPy negative ones."""
    if indices.dtype.kind != "i":
        raise RuntimeError(f"{name} needs integer indices, not {indices.dtype}: convert them with .long()")
    if indices.size:
        lowest, highest = int(indices.min()), int(indices.max())
        if highest >= size or lowest < (-size if negative else 0):
            raise error(f"{name}: index {highest if highest >= size else lowest} is out of bounds for size {size}")


def all_between(array: Array, low: float, high: float) -> bool:
    """Whether every element lies in [low, high]. nan does not."""
    return array.size == 0 or bool(array.min() >= low and array.max() <= high)
