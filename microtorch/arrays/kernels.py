"""Array routines for which NumPy's obvious call is slow, or differs from PyTorch or CuPy."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from microtorch.arrays import Array, Shape, devices, dtypes, memory

_WIDE_ROW = 512  # adding one such row in a Python loop beats indexing each of its elements
_FEW, _STRIP, _LARGEST_CACHED = 256, 2**13, 2**14  # elements
_ONES = {np.dtype(kind): kind(1) for kind in (np.float16, np.float32, np.float64)}
must_be_deterministic = False
_SAME_SIZE_INT: dict[int, np.dtype] = {2: np.dtype("int16"), 4: np.dtype("int32"), 8: np.dtype("int64")}


def largest(array: Array, axes: Shape) -> Array:
    """The maximum over `axes`, which stay as dimensions of size 1."""
    width = array.shape[-1] if type(array) is ndarray and axes == (array.ndim - 1,) else 0
    if not 0 < width <= 2048 or array.size <= 16 * width:
        return array.max(axis=axes, keepdims=True)
    # NumPy's `max` is slow to start each row. `argmax` is less so; and transposed, one loop runs across all the rows.
    rows = array.reshape(-1, width)
    if width >= 64 or len(rows) <= 128:
        found = rows.take(rows.argmax(1) + np.arange(0, rows.size, width))
    else:
        found = np.maximum.reduce(transposed(rows))
    return found.reshape(*array.shape[:-1], 1)


def transposed(array: Array) -> Array:
    """A copy with the last two axes swapped. It is made in strips that fit the CPU's nearest cache."""
    height, width = array.shape[-2:]
    if type(array) is not ndarray or array.size <= _STRIP:
        return array.swapaxes(-1, -2).copy()
    result, strip = np.empty((*array.shape[:-2], width, height), array.dtype), max(_STRIP // width, 16)
    for start in range(0, height, strip):
        result[..., start : start + strip] = array[..., start : start + strip, :].swapaxes(-1, -2)
    return result


def copy_into(target: Array, source: Array) -> None:
    """`target[...] = source`, for one shape and dtype. NumPy is slow to start a row, so a short one is one element."""
    size, width = source.itemsize, source.shape[-1]
    if type(source) is ndarray and 1 < width <= 64 and source.strides[-1] == target.strides[-1] == size:
        target, source = target.view(row := _row_of(width * size)), source.view(row)
    target[...] = source


def copied(array: Array) -> Array:
    """A row-major copy, by `copy_into`."""
    copy_into(result := devices.library_of(array).empty(array.shape, array.dtype), array)
    return result


def reshaped(array: Array, shape: Shape) -> Array:
    """`array.reshape(shape)`, with any copy made by `copy_into`."""
    if type(array) is not ndarray or array.flags.c_contiguous:
        return array.reshape(shape)
    try:
        return array.reshape(shape, copy=False)
    except ValueError:
        return copied(array).reshape(shape)


_row_of = functools.cache(lambda size: np.dtype(f"V{size}"))


def _against_number(ufunc: np.ufunc) -> Callable[[Array, float], Array]:
    """`ufunc(array, number)`, for a ufunc that NumPy vectorises only between two arrays."""

    def apply(array: Array, number: float) -> Array:
        if type(array) is not ndarray or type(number) not in (int, float) or not array.flags.c_contiguous:
            return ufunc(array, number)
        if array.size <= _LARGEST_CACHED:
            return ufunc(array, _filled(array.shape, number, array.dtype))
        result, row = np.empty_like(array), _filled((_LARGEST_CACHED,), number, array.dtype)
        source, target, rest = array.reshape(-1), result.reshape(-1), array.size % len(row)
        ufunc(source[:rest], row[:rest], out=target[:rest])
        ufunc(source[rest:].reshape(-1, len(row)), row, out=target[rest:].reshape(-1, len(row)))
        return result

    return apply


maximum, minimum = _against_number(np.maximum), _against_number(np.minimum)
_filled = functools.lru_cache(maxsize=64)(np.full)


def number_for(array: Array, number: float) -> Array:
    """`number`, to combine with the floating-point `array`. A Python number would double a small op's time."""
    return _filled((), number, array.dtype) if type(array) is ndarray else number


def log_sigmoid(array: Array) -> Array:
    """`min(x, 0) - log(1 + exp(-|x|))`, which cannot overflow."""
    return minimum(array, 0) - np.log1p(np.exp(-np.abs(array)))


def multiply(a: Array, b: Array) -> Array:
    """`a * b`, in PyTorch's dtype."""
    if type(a) is type(b) is ndarray and a.dtype is b.dtype and a.itemsize != 2:
        return a * b
    array, number = (b, a) if type(a) is float else (a, b)
    if type(number) is float and type(array) is ndarray and array.dtype in dtypes.PLAIN_FLOATS:
        return array * np.array(number, array.dtype)
    left, right = dtypes.promote(a, b)
    product = left * right
    return product if product.itemsize != 2 else _with_exact_factor(operator.mul, a, b, product)


def divide(a: Array, b: Array) -> Array:
    """`a / b`, in PyTorch's dtype."""
    left, right = dtypes.promote_floating(a, b)
    quotient = left / right
    return quotient if quotient.itemsize != 2 else _with_exact_factor(operator.truediv, a, b, quotient)


def _with_exact_factor(operation: Callable[[Array, Array], Array], a: Array, b: Array, result: Array) -> Array:
    """`result`, worked out again in float32 if a factor such as 100000 or 1e-8 was rounded to float16 for it."""
    has_factor = any(np.ndim(value) == 0 and dtypes.of(value) != np.float16 for value in (a, b))
    if result.dtype != np.float16 or not has_factor:
        return result
    wide = np.dtype(np.float32)
    return operation(dtypes.cast(a, wide), dtypes.cast(b, wide)).astype(np.float16)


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
    return dtypes.long(np.argpartition(array, rank, axis)) if devices.on_host(array) else np.argsort(array, axis)


def stretched(array: Array, shape: Shape) -> Array:
    """A view of `array` broadcast to `shape`."""
    return writeable_like(np.broadcast_to(array, shape), array)


def writeable_like(view: Array, source: Array) -> Array:
    """`view`, without the read-only flag that NumPy puts on broadcasts and diagonals."""
    if type(view) is ndarray and source.flags.writeable:
        view.flags.writeable = True
    return view


def full(like: Array, shape: Shape, value: Any, dtype: np.dtype | None = None) -> Array:
    """A new array of `shape`, with the device and dtype of `like`, filled with a number or a smaller array."""
    library = np if type(like) is ndarray else devices.library_of(like)
    result = library.empty(shape, like.dtype if dtype is None else dtype)
    result[...] = value
    return result


def one_like(array: Array) -> Array:
    """A 1 shaped like the one-element `array`. Where it can be, it is a NumPy scalar, which is quicker to use."""
    return _ONES[array.dtype] if type(array) is ndarray and not array.ndim else full(array, array.shape, 1)


def contiguous(array: Array) -> Array:
    """`array` in row-major order, copied only if need be."""
    return array if array.flags.c_contiguous else array.copy(order="C")


def zero_unless(array: Array, keep: Array) -> Array:
    """`array` where `keep` holds and exactly 0 elsewhere.

    `array * keep` would turn inf into nan, and `np.where` is slow for more than a few. Multiplying the bits is neither.
    """
    if type(keep) is bool:
        return full(array, array.shape, array if keep else 0)
    if type(array) is ndarray and array.size > _FEW and array.dtype.kind == "f":
        bits = array.view(_SAME_SIZE_INT[array.itemsize])
        if keep.shape != array.shape or not (array.flags.c_contiguous and keep.flags.c_contiguous):
            return (bits * keep).view(array.dtype)
        kept = keep.astype(bits.dtype)
        kept *= bits
        return kept.view(array.dtype)
    return np.where(keep, array, _filled((), 0, array.dtype) if type(array) is ndarray else array.dtype.type(0))


def flat_positions(index: tuple[Array, ...], shape: Shape) -> Array:
    """One index into the merged leading dimensions of `shape`, from a valid index into each of them."""
    places = index[0]
    for part, size in zip(index[1:], shape[1:]):
        places = places * size + (part % size if part.size and part.min() < 0 else part)
    return places


def add_at(array: Array, index: tuple[Any, ...], values: Array) -> None:
    """`array[index] += values`, except that an element named several times receives every one of its values."""
    arrays = [part for part in index if hasattr(part, "dtype") and part.dtype.kind != "b"]
    if must_be_deterministic and arrays and array.dtype.kind == "f" and not devices.on_host(array):
        host = devices.to_host(array)  # a GPU adds in whichever order its threads arrive
        on_host = tuple(devices.to_host(part) if hasattr(part, "dtype") else part for part in index)
        add_at(host, on_host, devices.to_host(values))
        array[...] = devices.move(host, devices.cupy())
    elif type(index) is memory.Strided:
        part = index.of(array)
        part += values
    elif not arrays:
        array[index] += values
    elif array.dtype == np.float16:  # whose total would stop growing at 2048 times a term
        add_at(wide := array.astype(np.float32), index, values.astype(np.float32))
        array[...] = wide
    elif type(array) is ndarray and len(arrays) == len(index) and array.flags.c_contiguous and array.size:
        places, width = flat_positions(index, array.shape), math.prod(array.shape[len(index) :])
        if width >= _WIDE_ROW:
            rows = array.reshape(-1, width)
            for place, row in zip(places.ravel().tolist(), values.reshape(-1, width)):
                rows[place] += row
            return
        # `add.at` is some ten times quicker with one vector of positions than with anything else.
        places, values, run = places.reshape(-1, 1), values.reshape(-1, width), 2**17 // width
        for start in range(0, len(places), run):
            some = places[start : start + run]
            some = some.astype(np.int64, copy=False) * width + np.arange(width) if width > 1 else some
            np.add.at(array.reshape(-1), some.reshape(-1), values[start : start + run].reshape(-1))
    elif array.itemsize < 4 and not devices.on_host(array):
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
    unsigned = indices.view(np.uint64)
    if type(indices) is ndarray and 0 < indices.size <= _FEW:  # `max` is slow to start
        return unsigned.item(unsigned.argmax()) < size
    return indices.size == 0 or bool(unsigned.max() < size)
