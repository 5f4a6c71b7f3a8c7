"""Sparse gradients. That of `x[t]` is zero outside one row, so building it would make a loop over the rows quadratic.

The backward pass only adds gradients. These add up lazily, until the sum is needed as an array.
"""

from __future__ import annotations

from typing import Any, Self

from numpy import concatenate, intp, ndarray

from microtorch.arrays import Array, Shape, devices, kernels, memory, products
from microtorch.arrays.array_mode import as_array
from microtorch.extensions.declaring import op

Index = tuple[Any, ...]
_BASIC = {int, slice, type(None), type(...)}


class SparseGradient:
    """A gradient of `shape` that has `values` at `index`, and zeros elsewhere."""

    __slots__ = ("values", "index", "shape", "dtype")
    __array_ufunc__ = None  # makes `array + self` come here

    def __init__(self, values: Array, index: Index, shape: Shape) -> None:
        self.values, self.index, self.shape, self.dtype = values, index, shape, values.dtype

    def dense(self) -> Array:
        return place(self.values, self.index, self.shape)

    def __add__(self, other: Any) -> Accumulator:
        return Accumulator(self.dense()) + other

    def __radd__(self, other: Array) -> Accumulator:
        return Accumulator(other.copy()) + self


class Accumulator:
    """A gradient in an array that nothing else holds, so that it may change in place."""

    __slots__ = ("array", "shape", "dtype")
    __array_ufunc__ = None

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype = as_array(array), array.shape, array.dtype

    def dense(self) -> Array:
        return self.array

    def __add__(self, other: Any) -> Self:
        if type(other) is SparseGradient:
            kernels.add_at(self.array, other.index, other.values)
        else:
            self.array += dense(other)
        return self

    __radd__ = __add__


class OuterProducts:
    """The sum of `a.T @ b` over pairs of a few rows each. A weight that is used letter by letter needs one product."""

    __slots__ = ("pairs", "shape", "dtype")
    __array_ufunc__ = None

    def __init__(self, a: ndarray, b: ndarray) -> None:
        self.pairs, self.shape, self.dtype = [(a, b)], (a.shape[1], b.shape[1]), a.dtype

    def dense(self) -> Array:
        a, b = self.pairs[0] if len(self.pairs) == 1 else map(concatenate, zip(*self.pairs))
        return products.dot(a.T, b)

    def __add__(self, other: Any) -> Any:
        if type(other) is not OuterProducts:
            return Accumulator(self.dense()) + other
        self.pairs += other.pairs
        return self

    def __radd__(self, other: Array) -> Accumulator:
        return Accumulator(self.dense()) + other


LAZY = frozenset([SparseGradient, Accumulator, OuterProducts])
TAKERS: set[Any] = set()  # the ops whose VJP makes use of such a gradient, and so is given it as it is


def dense(grad: Any) -> Array:
    """Any gradient as an array."""
    return grad.dense() if type(grad) in LAZY else grad


def _is_positions(part: Any) -> bool:
    return type(part) is ndarray and part.dtype == intp


@op("IndexBackward0", input=lambda grad, index, input_shape: SparseGradient(grad, index, input_shape), index=None)
def take(input: Array, index: Index) -> Array:
    """A copy of `input[index]`."""
    if type(index) is memory.Strided:
        return index.of(kernels.contiguous(input)).copy(order="C")
    if (
        type(input) is ndarray
        and len(index) == 1
        and _is_positions(index[0])
        and input.ndim
        and input.flags.c_contiguous
    ):
        return input.take(index[0], 0)  # several times quicker
    taken = input[index]
    return taken.copy(order="C") if memory.shared(taken, input) else kernels.contiguous(taken)


@op(values=lambda grad, index: take(grad, index), index=None)
def place(values: Array, index: Index, shape: Shape) -> Array:
    """Zeros of `shape`, with `values` added at `index`."""
    result = devices.library_of(values).zeros(shape, values.dtype)
    if type(index) is tuple and _BASIC.issuperset(map(type, index)):  # which names no element twice
        result[index] = values
    else:
        kernels.add_at(result, index, values)
    return result
