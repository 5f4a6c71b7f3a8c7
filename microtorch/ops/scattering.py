"""More ways to read and write by index, built on those of gathering.py and indexing.py."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from microtorch.arrays import dtypes, kernels, shapes
from microtorch.engine.tensor import TensorBase
from microtorch.extensions import sparse
from microtorch.extensions.declaring import composite
from microtorch.extensions.events import event
from microtorch.extensions.views import not_a_view
from microtorch.ops.arithmetic import mul
from microtorch.ops.gathering import gather, scatter_add
from microtorch.ops.indexing import copying_index
from microtorch.ops.joining import cat
from microtorch.ops.searching import searchsorted
from microtorch.ops.selection import maximum, minimum, where
from microtorch.ops.shaping import broadcast_tensors

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = ["take", "take_along_dim", "index_fill", "index_put", "scatter_reduce", "diag_embed"]


@composite
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at `index` of the flattened tensor."""
    if index.dtype is not dtypes.int64:
        raise RuntimeError(f"take needs int64 indices, not {index.dtype}")
    return not_a_view(input.flatten()[index.flatten()].reshape(index.shape))


@composite
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast."""
    if dim is None:
        return gather(input.flatten(), 0, indices.flatten())
    if input.ndim != indices.ndim:
        raise RuntimeError(
            f"take_along_dim needs as many dimensions in {list(indices.shape)} as in {list(input.shape)}"
        )
    dim = shapes.axis(dim, input.ndim)
    others = broadcast_tensors(*(one.narrow(dim, 0, 0) for one in (input, indices)))[0].shape
    input, indices = (one.expand(*others[:dim], -1, *others[dim + 1 :]) for one in (input, indices))
    return gather(input, dim, where(indices < 0, indices + input.size(dim), indices))


@composite
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    """`input` with `value` in the entries along `dim` that `index` names."""
    if index.ndim > 1 or index.dtype is not dtypes.int64:
        raise IndexError(f"index_fill needs a vector of int64 indices, not {index.dtype} of shape {list(index.shape)}")
    dim = shapes.axis(dim, input.ndim)
    size = input.size(dim) if input.ndim else 1
    kernels.check_range("index_fill", index._array, size, negative=True)
    chosen = sparse.place((index == index).flatten().long(), (index._array.flatten(),), (size,)) > 0
    return input.masked_fill(chosen.reshape([-1, *[1] * (input.ndim - dim - 1)][: input.ndim]), value)


@event
def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`; or with `accumulate`, `+=`, counting every repeat of an index."""
    if not isinstance(indices, (tuple, list)) or not isinstance(values, TensorBase):
        raise TypeError("index_put_ needs a tuple of index tensors, and a tensor of values")
    dtypes.require_same("index_put_", input, values)
    if not accumulate:
        input[tuple(indices)] = values
        return input
    index = copying_index(input, [one[None] if one.ndim == 0 else one for one in indices])
    return input.add_(sparse.place(values.expand(sparse.take(input.detach(), index).shape), index, input.shape))


@composite
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """A copy of `input` after `index_put_`."""
    return index_put_(input.clone(), indices, values, accumulate)


@composite
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter`, combining all that lands on one element by its "sum", "mean", "prod", "amax" or "amin"."""
    if reduce not in ("sum", "mean", "prod", "amax", "amin"):
        raise RuntimeError(f'reduce must be "sum", "mean", "prod", "amax" or "amin", not {reduce!r}')
    if not input.ndim or not index.ndim:
        vectors = [one[None] if not one.ndim else one for one in (input, index, src)]
        combined = scatter_reduce(vectors[0], dim, vectors[1], vectors[2], reduce, include_self=include_self)
        return not_a_view(combined.reshape(input.shape))
    counts = scatter_add(index.new_zeros(input.shape), dim, index, index.new_ones(index.shape))
    own = (counts == 0) | include_self  # where the input takes part
    if reduce in ("sum", "mean"):
        total = scatter_add(where(own, input, input.new_zeros(())), dim, index, src)
        rounding = None if input.is_floating_point() else "floor"
        return total if reduce == "sum" else total.div((counts + own).to(input.dtype), rounding_mode=rounding)
    dtypes.require_same("scatter_reduce", input, src)
    src = src[tuple(map(slice, index.shape))]
    # Each place's values are brought together, and then combined in rounds that double how many each covers.
    places = own.new_ones(own.numel(), dtype=dtypes.int64).cumsum(0).reshape(own.shape) - 1
    targets, order = cat([places[own], places.gather(dim, index).flatten()]).sort()
    values = best = cat([input[own], src.flatten()])[order]
    combine, reach = {"prod": mul, "amax": maximum, "amin": minimum}[reduce], 1
    while (same := targets[reach:] == targets[:-reach]).any():
        best = cat([where(same, combine(best[:-reach], best[reach:]), best[:-reach]), best[-reach:]])
        reach *= 2
    best = best[searchsorted(targets, places.flatten())]
    if reduce != "prod" and best.requires_grad:  # ties share the gradient evenly
        wins = (values == best[targets]).to(values.dtype)
        shares = wins / best.new_zeros(len(best)).index_add(0, targets, wins)[targets]
        zeros = (values - values.detach()).nan_to_num() * shares
        best = best.detach().index_add(0, targets, zeros)
    return not_a_view(best.reshape(input.shape))


@composite
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices that have the last dimension of `input` on a diagonal, and zeros elsewhere."""
    size = input.size(-1) + abs(offset)
    result = input.new_zeros(*input.shape[:-1], size, size).movedim((-2, -1), (dim1, dim2)).clone().contiguous()
    result.diagonal(offset, dim1, dim2).copy_(input)
    return result
