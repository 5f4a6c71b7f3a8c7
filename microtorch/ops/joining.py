"""Joining tensors, and cutting them into views."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from microtorch.arrays import Array, dtypes, errors, kernels, shapes
from microtorch.arrays.array_mode import in_array_mode
from microtorch.engine.tensor import TensorBase
from microtorch.extensions.declaring import composite
from microtorch.extensions.events import event
from microtorch.extensions.joint import Backward, joint
from microtorch.ops.indexing import subview

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = [
    "cat", "stack", "hstack", "vstack", "narrow", "select", "split", "chunk", "unbind", "diff", "column_stack",
    "trapezoid",
]  # fmt: skip


@joint(saves_values=False)
def _cat(dim: int, *arrays: Array) -> tuple[Array, Backward]:
    ends = list(itertools.accumulate([array.shape[dim] for array in arrays], initial=0))

    def backward(grad: Array, needed: list[bool]) -> list[Array]:
        return [None, *(grad[shapes.along(dim, slice(start, end))] for start, end in itertools.pairwise(ends))]

    return _concatenate(arrays, dim), backward


@joint(saves_values=False)
def _stack(dim: int, *arrays: Array) -> tuple[Array, Backward]:
    count = len(arrays)

    def backward(grad: Array, needed: list[bool]) -> list[Array]:
        return [None, *(grad[shapes.along(dim, position)] for position in range(count))]

    return _stacked(arrays, dim), backward


def _stacked(arrays: Sequence[Array], dim: int) -> Array:
    shape = arrays[0].shape
    if dim >= len(shape):
        return _concatenate([array[..., None] for array in arrays], dim)
    return _concatenate(arrays, dim).reshape(*shape[:dim], len(arrays), *shape[dim:])


def _concatenate(arrays: Sequence[Array], dim: int) -> Array:
    joined = np.concatenate(arrays, dim)
    if joined.dtype is not arrays[0].dtype or joined.itemsize == 8:  # NumPy may have widened where PyTorch does not
        joined = dtypes.cast(joined, functools.reduce(dtypes.common, {array.dtype for array in arrays}))
    return kernels.contiguous(joined)


@event
def cat(tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join tensors along a dimension that they have.

    >>> import microtorch as torch
    >>> x = torch.ones(2, 3)
    >>> torch.cat([x, x]).shape, torch.cat([x, x], dim=1).shape
    (torch.Size([4, 3]), torch.Size([2, 6]))
    """
    if _are_arrays(tensors):
        return _concatenate(tensors, dim)
    found = _shapes_of("cat", tensors, ValueError)
    if (0,) in found and any(len(shape) > 1 for shape in found):  # `tensor([])` may start a growing tensor of any shape
        joined = cat([tensor for tensor, shape in zip(tensors, found) if shape != (0,)], dim, axis=axis)
        return joined.to(dtypes.FROM_NUMPY[dtypes.result_type(*(tensor._array for tensor in tensors))])
    if () in found:
        raise RuntimeError("cat cannot join zero-dimensional tensors: use stack")
    dim = shapes.axis(dim if axis is None else axis, len(found[0]))
    if len({(len(shape), shape[:dim], shape[dim + 1 :]) for shape in set(found)}) > 1:
        raise RuntimeError(f"cat: sizes of tensors must match except in dimension {dim}, but got {_distinct(found)}")
    return _cat(dim, *tensors)


@event
def stack(tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join tensors of one shape along a new dimension.

    >>> import microtorch as torch
    >>> torch.stack([torch.zeros(2), torch.ones(2)])
    tensor([[0., 0.],
            [1., 1.]])
    """
    if _are_arrays(tensors):
        return _stacked(tensors, dim)
    found = _shapes_of("stack", tensors, RuntimeError)
    if len(set(found)) > 1:
        raise RuntimeError(f"stack expects each tensor to be equal size, but got {_distinct(found)}")
    return _stack(shapes.axis(dim if axis is None else axis, len(found[0]) + 1), *tensors)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, or larger tensors side by side."""
    tensors = [tensor if tensor.ndim else tensor[None] for tensor in tensors]
    return cat(tensors, 1 if tensors and tensors[0].ndim > 1 else 0)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors one below another, taking vectors as rows."""
    return cat([tensor if tensor.ndim > 1 else tensor.reshape(1, -1) for tensor in tensors])


@composite
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` entries along `dim`, from `start`."""
    dim, size = _dimension("narrow", input, dim)
    start, length = operator.index(start), operator.index(length)
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {start} is out of range for size {size}")
    start += size if start < 0 else 0
    if not 0 <= length <= size - start:
        raise RuntimeError(f"narrow: start {start} and length {length} do not fit in size {size}")
    return subview(input, shapes.along(dim, slice(start, start + length)))


@composite
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one entry along `dim`, which is dropped."""
    return subview(input, shapes.along(shapes.axis(dim, input.ndim), operator.index(index)))


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of the given size along `dim`, the last perhaps smaller; or one view for each size in a list."""
    dim, size = _dimension("split", tensor, dim)
    if isinstance(split_size_or_sections, (tuple, list)):
        lengths = shapes.ints(split_size_or_sections)
        if sum(lengths) != size or min(lengths, default=0) < 0:
            raise RuntimeError(f"split: sizes {list(lengths)} must add up to {size}, the size of dimension {dim}")
        ends = list(itertools.accumulate(lengths, initial=0))
    else:
        step = operator.index(split_size_or_sections)  # type: ignore[arg-type]
        if step < (1 if size else 0):
            raise RuntimeError(f"split: the size of a piece must be positive, not {step}")
        ends = [*range(0, size or 1, step or 1), size]
    return tuple([subview(tensor, shapes.along(dim, slice(*span))) for span in itertools.pairwise(ends)])


@composite
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of equal size, the last perhaps smaller."""
    if chunks <= 0:
        raise RuntimeError(f"chunk: the number of chunks must be positive, not {chunks}")
    dim, size = _dimension("chunk", input, dim)
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@composite
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each entry along `dim`."""
    dim, size = _dimension("unbind", input, dim, IndexError)
    return tuple([subview(input, shapes.along(dim, position)) for position in range(size)])


def _dimension(name: str, input: Tensor, dim: int, error: type[Exception] = RuntimeError) -> tuple[int, int]:
    if input.ndim == 0:
        raise error(f"{name} needs a tensor with at least one dimension")
    dim = shapes.axis(dim, input.ndim)
    return dim, input.shape[dim]


def _are_arrays(tensors: Sequence[Array]) -> bool:
    """Whether this is a call from a rule or another op, whose arguments are known to fit."""
    return in_array_mode() and not isinstance(tensors[0], TensorBase)


def _shapes_of(name: str, tensors: Sequence[Array], if_empty: type[Exception]) -> list[tuple[int, ...]]:
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"{name} needs a list or tuple of tensors, not a {type(tensors).__name__}")
    if not tensors:
        raise if_empty(f"{name} needs at least one tensor")
    for tensor in tensors:
        if not isinstance(tensor, TensorBase):
            raise errors.not_a_tensor(name, tensor)
    return [tensor._array.shape for tensor in tensors]


def _distinct(found: list[tuple[int, ...]]) -> str:
    return " and ".join(str(list(shape)) for shape in list(dict.fromkeys(found))[:4])


@composite
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each entry along `dim` less the one before it, `n` times over."""
    if n < 0 or not input.ndim:
        raise RuntimeError(
            f"diff needs a dimension and an order that is not negative, not shape {list(input.shape)} and {n=}"
        )
    if n and (prepend is not None or append is not None):
        input = cat([one for one in (prepend, input, append) if one is not None], dim)
    dim = shapes.axis(dim, input.ndim)
    for _ in range(n):
        later, earlier = input[shapes.along(dim, slice(1, None))], input[shapes.along(dim, slice(-1))]
        input = later ^ earlier if input.dtype is dtypes.boolean else later - earlier
    return input if n else input.clone()


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors side by side, taking vectors as columns."""
    return cat([tensor if tensor.ndim > 1 else tensor.reshape(tensor.numel(), 1) for tensor in tensors], 1)


@composite
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    """The area under straight lines through the heights `y`, which stand at `x` or are `dx` apart."""
    if x is not None and dx != 1:
        raise TypeError("trapezoid takes x or dx, not both")
    if dtypes.boolean in (y.dtype, (y if x is None else x).dtype):
        raise RuntimeError("trapezoid is not defined for bool tensors")
    dim = shapes.axis(dim, y.ndim) - y.ndim
    heights = y.movedim(dim, -1)
    sides = heights[..., 1:] + heights[..., :-1]
    if x is None:
        return sides.sum(-1) * (dx / 2)
    if x.ndim == 1 and len(x) != y.size(dim):
        raise RuntimeError(f"trapezoid needs an x for each of the {y.size(dim)} heights, not {len(x)}")
    places = x if x.ndim == 1 else x[(None,) * (y.ndim - x.ndim)].movedim(dim, -1)
    return (sides * diff(places)).sum(-1) / 2
