"""Ops that rearrange elements. Each rule puts the gradient back the way that the input was arranged."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import Array, Shape, devices, dtypes, kernels, memory, shapes
from microtorch.arrays.shapes import Dims
from microtorch.extensions import adjoints
from microtorch.extensions.declaring import array_of, composite, op
from microtorch.extensions.events import event
from microtorch.extensions.sparse import SparseGradient
from microtorch.extensions.views import not_a_view, view_op

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = [
    "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "transpose", "swapaxes", "t", "permute", "movedim",
    "broadcast_to", "broadcast_tensors", "flip", "roll", "tile", "meshgrid", "numel", "ravel",
]  # fmt: skip


def _shape_back(grad: Array, input_shape: Shape) -> Array:
    return _view(grad, input_shape)


@view_op(input=_shape_back)
def _view(input: Array, shape: Shape) -> Array:
    try:
        if not shape or min(shape) >= -1:
            return input.reshape(shape) if input.size < 4096 else kernels.reshaped(input, shape)
    except ValueError:
        pass
    raise RuntimeError(
        f"shape {list(shape)} is invalid for input of size {input.size} (shape {list(input.shape)}): "
        "the sizes must multiply to that, and one of them may be -1"
    )


def reshape(input: Tensor, shape: Sequence[int]) -> Tensor:
    """The same elements in another shape: a view if possible, or else a copy. One size may be -1.

    >>> import microtorch as torch
    >>> torch.arange(6).reshape(2, -1)
    tensor([[0, 1, 2],
            [3, 4, 5]])
    """
    return _view(input, shapes.ints(shape))


@view_op()
def _reinterpreted(input: Array, dtype: np.dtype) -> Array:
    if isinstance(input, devices.Proxy):
        raise NotImplementedError("it reads the bytes of a tensor as another dtype")
    try:
        return input.view(dtype)
    except ValueError as error:
        raise RuntimeError(f"cannot view {input.dtype} of shape {list(input.shape)} as {dtype}: {error}") from None


@event
def view(input: Tensor, *shape: Any, size: Sequence[int] = (), dtype: dtypes.dtype | None = None) -> Tensor:
    """`reshape`, refusing to copy. Or given a dtype, the same bytes read as that."""
    if dtype is not None or (shape and isinstance(shape[0], dtypes.dtype)):
        return _reinterpreted(input.detach(), (dtype or shape[0]).numpy)
    result = _view(input, shapes.ints(shape or size))
    if result._base is None and not memory.shared(result._array, input._array) and input.numel():
        raise RuntimeError(
            f"view size {list(result.shape)} is not compatible with the memory layout of this {list(input.shape)} "
            "tensor, as after a transpose: use .reshape(...) instead"
        )
    return result


@composite
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim` into one."""
    shape = tuple(input.shape)
    start, end = shapes.axis(start_dim, len(shape)), shapes.axis(end_dim, len(shape))
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if start == end and shape:
        return input
    return _view(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@composite
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several."""
    dim = shapes.axis(dim, input.ndim)
    return reshape(input, (*input.shape[:dim], *sizes, *input.shape[dim + 1 :]))


@view_op(input=_shape_back)
def _squeeze(input: Array, dim: Dims) -> Array:
    if type(dim) is int and input.ndim and input.shape[dim := shapes.axis(dim, input.ndim)] == 1:
        return input.reshape(input.shape[:dim] + input.shape[dim + 1 :])
    chosen = () if dim in ((), []) else shapes.axes(dim, input.ndim)
    return input.reshape([size for axis, size in enumerate(input.shape) if size != 1 or axis not in chosen])


@composite
def squeeze(input: Tensor, dim: Dims = None, *more: int) -> Tensor:
    """Drop the dimensions of size 1: all of them, or those among `dim`."""
    return _squeeze(input, (dim, *more) if more else dim)  # type: ignore[arg-type]


@view_op(input=_shape_back)
def _unsqueeze(input: Array, dim: int) -> Array:
    return input[shapes.along(shapes.axis(dim, input.ndim + 1), None)]


@composite
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1.

    >>> import microtorch as torch
    >>> torch.zeros(3).unsqueeze(1).shape
    torch.Size([3, 1])
    """
    return _unsqueeze(input, dim)


@view_op(input=lambda grad, dim0, dim1: transpose(grad, dim0, dim1))
def transpose(input: Array, dim0: int, dim1: int) -> Array:
    """Swap two dimensions."""
    first, second = shapes.axis(dim0, input.ndim), shapes.axis(dim1, input.ndim)
    return input.swapaxes(first, second) if input.ndim else input


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`, under NumPy's name."""
    return transpose(input, axis0, axis1)


@view_op(input=lambda grad: grad.T)
def t(input: Array) -> Array:
    """Transpose a matrix."""
    if input.ndim > 2:
        raise RuntimeError(f"t() expects at most 2 dimensions, but got shape {list(input.shape)}: use transpose()")
    return input.T


@view_op("PermuteBackward0", input=lambda grad: grad.T)
def reverse_dims(input: Array) -> Array:
    """A view with the dimensions in reverse order."""
    return input.T


@view_op(input=lambda grad, dims: _permute(grad, tuple(map(dims.index, range(len(dims))))))
def _permute(input: Array, dims: Shape) -> Array:
    return input.transpose(dims)


reorder = _permute  # for rules, which cannot call a composite


@composite
def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    """Put the dimensions in the order `dims`."""
    ndim = input.ndim
    order = tuple([shapes.axis(dim, ndim) for dim in dims])
    if len(order) != ndim or len(set(order)) != ndim:
        raise RuntimeError(f"permute: {list(dims)} must name each dimension of shape {list(input.shape)} once")
    return _permute(input, order)


@composite
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move dimensions to new places, keeping the order of the others."""
    sources, places = ([shapes.axis(dim, input.ndim) for dim in shapes.ints([dims])] for dims in (source, destination))
    if not len(sources) == len(places) == len(set(places)):
        raise RuntimeError(f"movedim needs a different destination for each source, not {source} and {destination}")
    order = [dim for dim in range(input.ndim) if dim not in sources]
    for place, dim in sorted(zip(places, sources)):
        order.insert(place, dim)
    return permute(input, order[: input.ndim])


@view_op(input=lambda grad: grad)  # the engine sums it back over the stretched dimensions
def _expand(input: Array, sizes: Shape) -> Array:
    added = len(sizes) - input.ndim
    shape = tuple(
        input.shape[dim - added] if size == -1 and dim >= added >= 0 else size for dim, size in enumerate(sizes)
    )
    if not shapes.stretches_to(input.shape, shape) or min(shape, default=0) < 0:
        raise RuntimeError(f"cannot expand shape {list(input.shape)} to {list(sizes)}: only sizes of 1 can stretch")
    return kernels.stretched(input, shape)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view that repeats dimensions of size 1, without copying. A size of -1 stays as it is."""
    return _expand(input, shapes.ints(size))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in their common shape."""
    try:
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        raise RuntimeError(f"shapes {[list(tensor.shape) for tensor in tensors]} do not broadcast") from None
    return tuple(tensor if tensor.shape == shape else _expand(tensor, shape) for tensor in tensors)


@op(input=lambda grad: grad)
def _clone(input: Array, order: str) -> Array:
    return input.copy(order=order)


@composite
def clone(input: Tensor) -> Tensor:
    """A copy that gradients flow through."""
    # A transposed layout is kept, but "K" would make an expanded dimension the innermost.
    return _clone(input, "C" if 0 in array_of(input).strides else "K")


def contiguous(input: Tensor) -> Tensor:
    """This tensor if its elements lie in row-major order, or else a copy in which they do."""
    return input if array_of(input).flags.c_contiguous else _clone(input, "C")


@op(input=lambda grad, dims: flip(grad, dims))
def flip(input: Array, dims: Sequence[int]) -> Array:
    """A copy with the given dimensions reversed."""
    chosen = shapes.axes(dims, input.ndim) if dims not in ((), []) else ()
    return input[(*(slice(None, None, -1 if dim in chosen else 1) for dim in range(input.ndim)), ...)].copy()


@op(input=lambda grad, shifts, dims: _roll(grad, tuple(map(operator.neg, shifts)), dims))
def _roll(input: Array, shifts: Shape, dims: Shape | None) -> Array:
    return kernels.contiguous(np.roll(input, shifts if dims else shifts[0], dims))


@composite
def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = ()) -> Tensor:
    """Shift elements along `dims`, or along the flattened tensor, wrapping round at the end."""
    steps = shapes.ints([shifts])
    axes = () if dims is None else tuple(shapes.axis(dim, input.ndim) for dim in shapes.ints([dims]))
    if len(steps) != (len(axes) or 1):
        raise RuntimeError(f"roll needs one shift for each dimension, but got shifts {shifts} and dims {dims}")
    return _roll(input, steps, axes or None)


def repeat(input: Tensor, *repeats: Any) -> Tensor:
    """A copy, repeated the given number of times along each dimension."""
    counts = shapes.sizes(repeats)
    if len(counts) < input.ndim:
        raise RuntimeError(f"repeat needs a count for each dimension of shape {list(input.shape)}, not {list(counts)}")
    shape = (1,) * (len(counts) - input.ndim) + tuple(input.shape)
    # Broadcast along a new dimension before each old one, then merge the pairs.
    paired = _view(input, tuple(size for old in shape for size in (1, old)))
    repeated = adjoints.spread(paired, tuple(size for pair in zip(counts, shape) for size in pair))
    return not_a_view(_view(repeated, tuple(map(operator.mul, counts, shape))))


@composite
def tile(input: Tensor, dims: Sequence[int]) -> Tensor:
    """`Tensor.repeat`, with missing leading counts taken as 1."""
    return repeat(input, (1,) * (input.ndim - len(dims)) + tuple(dims))


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Coordinate grids from vectors. With `indexing="xy"`, the first two dimensions are swapped."""
    vectors = list(tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (tuple, list)) else tensors)
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f'meshgrid: indexing must be "ij" or "xy", not {indexing!r}')
    if not vectors or any(vector.ndim > 1 or vector.dtype is not vectors[0].dtype for vector in vectors):
        raise RuntimeError("meshgrid needs one or more 0-d or 1-d tensors, all of one dtype")
    grids = broadcast_tensors(
        *(_view(vector, (vector.numel(),) + (1,) * (len(vectors) - 1 - dim)) for dim, vector in enumerate(vectors))
    )
    return tuple(transpose(grid, 0, 1) for grid in grids) if indexing == "xy" and len(grids) > 1 else grids


def numel(input: Tensor) -> int:
    """The number of elements."""
    return int(input._array.size)


def rows(input: Array) -> Array:
    """`input` as a matrix, with all dimensions but the last merged."""
    return input if input.ndim == 2 else _view(input, (math.prod(input.shape[:-1]), input.shape[-1]))


@composite
def ravel(input: Tensor) -> Tensor:
    """All the elements as a vector."""
    return _view(contiguous(input), (-1,))


def _from_windows(grad: Array, size: int, step: int, input_shape: Shape) -> SparseGradient:
    if 0 < size <= step and 0 not in input_shape:  # no element is in two windows, so slicing finds them
        outer = tuple(math.prod(input_shape[dim:]) for dim in range(1, len(input_shape)))
        return SparseGradient(grad, memory.Strided(0, tuple(grad.shape), (*outer, step, 1)), input_shape)
    counted = devices.library_of(array_of(grad)).arange
    return SparseGradient(grad, (..., counted(grad.shape[-2])[:, None] * step + counted(size)), input_shape)


@view_op("UnfoldBackward0", input=_from_windows)
def _windows(input: Array, size: int, step: int) -> Array:
    shape = (*input.shape[:-1], (input.shape[-1] - size) // step + 1, size)
    return memory.restrided(input, shape, (*input.strides[:-1], input.strides[-1] * step, input.strides[-1]))


@composite
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` that start every `step` along `dimension`. Each runs along a new last one."""
    dim = shapes.axis(dimension, input.ndim)
    if not input.ndim:
        return unfold(input[None], 0, size, step)[0]
    if not 0 <= size <= input.size(dim) or step < 1:
        raise RuntimeError(f"unfold needs a size of up to {input.size(dim)} and a positive step, not {size} and {step}")
    return movedim(_windows(movedim(input, dim, -1), size, step), -2, dim)
