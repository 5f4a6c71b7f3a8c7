"""Reading and writing at positions given by a tensor of indices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import Array, Shape, devices, dtypes, kernels, shapes
from microtorch.engine.tensor import TensorBase
from microtorch.extensions import adjoints, inplace, sparse
from microtorch.extensions.declaring import array_of, composite, op
from microtorch.extensions.events import event
from microtorch.extensions.sparse import SparseGradient
from microtorch.extensions.views import not_a_view, view_op
from microtorch.ops.indexing import apart_from

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = [
    "gather", "scatter", "scatter_add", "index_select", "index_add", "masked_select", "repeat_interleave", "diagonal",
    "diag", "trace",
]  # fmt: skip


def positions(index: Array, dim: int) -> tuple[Array, ...]:
    """The NumPy index that follows `index` along `dim`, and stays in place along the other dimensions."""
    library, last = devices.library_of(index), index.ndim - 1
    return tuple(
        index if axis == dim else library.arange(size).reshape(size, *[1] * (last - axis))
        for axis, size in enumerate(index.shape)
    )


def _gather_gradient(grad: Array, dim: int, index: Array, input_shape: Shape) -> SparseGradient:
    return SparseGradient(grad, positions(array_of(index), dim), input_shape)


@op("GatherBackward0", input=_gather_gradient, index=None)
def take_along(input: Array, dim: int, index: Array) -> Array:
    """`gather` for indices that are known to be valid."""
    if type(input) is np.ndarray and index.size > 4096 and input.flags.c_contiguous:
        # One index is several times quicker to follow than several.
        return input.reshape(-1).take(kernels.flat_positions(positions(index, dim), input.shape))
    return kernels.contiguous(input[positions(index, dim)])


@composite
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For `dim=1`, `out[i, j] = input[i, index[i, j]]`; and likewise for other dimensions."""
    if index.numel() == 0:  # nothing is read, so any index fits
        return not_a_view(input.flatten()[:0].reshape(index.shape).clone())
    if input.ndim == 0 or index.ndim == 0:
        return not_a_view(gather(_vector(input), dim, _vector(index)).reshape(index.shape))
    return take_along(input, _checked_dim("gather", input, dim, index), index)


@event
def scatter_(input: Tensor, dim: int, index: Tensor, src: Tensor | float | None = None, *, value: Any = None) -> Tensor:
    """For `dim=1`, `input[i, index[i, j]] = src[i, j]`; and likewise for other dimensions."""
    source = value if src is None else src
    if input.ndim == 0 or index.ndim == 0:
        scatter_(_vector(input), dim, _vector(index), _vector(source))
        return input
    where = positions(index._array.copy(), _checked_dim("scatter", input, dim, index))
    if isinstance(source, TensorBase):
        source = apart_from(input, _source("scatter", input, index, source))
    inplace.assign(input, where, source)
    return input


@composite
def scatter(input: Tensor, dim: int, index: Tensor, src: Tensor | float | None = None, *, value: Any = None) -> Tensor:
    """A copy of `input` after `scatter_`."""
    return scatter_(input.clone(), dim, index, src, value=value)


@composite
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter`, adding to `input` instead of replacing. Repeated indices accumulate."""
    if input.ndim == 0 or index.ndim == 0:
        return not_a_view(scatter_add(_vector(input), dim, _vector(index), _vector(src)).reshape(input.shape))
    where = positions(index._array.copy(), _checked_dim("scatter_add", input, dim, index))
    return input + sparse.place(_source("scatter_add", input, index, src), where, input.shape)


@composite
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The entries along `dim` that the vector `index` names."""
    if input.ndim == 0:
        return not_a_view(index_select(input[None], dim, index).reshape(()))
    return sparse.take(input, _whole_entries("index_select", input, dim, index, IndexError))


@composite
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """`input`, with entry `i` of `alpha * source` added to entry `index[i]`, along `dim`."""
    if input.ndim == 0 and source.ndim == 0:
        return not_a_view(index_add(input[None], dim, index, source[None], alpha=alpha).reshape(()))
    where = _whole_entries("index_add", input, dim, index, IndexError if input.ndim == 1 else RuntimeError)
    dtypes.require_same("index_add", input, source)
    expected = list(input.shape)
    expected[dim] = index.numel()
    if list(source.shape) != expected:
        raise RuntimeError(f"index_add needs a source of shape {expected}, not {list(source.shape)}")
    if source.device != input.device:
        raise devices.mismatch("index_add")
    return input.add(sparse.place(source, where, input.shape), alpha=alpha)


@composite
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` holds, as a vector."""
    if mask.dtype is not dtypes.boolean:
        raise RuntimeError(f"masked_select needs a boolean mask, not {mask.dtype}")
    mask = mask | input.new_zeros(input.shape or 1, dtype=dtypes.boolean)
    return input.expand(mask.shape)[mask]


@composite
def repeat_interleave(
    input: Tensor, repeats: Tensor | int, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeat each entry along `dim`, or each element, in its place: [a, b] becomes [a, a, b, b]."""
    if output_size is not None:
        result = repeat_interleave(input, repeats, dim)
        if result.size(dim or 0) != output_size:
            raise RuntimeError(f"repeat_interleave gives {result.size(dim or 0)} entries, not {output_size=}")
        return result
    if dim is None:
        input, dim = input.flatten(), 0
    size, dim = input.size(dim), shapes.axis(dim, input.ndim)
    if isinstance(repeats, int) and repeats >= 0:
        shape = input.shape
        copies = adjoints.spread(input.unsqueeze(dim + 1), (*shape[: dim + 1], repeats, *shape[dim + 1 :]))
        return copies.flatten(dim, dim + 1)
    counts = repeats.numpy(force=True) if isinstance(repeats, TensorBase) else np.array(repeats)
    if counts.ndim > 1 or counts.size not in (1, size) or (counts < 0).any():
        raise RuntimeError(f"repeat_interleave needs 1 or {size} counts, none negative, but got {counts.tolist()}")
    return input[shapes.along(dim, np.arange(size).repeat(counts.astype(np.intp, casting="same_kind")))]


def _onto_diagonal(grad: Array, offset: int, input_shape: Shape) -> SparseGradient:
    steps = devices.library_of(array_of(grad)).arange(grad.shape[-1])
    return SparseGradient(grad, (..., steps + max(-offset, 0), steps + max(offset, 0)), input_shape)


@view_op(input=_onto_diagonal)
def _diagonal(input: Array, offset: int) -> Array:
    return kernels.writeable_like(input.diagonal(offset, input.ndim - 2, input.ndim - 1), input)


@composite
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal of dimensions `dim1` and `dim2`, as a new last dimension."""
    return _diagonal(input.movedim((dim1, dim2), (-2, -1)), offset)


@composite
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The diagonal of a matrix, or the matrix that has a vector for its diagonal."""
    if input.ndim == 2:
        return _diagonal(input, diagonal).clone()
    if input.ndim != 1:
        raise RuntimeError(f"diag needs a vector or a matrix, not shape {list(input.shape)}")
    shape = (len(input) + abs(diagonal),) * 2
    return sparse.place(input, _onto_diagonal(input, diagonal, shape).index[1:], shape)


@composite
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace needs a matrix, not shape {list(input.shape)}")
    dtypes.refuse_bool("trace", input)
    return _diagonal(input, 0).sum()


def _vector(value: Any) -> Any:
    """A 0-d tensor as a view with one dimension; anything else as it is."""
    return value[None] if getattr(value, "ndim", None) == 0 else value


def _checked_dim(name: str, input: Tensor, dim: int, index: Tensor) -> int:
    have, want = input.shape, index.shape
    dim = shapes.axis(dim, len(have))
    if not have or len(want) != len(have) or any(want[axis] > have[axis] for axis in range(len(have)) if axis != dim):
        raise RuntimeError(
            f"{name}: an index of shape {list(want)} does not fit a tensor of shape {list(have)}. It needs as many "
            f"dimensions, and must be no larger in any but dimension {dim}"
        )
    if index.device is not input.device:
        raise devices.mismatch(name)
    kernels.check_range(name, index._array, have[dim], RuntimeError)
    return dim


def _source(name: str, input: Tensor, index: Tensor, src: Any) -> Tensor:
    """The part of `src` that `index` covers."""
    dtypes.require_same(name, input, src)
    if src.device != input.device:
        raise devices.mismatch(name)
    if src.ndim != index.ndim or any(want > have for want, have in zip(index.shape, src.shape)):
        raise RuntimeError(
            f"{name}: src of shape {list(src.shape)} does not cover an index of shape {list(index.shape)}"
        )
    return src if src.shape == index.shape else src[tuple(map(slice, index.shape))]


def _whole_entries(name: str, input: Tensor, dim: int, index: Tensor, error: type[Exception]) -> tuple[Any, ...]:
    if index.ndim > 1:
        raise IndexError(f"{name} needs a vector of indices, not shape {list(index.shape)}")
    if index.device is not input.device:
        raise devices.mismatch(name)
    kernels.check_range(name, index._array, input.size(dim), error)
    return (slice(None),) * shapes.axis(dim, input.ndim) + (index._array.flatten(),)
