"""Running a chain of array calls on one piece of a large array at a time, so that its temporaries stay in the cache."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from microtorch.arrays import Array, Shape, shapes, threads

PIECE = 2**18  # elements, at most. With far fewer, threads spend their time taking turns at the interpreter.
_LONG = 2**21


def are_worth_it(array: Array, is_costly: bool = False) -> bool:
    """Whether `array` is a NumPy array in row-major order, and large: very, if BLAS's threads may be spinning."""
    least = PIECE if is_costly or threads.cores.run_products else _LONG
    return type(array) is ndarray and array.size >= least and array.flags.c_contiguous


def _count(size: int) -> int:
    return -(-size // (2 * PIECE)) * 2


def apply(function: Callable[..., Any], whole: Shape, *args: Any, is_costly: bool = False) -> Any:
    """`function(*args)`, which mixes elements only along the dimensions `whole` of its first argument.

    The other arrays broadcast against that one. So do its result, or the arrays or Nones in a tuple of results.
    A function that `is_costly`, with many temporaries, is cut up sooner and smaller.
    """
    first = args[0]
    if not are_worth_it(first, is_costly) or len(whole) == first.ndim:
        return function(*args)
    count = _count(first.size * (4 if is_costly else 1))
    axis = max((dim for dim in range(first.ndim) if dim not in whole), key=lambda dim: min(first.shape[dim], count))
    back, length, results = axis - first.ndim, first.shape[axis], dict[Any, Any]()

    def part(array: Any, span: slice) -> Any:
        is_cut = type(array) is ndarray and array.ndim >= -back and array.shape[back] == length
        return np.ascontiguousarray(array[shapes.along(array.ndim + back, span)]) if is_cut else array

    def compute(span: slice) -> int | None:
        found = function(*[part(arg, span) for arg in args])
        for position, one in enumerate(found if type(found) is tuple else [found]):
            if one is not None:
                if position not in results:
                    shape = (*one.shape[:back], length, *one.shape[one.ndim + back + 1 :])
                    results.setdefault(position, np.empty(shape, one.dtype))
                results[position][shapes.along(one.ndim + back, span)] = one
        return len(found) if type(found) is tuple else None

    how_many = threads.each(compute, threads.spans(length, count))[0]
    return results[0] if how_many is None else tuple(map(results.get, range(how_many)))


def change(function: Callable[..., Any], *arrays: Array) -> None:
    """`function(*arrays)`, which changes some of them in place, element by element. All have one shape."""
    if not all(map(are_worth_it, arrays)):
        function(*arrays)
        return
    vectors, size = [array.reshape(-1) for array in arrays], arrays[0].size
    threads.each(lambda span: function(*[one[span] for one in vectors]), threads.spans(size, _count(size)))
