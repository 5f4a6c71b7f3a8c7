"""Comparisons and logic. Their results are not differentiable, so they have no rules."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import Array, dtypes
from microtorch.arrays.dtypes import promote
from microtorch.extensions.declaring import composite, op

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = [
    "eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "isfinite", "isclose", "allclose", "equal", "logical_and",
    "logical_or", "logical_xor", "logical_not", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "nonzero",
]  # fmt: skip


@op()
def eq(input: Array, other: Array) -> Array:
    """`input == other`."""
    return np.equal(*promote(input, other))


@op()
def ne(input: Array, other: Array) -> Array:
    """`input != other`."""
    return np.not_equal(*promote(input, other))


@op()
def lt(input: Array, other: Array) -> Array:
    """`input < other`."""
    return np.less(*promote(input, other))


@op()
def le(input: Array, other: Array) -> Array:
    """`input <= other`."""
    return np.less_equal(*promote(input, other))


@op()
def gt(input: Array, other: Array) -> Array:
    """`input > other`."""
    return np.greater(*promote(input, other))


@op()
def ge(input: Array, other: Array) -> Array:
    """`input >= other`."""
    return np.greater_equal(*promote(input, other))


@op()
def isnan(input: Array) -> Array:
    """Which elements are nan."""
    return np.isnan(input)


@op()
def isinf(input: Array) -> Array:
    """Which elements are inf or -inf."""
    return np.isinf(input)


@op()
def isfinite(input: Array) -> Array:
    """Which elements are neither infinite nor nan."""
    return np.isfinite(input)


@op()
def isclose(input: Array, other: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    """Where `|input - other| <= atol + rtol * |other|`."""
    dtypes.require_same("isclose", input, other)
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"tolerances must not be negative, but got {rtol=} and {atol=}")
    return np.isclose(input, other, rtol=rtol, atol=atol, equal_nan=equal_nan)


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan)._array.all())


@composite
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and the same elements."""
    return input.shape == other.shape and not np.count_nonzero(ne(input, other)._array)


@op()
def logical_and(input: Array, other: Array) -> Array:
    """Where both are non-zero."""
    return np.logical_and(input != 0, other != 0)


@op()
def logical_or(input: Array, other: Array) -> Array:
    """Where either is non-zero."""
    return np.logical_or(input != 0, other != 0)


@op()
def logical_xor(input: Array, other: Array) -> Array:
    """Where exactly one is non-zero."""
    return np.logical_xor(input != 0, other != 0)


@op()
def logical_not(input: Array) -> Array:
    """Where `input` is zero."""
    return input == 0


@op()
def bitwise_and(input: Array, other: Array) -> Array:
    """`input & other`."""
    return np.bitwise_and(*_bits("&", input, other))


@op()
def bitwise_or(input: Array, other: Array) -> Array:
    """`input | other`."""
    return np.bitwise_or(*_bits("|", input, other))


@op()
def bitwise_xor(input: Array, other: Array) -> Array:
    """`input ^ other`."""
    return np.bitwise_xor(*_bits("^", input, other))


@op()
def bitwise_not(input: Array) -> Array:
    """`~input`."""
    return np.invert(input)


@op()
def _nonzero(input: Array) -> Array:
    return np.stack((input.reshape(input.shape or (1,)) != 0).nonzero(), axis=1).astype(np.int64, copy=False)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the non-zero elements: a row for each element, or a tensor for each dimension."""
    rows = _nonzero(input)
    return rows.unbind(1) if as_tuple else rows if input.ndim else rows[:, :0]


def _bits(symbol: str, a: Array, b: Array) -> tuple[Array, Array]:
    if "f" in (dtypes.of(a).kind, dtypes.of(b).kind):
        raise NotImplementedError(
            f"{symbol} needs bool or integer tensors, not {dtypes.of(a)} and {dtypes.of(b)}: "
            f"put comparisons in parentheses, as in (x > 0) {symbol} (y > 0)"
        )
    return promote(a, b)
