"""Largest, smallest and sorted elements. Most find indices first, then gather, which routes the gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from microtorch.arrays import Array, Shape, dtypes, kernels, shapes
from microtorch.arrays.shapes import Dims
from microtorch.engine.tensor import TensorBase
from microtorch.extensions.declaring import composite, op
from microtorch.extensions.views import not_a_view
from microtorch.ops.gathering import take_along
from microtorch.ops.reductions import sum_over, unreduced
from microtorch.ops.selection import maximum, minimum, zero_unless

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = ["amax", "amin", "argmax", "argmin", "max", "min", "argsort", "sort", "topk", "median"]


class ValuesAndIndices(NamedTuple):
    """Chosen elements, and where along the dimension they were found."""

    values: Tensor
    indices: Tensor

    def __repr__(self) -> str:
        return f"torch.return_types.{type(self).__name__.lower()}(\nvalues={self.values!r},\nindices={self.indices!r})"


class Max(ValuesAndIndices): ...


class Min(ValuesAndIndices): ...


class Sort(ValuesAndIndices): ...


class TopK(ValuesAndIndices): ...


class Median(ValuesAndIndices): ...


def _shared_among_winners(grad: Array, input: Array, axes: Shape, out: Array) -> Array:
    winners = (input == unreduced(out, axes, input.shape)) | (input != input)  # nan beats everything
    return zero_unless(unreduced(grad, axes, input.shape) / sum_over(winners, axes, True), winners)


@op("MaxBackward1", input=_shared_among_winners)
def _amax(input: Array, axes: Shape, keepdim: bool) -> Array:
    return kernels.contiguous(input.max(axis=axes, keepdims=keepdim))


@op("MinBackward1", input=_shared_among_winners)
def _amin(input: Array, axes: Shape, keepdim: bool) -> Array:
    return kernels.contiguous(input.min(axis=axes, keepdims=keepdim))


@composite
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The largest element, overall or along `dim`. Ties share the gradient evenly."""
    return _amax(input, _nonempty("max", input, dim), keepdim)


@composite
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The smallest element, overall or along `dim`. Ties share the gradient evenly."""
    return _amin(input, _nonempty("min", input, dim), keepdim)


@op()
def _arg(input: Array, largest: bool, dim: int | None, keepdim: bool) -> Array:
    find = input.argmax if largest else input.argmin
    axis = shapes.axis(dim, input.ndim) if dim is not None and input.ndim else None
    return dtypes.long(find(axis=axis, keepdims=keepdim))


@composite
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element, in the flattened tensor or along `dim`.

    >>> import microtorch as torch
    >>> torch.tensor([[0.1, 0.9], [0.8, 0.2]]).argmax(dim=1)
    tensor([1, 0])
    """
    _nonempty("argmax", input, dim, IndexError)
    return _arg(input, True, dim, keepdim)


@composite
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element, in the flattened tensor or along `dim`."""
    _nonempty("argmin", input, dim, IndexError)
    return _arg(input, False, dim, keepdim)


@overload
def max(input: Tensor) -> Tensor: ...
@overload
def max(input: Tensor, other: Tensor) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Max: ...
@composite  # type: ignore[misc]
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; or `(values, indices)` along `dim`; or, given a second tensor, their `maximum`.

    >>> import microtorch as torch
    >>> x = torch.tensor([[1, 5], [7, 3]])
    >>> x.max()
    tensor(7)
    >>> values, indices = x.max(dim=1)
    >>> values, indices
    (tensor([5, 7]), tensor([1, 0]))
    """
    if other is not None or isinstance(dim, TensorBase):
        return maximum(input, dim if other is None else other)
    return amax(input) if dim is None else Max(*_at(input, dim, argmax(input, dim, True), keepdim))


@overload
def min(input: Tensor) -> Tensor: ...
@overload
def min(input: Tensor, other: Tensor) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Min: ...
@composite  # type: ignore[misc]
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; or `(values, indices)` along `dim`; or, given a second tensor, their `minimum`."""
    if other is not None or isinstance(dim, TensorBase):
        return minimum(input, dim if other is None else other)
    return amin(input) if dim is None else Min(*_at(input, dim, argmin(input, dim, True), keepdim))


@composite
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. Equal elements always keep their order."""
    return _argsort(input, dim, descending)


@op()
def _argsort(input: Array, dim: int, descending: bool) -> Array:
    dim = shapes.axis(dim, input.ndim)
    if input.ndim == 0:
        return dtypes.long(input.argmax())
    if not descending:
        return kernels.contiguous(dtypes.long(np.argsort(input, dim, kind="stable")))
    # Sorting the reversed input and reversing the answer keeps ties in order, and puts nan first.
    backwards = shapes.along(dim, slice(None, None, -1))
    order = dtypes.long(np.argsort(input[backwards], dim, kind="stable"))
    return kernels.contiguous(input.shape[dim] - 1 - order[backwards])


@composite
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Sort:
    """`(values, indices)`, sorted along `dim`. Equal elements always keep their order."""
    return Sort(*_at(input, dim, argsort(input, dim, descending), True))


@composite
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> TopK:
    """`(values, indices)` of the `k` largest or smallest elements along `dim`, best first."""
    size = input.size(dim) if input.ndim else 1
    if not 0 <= k <= size:
        raise RuntimeError(f"topk: k={k} is out of range for a dimension of size {size}")
    if not input.ndim:
        return TopK(*_at(input, dim, argsort(input), True))
    return TopK(*_at(input, dim, _best(input, k, shapes.axis(dim, input.ndim), largest), True))


@op()
def _best(input: Array, k: int, dim: int, largest: bool) -> Array:
    size, first = input.shape[dim], shapes.along(dim, slice(k))
    if not 0 < k <= size // 4 or size < 64:
        return kernels.contiguous(_argsort(input, dim, largest)[first])
    # Partitioning finds the k without ordering the rest.
    order = kernels.partition_order(input, size - k if largest else k - 1, dim)
    chosen = order[shapes.along(dim, slice(-k, None)) if largest else first]
    return take_along(chosen, dim, _argsort(take_along(input, dim, chosen), dim, largest))


@op()
def _middle(input: Array, dim: int) -> Array:
    rank, missing = (input.shape[dim] - 1) // 2, input != input
    middle = kernels.partition_order(input, rank, dim)[shapes.along(dim, slice(rank, rank + 1))]
    return np.where(missing.any(axis=dim, keepdims=True), missing.argmax(axis=dim, keepdims=True), middle)


@composite
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of the two; along `dim`, `(values, indices)`."""
    if dim is None:
        return median(input.flatten(), 0).values if input.numel() else input.sum() / 0
    _nonempty("median", input, dim)
    indices = _middle(input, shapes.axis(dim, input.ndim)) if input.ndim else argsort(input)
    return Median(*_at(input, dim, indices, keepdim))


def _at(input: Tensor, dim: int, indices: Tensor, keepdim: bool) -> tuple[Tensor, Tensor]:
    if input.ndim == 0:
        return input.clone(), indices
    values = take_along(input, shapes.axis(dim, input.ndim), indices)
    return (values, indices) if keepdim else (not_a_view(values.squeeze(dim)), not_a_view(indices.squeeze(dim)))


def _nonempty(name: str, input: Tensor, dim: Dims, error: type[Exception] = RuntimeError) -> Shape:
    shape = input.shape
    axes = shapes.axes(dim, len(shape))
    if shapes.count(shape, axes) == 0:
        raise (error if dim in (None, ()) else IndexError)(f"{name} of no elements: the tensor has shape {list(shape)}")
    return axes
