"""Ops that choose between values element by element. The gradient goes to whichever was chosen."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

import numpy as np

from microtorch.arrays import Array, dtypes, kernels
from microtorch.arrays.dtypes import promote
from microtorch.extensions.declaring import composite, op
from microtorch.ops.compare import nonzero

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = [
    "where", "masked_fill", "maximum", "minimum", "clamp", "tril", "triu", "nan_to_num", "clamp_min", "clamp_max",
]  # fmt: skip


@op(input=lambda grad, keep: zero_unless(grad, keep), keep=None)
def zero_unless(input: Array, keep: Array) -> Array:
    """`input` where `keep` holds, and 0 elsewhere. Unlike `input * keep`, it stops inf and nan too."""
    return kernels.zero_unless(input, keep)


@op(
    condition=None,
    input=lambda grad, condition: zero_unless(grad, condition),
    other=lambda grad, condition: zero_unless(grad, ~condition),
)
def _where(condition: Array, input: Array, other: Array) -> Array:
    return np.where(_mask("where", condition), *promote(input, other))


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Tensor | float, other: Tensor | float) -> Tensor: ...
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    """`input` where `condition` holds and `other` elsewhere. Given only a condition, the indices where it holds.

    >>> import microtorch as torch
    >>> x = torch.tensor([-1.0, 2.0])
    >>> torch.where(x > 0, x, 0.0)
    tensor([0., 2.])
    """
    if input is None and other is None:
        return nonzero(condition, as_tuple=True)
    return _where(condition, input, other)


@op(input=lambda grad, mask: zero_unless(grad, ~mask), mask=None, value=lambda grad, mask: zero_unless(grad, mask))
def masked_fill(input: Array, mask: Array, value: Array) -> Array:
    """`input` with `value` wherever `mask` holds."""
    if type(value) not in dtypes.NUMBERS and value.ndim:
        raise RuntimeError(f"masked_fill needs a number or a 0-d tensor, not shape {list(value.shape)}: use where()")
    if type(value) in dtypes.NUMBERS and input.dtype.kind in "iu":
        largest = np.iinfo(input.dtype).max
        if not -largest - 1 <= value <= largest:
            raise RuntimeError(f"cannot store {value} in a tensor of {input.dtype}: convert it with .float()")
    return np.where(_mask("masked_fill", mask), dtypes.cast(value, input.dtype), input)


def _share(grad: Array, loses: Array, ties: Array) -> Array:
    return zero_unless(_where(ties, grad / 2, grad), ~loses)


@op(
    input=lambda grad, input, other: _share(grad, input < other, input == other),
    other=lambda grad, input, other: _share(grad, other < input, input == other),
)
def maximum(input: Array, other: Array) -> Array:
    """The larger of each pair of elements. A tie splits the gradient evenly."""
    return np.maximum(*promote(input, other))


@op(
    input=lambda grad, input, other: _share(grad, input > other, input == other),
    other=lambda grad, input, other: _share(grad, other > input, input == other),
)
def minimum(input: Array, other: Array) -> Array:
    """The smaller of each pair of elements. A tie splits the gradient evenly."""
    return np.minimum(*promote(input, other))


def _within(grad: Array, input: Array, min: Array, max: Array) -> Array:
    if min is None or max is None:
        return zero_unless(grad, input <= max if min is None else input >= min)
    return zero_unless(grad, (input >= min) & (input <= max))


@op(
    "ClampBackward1",
    input=_within,
    min=lambda grad, input, min, max: zero_unless(grad, (input < min) & (max is None or min < max)),
    max=lambda grad, input, min, max: zero_unless(grad, (input > max) | (min is not None and max < min)),
)
def clamp(input: Array, min: Array = None, max: Array = None) -> Array:
    """Raise each element to at least `min`, then lower it to at most `max`."""
    if min is None and max is None:
        raise RuntimeError("clamp needs at least one of min and max")
    if min is not None:
        input = kernels.maximum(*promote(input, min))
    return input if max is None else kernels.minimum(*promote(input, max))


@op(input=lambda grad, diagonal: tril(grad, diagonal))
def tril(input: Array, diagonal: int = 0) -> Array:
    """The lower triangle of each matrix, up to the given diagonal, and zeros above."""
    return kernels.contiguous(np.tril(_matrices("tril", input), int(diagonal)))


@op(input=lambda grad, diagonal: triu(grad, diagonal))
def triu(input: Array, diagonal: int = 0) -> Array:
    """The upper triangle of each matrix, from the given diagonal, and zeros below."""
    return kernels.contiguous(np.triu(_matrices("triu", input), int(diagonal)))


@composite
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace nan, and replace the infinities with the given values or else the largest finite ones."""
    if not input.is_floating_point():
        return input.clone()
    largest = float(np.finfo(input.dtype.numpy).max)
    result = masked_fill(input, input.isnan(), nan or 0.0)
    result = masked_fill(result, input == np.inf, largest if posinf is None else posinf)
    return masked_fill(result, input == -np.inf, -largest if neginf is None else neginf)


def _mask(name: str, mask: Array) -> Array:
    if mask.dtype.kind != "b":
        raise RuntimeError(f"{name} needs a boolean mask, not {mask.dtype}: convert it with .bool()")
    return mask


def _matrices(name: str, input: Array) -> Array:
    if input.ndim < 2:
        raise RuntimeError(f"{name} needs at least 2 dimensions, but got shape {list(input.shape)}")
    return input


def clamp_min(input: Tensor, min: Tensor | float) -> Tensor:
    """Raise each element to at least `min`."""
    return clamp(input, min, None)


def clamp_max(input: Tensor, max: Tensor | float) -> Tensor:
    """Lower each element to at most `max`."""
    return clamp(input, None, max)
