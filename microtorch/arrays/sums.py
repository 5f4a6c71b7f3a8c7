"""Sums, means and variances that stay accurate at any length, along any dimension and in any layout.

Adding n numbers one after another rounds n times, against a total that keeps growing: in float32, a million of them
can be a few percent out. So a long sum is folded. Short runs are added up first, and then the sums of those runs.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable

import numpy as np
from numpy import ndarray

from microtorch.arrays import Array, Shape, devices, kernels, products, shapes
from microtorch.arrays.dtypes import PLAIN_FLOATS

Summation = Callable[[Array], Array]
_RUN = 32  # the terms that one fold adds up
_LONGEST_UNFOLDED = 128
_LANES = 8  # neighbours in memory are added in at least this many separate sums, so such a sum may be longer
_SHORTEST_DOT, _LONGEST_DOT = 96, 4 * _LANES * _LONGEST_UNFOLDED
_USES_TF32 = os.environ.get("CUPY_TF32", "0") != "0"  # whose products would keep only three digits of each term


def total(array: Array, axes: Shape, keepdims: bool = False) -> Array:
    """The sum over sorted `axes`."""
    return _summation(array.shape, array.dtype, axes, keepdims, type(array) is ndarray)(array)


def sum_to(array: Array, shape: Shape) -> Array:
    """Undo broadcasting: sum `array` over the dimensions that `shape` lacks, or has as 1."""
    return _summation_to(array.shape, array.dtype, shape, type(array) is ndarray)(array)


def average(array: Array, axes: Shape, keepdims: bool = False) -> Array:
    """The mean over sorted `axes`."""
    return total(array, axes, keepdims) / shapes.count(array.shape, axes)


def centred(array: Array, axes: Shape) -> Array:
    """`array` less its mean over sorted `axes`. Equal elements give exactly 0."""
    add_up = _summation(array.shape, array.dtype, axes, True, type(array) is ndarray)
    count = shapes.count(array.shape, axes)
    deviations = array - add_up(array) / count
    deviations -= add_up(deviations) / count  # what the rounding of a large mean left behind
    return deviations


def squared_deviations(array: Array, axes: Shape, keepdims: bool) -> Array:
    """The sum of the squares of `centred`. It is in float64, where the square of any float32 fits."""
    deviations = centred(array, axes).astype(np.float64, copy=False)
    deviations *= deviations
    return total(deviations, axes, keepdims)


def sum_of_squares(array: Array) -> Array:
    """The sum of the squares of all elements."""
    vector = array.ravel()
    return vector.dot(vector) if vector.size <= _LONGEST_DOT else total(vector * vector, (0,))


def dot(a: Array, b: Array, axes: Shape) -> Array:
    """The sum of `a * b` over sorted `axes`, which stay as dimensions of size 1. Large products are never stored."""
    inner = _innermost(a, axes, _LONGEST_DOT) if a.size >= _LONGEST_DOT and a.dtype in PLAIN_FLOATS else ()
    if (length := shapes.count(a.shape, inner)) < _SHORTEST_DOT or a.shape != b.shape or not b.flags.c_contiguous:
        return total(a * b, axes, True)
    sums = np.vecdot(a.reshape(-1, length), b.reshape(-1, length)).reshape(shapes.kept(a.shape, inner))
    return sums if inner == axes else total(sums, axes[: -len(inner)], True)


def _innermost(array: Array, axes: Shape, longest: float) -> Shape:
    """The last of `axes`, if they make runs of neighbours that suit one vectorised sum each."""
    first = array.ndim
    while first - 1 in axes and math.prod(array.shape[first - 1 :]) <= longest:
        first -= 1
    is_worth_it = array.flags.c_contiguous and math.prod(array.shape[first:]) >= 2 * _LANES
    return tuple(range(first, array.ndim)) if is_worth_it else ()


@functools.lru_cache(maxsize=1024)
def _summation(shape: Shape, dtype: np.dtype, axes: Shape, keepdims: bool, is_numpy: bool) -> Summation:
    result = shapes.kept(shape, axes) if keepdims else tuple(size for dim, size in enumerate(shape) if dim not in axes)
    return _quickest(shape, dtype, axes, result) if is_numpy else functools.partial(_in_any_layout, axes, result)


@functools.lru_cache(maxsize=1024)
def _summation_to(shape: Shape, dtype: np.dtype, target: Shape, is_numpy: bool) -> Summation:
    if not shapes.stretches_to(target, shape):
        raise RuntimeError(f"a gradient of shape {list(shape)} does not fit an input of shape {list(target)}")
    added = len(shape) - len(target)
    axes = tuple(dim for dim, size in enumerate(shape) if dim < added or target[dim - added] != size)
    return _quickest(shape, dtype, axes, target) if is_numpy else functools.partial(_in_any_layout, axes, target)


def _quickest(shape: Shape, dtype: np.dtype, axes: Shape, result: Shape) -> Summation:
    """How to sum NumPy arrays of one shape. Multiplying by ones, BLAS is several times faster than NumPy's own sum."""
    in_any_layout = functools.partial(_in_any_layout, axes, result)
    if dtype not in PLAIN_FLOATS or not axes or 0 in shape:
        return in_any_layout
    adjacent = next((at for at, dim in enumerate(axes) if dim != axes[0] + at), len(axes))
    start, end = axes[0], axes[0] + adjacent
    before, length, after = math.prod(shape[:start]), math.prod(shape[start:end]), math.prod(shape[end:])

    def in_two_steps(first: Shape, remaining: Shape, remaining_axes: Shape) -> Summation:
        """Take the array as `first` and sum over its middle dimension; then sum what remains."""
        fold, finish = _quickest(first, dtype, (1,), remaining), _quickest(remaining, dtype, remaining_axes, result)

        def add_up(array: Array) -> Array:
            return finish(fold(array.reshape(first))) if array.flags.c_contiguous else in_any_layout(array)

        return add_up

    if adjacent < len(axes):  # as batch norm sums over all but the channels
        later = tuple(dim - adjacent for dim in axes[adjacent:])
        return in_two_steps((before, length, after), shape[:start] + shape[end:], later)
    longest = _LONGEST_DOT if before == after == 1 else _LONGEST_UNFOLDED * (_LANES if after == 1 else 2)
    if length > longest:  # BLAS adds several rows at a time, too
        run = next((run for run in range(_LONGEST_UNFOLDED, 3, -1) if length % run == 0), None)
        if run is None:
            return in_any_layout
        runs = length // run
        first = (before * runs, run, 1) if after == 1 else (before, run, runs * after)
        return in_two_steps(first, (before, runs, after), (1,))
    if before != 1 and after != 1 and length * after < _LONGEST_UNFOLDED:  # not worth a call of BLAS each
        return in_any_layout

    ones, is_short = np.ones(length, dtype), length <= _LONGEST_UNFOLDED
    outer, inner = (before,) if before != 1 else (), (after,) if after != 1 or (result and before == 1) else ()
    matrix = (*outer, length, *inner)
    is_large = math.prod(shape) >= products.FEW
    dot, matmul = (products.dot, products.matmul) if is_large else (np.ndarray.dot, np.matmul)
    reshapes_input, reshapes_result = shape != matrix, result != outer + inner

    if not (is_large or outer or reshapes_input) and result in (inner, (1, *inner)):  # as for a bias
        times = ones.reshape(*result[: len(result) - len(inner)], length).dot
        return times if is_short else lambda array: times(array) if array.flags.c_contiguous else in_any_layout(array)

    def by_blas(array: Array) -> Array:
        if not (is_short or array.flags.c_contiguous):
            return in_any_layout(array)
        array = array.reshape(matrix) if reshapes_input else array
        sums = dot(ones, array) if not outer else matmul(ones, array) if inner else dot(array, ones)
        return sums.reshape(result) if reshapes_result else sums

    return by_blas


def _in_any_layout(axes: Shape, result: Shape, array: Array) -> Array:
    dtype = array.dtype
    accumulator = np.promote_types(dtype, np.float32) if dtype.kind == "f" else np.dtype(np.int64)
    if dtype.kind == "f" and array.size > _LONGEST_UNFOLDED:
        array = _shortened(array, axes, accumulator)
    sums = np.add.reduce(array, axes, accumulator) if type(array) is np.ndarray else _sum(array, axes, accumulator)
    sums = kernels.contiguous(sums.astype(dtype) if dtype == np.float16 else sums)
    return sums if sums.shape == result else sums.reshape(result)


def _sum(array: Array, axes: Shape, accumulator: np.dtype) -> Array:
    """A short sum. CuPy's quick reductions are for the last axes, so over the first ones it is a product with ones."""
    count, rest = math.prod(array.shape[: len(axes)]), array.shape[len(axes) :]
    is_leading = axes == tuple(range(len(axes))) and count > 1 and math.prod(rest) > 1 and array.dtype in PLAIN_FLOATS
    if not is_leading or _USES_TF32 or devices.on_host(array) or not array.flags.c_contiguous:
        return array.sum(axes, accumulator)
    return (kernels.full(array, (count,), 1) @ array.reshape(count, -1)).reshape(rest)


def _shortened(array: Array, axes: Shape, accumulator: np.dtype) -> Array:
    """An array with the same sum over `axes`, and few enough terms to add them one after another."""
    if inner := _innermost(array, axes, _LONGEST_DOT if array.itemsize == 2 else math.inf):  # summed pairwise
        array = array.sum(inner, accumulator, keepdims=True)
    while (terms := shapes.count(array.shape, axes)) > _LONGEST_UNFOLDED:
        long_axes = [axis for axis in axes if array.shape[axis] > 1]
        axis = max(long_axes, key=lambda axis: array.strides[axis])  # the outermost leaves NumPy the longest loops
        if terms <= _LANES * _LONGEST_UNFOLDED and array.strides[axis] * array.shape[axis] == terms * array.itemsize:
            break  # they are neighbours
        array = _folded(array, axis, accumulator)
    return array


def _folded(array: Array, axis: int, accumulator: np.dtype) -> Array:
    """The sums of runs of up to `_RUN` terms along `axis`."""
    length = array.shape[axis]
    runs = -(-length // _RUN)
    run, left_over = divmod(length, runs)
    even = array[shapes.along(axis, slice(run * runs))]
    sums = _sum(even.reshape(*array.shape[:axis], run, runs, *array.shape[axis + 1 :]), (axis,), accumulator)
    if left_over:
        sums[shapes.along(axis, slice(left_over))] += array[shapes.along(axis, slice(run * runs, None))]
    return sums
