"""Shapes and dimensions as users write them, checked and made plain."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from microtorch.arrays import Shape

Dims = int | Sequence[int] | None


class Size(tuple[int, ...]):
    """A tensor's shape: a tuple of ints."""

    __slots__ = ()

    def numel(self) -> int:
        """How many elements a tensor of this shape has."""
        return math.prod(self)

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return Size(item) if type(key) is slice else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


def ints(given: Sequence[Any]) -> Shape:
    """The ints of a call written either as `f(2, 3)` or as `f((2, 3))`."""
    if len(given) == 1 and isinstance(given[0], (tuple, list)):
        given = given[0]
    try:
        return tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(f"sizes and dimensions must be ints, but got {given!r}") from None


def sizes(given: Sequence[Any]) -> Shape:
    """`ints`, for the shape of a new tensor."""
    shape = ints(given)
    if shape and min(shape) < 0:
        raise RuntimeError(f"cannot make a tensor of shape {list(shape)}: sizes must not be negative")
    return shape


def axis(dim: int, ndim: int) -> int:
    """`dim` counted from the front. A 0-d tensor accepts 0 and -1, as if it had one dimension."""
    count = ndim or 1
    if not -count <= dim < count:
        raise IndexError(f"Dimension out of range (expected to be in range of [{-count}, {count - 1}], but got {dim})")
    return operator.index(dim) % count


def axes(dims: Dims, ndim: int) -> Shape:
    """The sorted dimensions that a reduction removes. None, or an empty list, means all of them."""
    if dims is None:
        return tuple(range(ndim))
    chosen = sorted(axis(dim, ndim) for dim in dims) if isinstance(dims, (tuple, list)) else [axis(dims, ndim)]  # type: ignore[arg-type]
    if len(chosen) > 1 and len(set(chosen)) < len(chosen):
        raise RuntimeError(f"a dimension appears more than once in {dims}")
    return tuple(chosen) if chosen and ndim else tuple(range(ndim))


def kept(shape: Shape, reduced: Shape) -> Shape:
    """`shape` with 1 in place of each reduced dimension."""
    result = list(shape)
    for dim in reduced:
        result[dim] = 1
    return tuple(result)


def count(shape: Shape, reduced: Shape) -> int:
    """How many elements go into each result of a reduction."""
    total = 1
    for dim in reduced:
        total *= shape[dim]
    return total


def stretches_to(shape: Shape, target: Shape) -> bool:
    """Whether broadcasting can turn `shape` into `target`."""
    return len(shape) <= len(target) and all(have in (1, want) for have, want in zip(shape[::-1], target[::-1]))


def along(dim: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to dimension `dim` (not negative). The `...` keeps a 0-d result an array."""
    return (slice(None),) * dim + (key, ...)
