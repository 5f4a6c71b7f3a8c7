"""Array routines for which NumPy's obvious call is slow, or differs from PyTorch or CuPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from microtorch.arrays import Array, Shape, devices, dtypes, shapes

_BLAS_FLOATS = (np.dtype("float32"), np.dtype("float64"))
_LONGEST_BLAS_SUM = 4096  # beyond this, pairwise summation is worth its time in accuracy
_WIDE_ROW = 512  # adding one such row in a Python loop beats indexing each of its elements
_LARGEST_CACHED = 2**14
_ONES = {np.dtype(kind): kind(1) for kind in (np.float16, np.float32, np.float64)}
_SAME_SIZE_INT: dict[int, np.dtype] = {2: np.dtype("int16"), 4: np.dtype("int32"), 8: np.dtype("int64")}


def total(array: Array, axes: Shape, keepdims: bool = False) -> Array:
    """The sum over sorted `axes`."""
    return _summation(array.shape, array.dtype, axes, keepdims)(array)


def sum_to(array: Array, shape: Shape) -> Array:
    """Undo broadcasting: sum `array` over the dimensions that `shape` lacks, or has as 1."""
    return _summation_to(array.shape, array.dtype, shape)(array)


@functools.lru_cache(maxsize=1024)
def _summation_to(shape: Shape, dtype: np.dtype, target: Shape) -> Callable[[Array], Array]:
    if not shapes.stretches_to(target, shape):
        raise RuntimeError(f"a gradient of shape {list(shape)} does not fit an input of shape {list(target)}")
    added = len(shape) - len(target)
    axes = tuple(dim for dim, size in enumerate(shape) if dim < added or target[dim - added] != size)
    return _summation_into(shape, dtype, axes, target)


@functools.lru_cache(maxsize=1024)
def _summation(shape: Shape, dtype: np.dtype, axes: Shape, keepdims: bool) -> Callable[[Array], Array]:
    rest = tuple(size for dim, size in enumerate(shape) if dim not in axes)
    return _summation_into(shape, dtype, axes, shapes.kept(shape, axes) if keepdims else rest)


def _summation_into(shape: Shape, dtype: np.dtype, axes: Shape, result: Shape) -> Callable[[Array], Array]:
    """The quickest way to sum arrays of one shape. BLAS adds up rows or columns several times faster than NumPy."""
    accumulator = np.dtype(np.int64) if dtype.kind != "f" else np.promote_types(dtype, np.float32)
    length = shapes.count(shape, axes)

    def plainly(array: Array) -> Array:
        sums = np.add.reduce(array, axes, accumulator) if type(array) is np.ndarray else array.sum(axes, accumulator)
        sums = contiguous(sums.astype(dtype) if dtype == np.float16 else sums)
        return sums if sums.shape == result else sums.reshape(result)

    if dtype in _BLAS_FLOATS and len(axes) > 1 and axes[:2] == (0, 2):  # all but the channels, as batch norm sums
        first = _summation(shape, dtype, (0,), False)
        then = _summation_into(shape[1:], dtype, tuple(dim - 1 for dim in axes[1:]), result)
        return lambda array: then(first(array))
    if dtype not in _BLAS_FLOATS or not axes or not 0 < length <= _LONGEST_BLAS_SUM or axes[-1] - axes[0] >= len(axes):
        return plainly
    before, after = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
    if before != 1 and after != 1:
        return plainly
    ones, leading = np.ones(length, dtype), before == 1
    matrix = (length,) if not result else (length, after) if leading else (before, length)
    reshapes_input, reshapes_result = shape != matrix, len(result) > 1

    def as_product(array: Array) -> Array:
        if type(array) is not np.ndarray:
            return plainly(array)
        array = array.reshape(matrix) if reshapes_input else array
        sums = ones.dot(array) if leading else array.dot(ones)
        return sums.reshape(result) if reshapes_result else sums

    return as_product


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
    if type(array) is np.ndarray and axes == (array.ndim - 1,) and 0 < array.shape[-1] <= 64 <= array.size // 4:
        # NumPy restarts its loop for each short row. Transposed, the loop runs across all of them.
        rows = array.reshape(-1, array.shape[-1])
        columns = transpose_into(np.empty(rows.shape[::-1], rows.dtype), rows)
        return np.maximum.reduce(columns).reshape(*array.shape[:-1], 1)
    return array.max(axis=axes, keepdims=True)


def transpose_into(out: Array, matrix: Array) -> Array:
    """`out[...] = matrix.T`. A tall matrix is copied in strips that fit the CPU's nearest cache."""
    strip = max(32, 2**13 // max(matrix.shape[1], 1)) if type(matrix) is np.ndarray else len(matrix) or 1
    for start in range(0, len(matrix), strip):
        out[:, start : start + strip] = matrix[start : start + strip].T
    return out


def matmul(a: Array, b: Array) -> Array:
    """`a @ b`. `dot` is quicker to call, and one large product is quicker than a stack of small ones."""
    if b.ndim > 2:  # BLAS is quickest on a stack of small matrices when their rows lie together
        return contiguous(a @ (b if b.strides[-1] == b.itemsize or b.shape[-2] * b.shape[-1] > 2**14 else b.copy()))
    if a.ndim <= 2:
        return a.dot(b)
    return a.reshape(math.prod(a.shape[:-1]), a.shape[-1]).dot(b).reshape(a.shape[:-1] + b.shape[1:])


def _against_number(ufunc: np.ufunc) -> Callable[[Array, float], Array]:
    """`ufunc(array, number)`, for a ufunc that NumPy vectorises only between two arrays."""

    def apply(array: Array, number: float) -> Array:
        if type(array) is not np.ndarray or type(number) not in (int, float) or not array.flags.c_contiguous:
            return ufunc(array, number)
        if array.size <= _LARGEST_CACHED:
            return ufunc(array, _filled(array.shape, number, array.dtype))
        result = np.full(array.shape, number, array.dtype)
        return ufunc(array, result, out=result)

    return apply


maximum, minimum = _against_number(np.maximum), _against_number(np.minimum)
_filled = functools.lru_cache(maxsize=64)(np.full)


def power(array: Array, exponent: float) -> Array:
    """`array ** exponent`. Multiplying is many times faster than `pow` for small whole exponents."""
    if exponent == 1:
        return array.copy(order="K")
    if exponent in (2, 3, 4):
        square = array * array
        return square if exponent == 2 else square * (array if exponent == 3 else square)
    if exponent in (0.5, -0.5):
        return np.sqrt(array) if exponent > 0 else np.reciprocal(np.sqrt(array))
    return array**exponent


def floor_divide(a: Array, b: Array) -> Array:
    """`a // b`. CuPy floors the rounded quotient, which makes 1 // 0.1 come to 10 instead of 9."""
    if not _floats_on_gpu(a, b):
        return a // b
    rest = np.fmod(a, b)
    whole = np.rint((a - rest) / b) - _opposed(rest, b)
    return np.where(np.isnan(rest) & (b == 0), a / b, whole)


def remainder(a: Array, b: Array) -> Array:
    """`a % b`. CuPy derives it from its inexact `a // b`, whereas `fmod` is exact."""
    if not _floats_on_gpu(a, b):
        return a % b
    rest = np.fmod(a, b)
    return np.where(_opposed(rest, b), rest + b, rest)


def _floats_on_gpu(a: Array, b: Array) -> bool:
    for value in (a, b):
        if type(value) not in dtypes.NUMBERS and not devices.on_host(value):
            return value.dtype.kind == "f"
    return False


def _opposed(rest: Array, divisor: Array) -> Array:
    """Where `fmod`, which divides towards zero, stopped one step short of dividing downwards."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def partition_order(array: Array, rank: int, axis: int) -> Array:
    """`np.argpartition`, with nan as the largest. CuPy partitions with a plain `<`, which cannot place nan."""
    return np.argpartition(array, rank, axis) if devices.on_host(array) else np.argsort(array, axis)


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


def flat_positions(index: tuple[Array, ...], shape: Shape) -> Array:
    """One index into the merged leading dimensions of `shape`, from a valid index into each of them."""
    places = index[0]
    for part, size in zip(index[1:], shape[1:]):
        places = places * size + (part % size if part.size and part.min() < 0 else part)
    return places


def add_at(array: Array, index: tuple[Any, ...], values: Array) -> None:
    """`array[index] += values`, except that an element named several times receives every one of its values."""
    arrays = [part for part in index if hasattr(part, "dtype") and part.dtype.kind != "b"]
    if not arrays:
        array[index] += values
    elif type(array) is np.ndarray and len(arrays) == len(index) and array.flags.c_contiguous and array.size:
        places, width = flat_positions(index, array.shape), math.prod(array.shape[len(index) :])
        if width >= _WIDE_ROW:
            rows = array.reshape(-1, width)
            for place, row in zip(places.ravel().tolist(), values.reshape(-1, width)):
                rows[place] += row
            return
        # `add.at` is some ten times quicker with one vector of positions than with anything else.
        if width > 1:
            places = places.reshape(-1, 1).astype(np.int64, copy=False) * width + np.arange(width)
        np.add.at(array.reshape(-1), places.reshape(-1), values.reshape(-1))
    elif array.itemsize < 4 and array.dtype.kind != "f" and not devices.on_host(array):
        wide = array.astype(np.int32)  # a GPU has no atomic addition for narrower integers
        devices.cupy().add.at(wide, index, values)
        array[...] = wide.astype(array.dtype)
    else:
        devices.library_of(array).add.at(array, index, values)


def check_range(
    name: str, indices: Array, size: int, error: type[Exception] = IndexError, negative: bool = False
) -> None:
    """Refuse indices outside a dimension. CuPy would wrap them round, and so would NumPy negative ones."""
    if indices.dtype.kind != "i":
        raise RuntimeError(f"{name} needs integer indices, not {indices.dtype}: convert them with .long()")
    if not negative and indices.itemsize == 8:
        fits = all_below(indices, size)
    else:
        fits = indices.size == 0 or bool((indices.min() >= (-size if negative else 0)) & (indices.max() < size))
    if not fits:
        worst = indices.max() if indices.max() >= size else indices.min()
        raise error(f"{name}: index {int(worst)} is out of bounds for size {size}")


def all_between(array: Array, low: float, high: float) -> bool:
    """Whether every element lies in [low, high]. nan does not."""
    return array.size == 0 or bool((array.min() >= low) & (array.max() <= high))


def all_below(indices: Array, size: int) -> bool:
    """Whether every int64 index lies in [0, size). Read as unsigned, a negative one is huge, so one pass does."""
    return indices.size == 0 or bool(indices.view(np.uint64).max() < size)
