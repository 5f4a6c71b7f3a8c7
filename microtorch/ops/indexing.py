"""`x[index]` and `x[index] = value`: PyTorch's indices, translated into NumPy's."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch import engine
from microtorch.arrays import Array, devices, dtypes, kernels, pending
from microtorch.engine.graph import Node, this_thread
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions import inplace, sparse
from microtorch.extensions.declaring import array_of
from microtorch.extensions.events import event
from microtorch.extensions.sparse import Index, SparseGradient
from microtorch.extensions.views import base_of, view_op
from microtorch.ops.selection import masked_fill

if TYPE_CHECKING:
    from microtorch.tensors import Tensor


def _subview_name(node: Node) -> str:
    drops_a_dimension = any(len(node.shape) < len(parent.shape) for parent in node.parents if parent)
    return "SelectBackward0" if drops_a_dimension else "SliceBackward0"


@view_op(_subview_name, input=lambda grad, index, input_shape: SparseGradient(grad, index, input_shape))
def subview(input: Array, index: Index) -> Array:
    """The view `input[index]`, for a NumPy index of ints, slices, None and one `...`."""
    return input[index]


def getitem(input: Tensor, index: Any) -> Tensor:
    """`input[index]`: a view for ints and slices, and a copy for tensors, lists and masks."""
    if (interceptor := this_thread.interceptor) is not None:
        if type(index) is engine.tensor.result_type and index._array.dtype == bool:
            index = _as_positions(index, input)
        return interceptor(_getitem, (input, index))
    return _getitem(input, index)


def _as_positions(mask: Tensor, input: Tensor) -> Any:
    """The positions in a mask that is known already. With those, `compile` knows the result's shape in advance."""
    if type(mask._array) is not np.ndarray or not mask.ndim or input.shape[: mask.ndim] != mask.shape:
        return mask
    return tuple(wrap(dtypes.long(part).copy()) for part in pending.for_reading(mask._array).nonzero())


def _getitem(input: Tensor, index: Any) -> Tensor:
    basic, advanced = _translate(input, index)
    if basic is not None:
        input = _cut(input, basic)
    return input if advanced is None else sparse.take(input, _counted(input, advanced))


def _cut(input: Tensor, index: Index) -> Tensor:
    """`subview`. Cutting a batch out of plain data is so common that it goes round the engine."""
    if input._current_node() is not None or this_thread.interceptor is not None:
        return subview(input, index)
    try:
        view = wrap(input._array[index])
    except IndexError:
        return subview(input, index)  # which explains it
    view._base = base_of(input)
    return view


@event
def setitem(target: Tensor, index: Any, value: Any) -> None:
    """`target[index] = value`."""
    basic, advanced = _translate(target, index)
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) not in dtypes.NUMBERS:
        if not isinstance(value, TensorBase):
            raise TypeError(f"can't assign a {type(value).__name__} to a Tensor: convert it with torch.tensor(...)")
        if advanced is not None and value._array.dtype != target._array.dtype and value._array.size > 1:
            dtypes.require_same("assignment by tensor index", target, value)
        value = _without_leading_ones(value, target)
    if advanced is None:
        return inplace.assign(target, basic or (...,), value)
    if basic is not None:
        target = subview(target, basic)
    first = advanced[0]
    if type(value) in dtypes.NUMBERS and len(advanced) == 1 and _is_mask(first) and not devices.on_host(first):
        # A fill needs no count of the mask's hits, which the host would have to wait for.
        mask = wrap(first.reshape(first.shape + (1,) * (target.ndim - first.ndim)))
        inplace.update(target, masked_fill, mask, value)
    else:
        inplace.assign(target, _counted(target, advanced), value)


def copying_index(input: Tensor, indices: Sequence[Tensor]) -> Index:
    """The NumPy index for tensors of indices or masks."""
    return _counted(input, _translate(input, tuple(indices))[1] or ())


def _counted(input: Tensor, index: Index) -> Index:
    """On the GPU, positions in place of masks: the host waits for a count now, and not again in the backward pass."""
    if devices.on_host(input._array):
        return index
    return tuple(one for part in index for one in (part.nonzero() if _is_mask(part) and part.ndim else [part]))


def _is_mask(part: Any) -> bool:
    return hasattr(part, "dtype") and part.dtype.kind == "b"


def _without_leading_ones(value: Any, target: Tensor) -> Tensor:
    shape = value._array.shape
    while shape and shape[0] == 1:
        shape = shape[1:]
    value = value if shape == value._array.shape else value.reshape(shape)
    if type(value._array) is type(target._array) is np.ndarray:
        return value
    return apart_from(target, value.to(target.device))


def apart_from(target: Tensor, value: Tensor) -> Tensor:
    """`value`, safe to write into `target`. NumPy copies a source that overlaps its destination; CuPy may not."""
    overlaps = not devices.on_host(target._array) and np.may_share_memory(target._array, value._array)
    return value.clone() if overlaps else value


def _translate(input: Tensor, index: Any) -> tuple[Index | None, Index | None]:
    """An index for a view and an index for a copy, to be applied in that order. One of them may be None."""
    if type(index) is int:
        return (index, ...), None
    if type(index) is slice:
        return (_part(index, input), ...), None
    if isinstance(index, TensorBase) and type(array := index._array) is type(input._array) is np.ndarray:  # noqa: SIM102
        if array.ndim and array.dtype == np.int64:  # the commonest of the others
            return None, (array.copy(),)
    if not isinstance(index, tuple):
        # PyTorch reads a short list that holds slices or sequences as a tuple.
        nested = type(index) is list and len(index) < 32 and any(_is_compound(item) for item in index)
        index = tuple(index) if nested else (index,)
    parts, has_int, has_array, has_ellipsis = [], False, False, False
    for given in index:
        part = given if type(given) is int or given is None or given is ... else _part(given, input)
        has_int |= type(part) is int
        has_array |= hasattr(part, "dtype")
        has_ellipsis |= part is ...
        parts.append(part)
    if not has_array:
        return (tuple(parts) if has_ellipsis else (*parts, ...)), None
    if type(input._array) is not np.ndarray:
        _check_bounds(parts, input._array.shape)  # before any upload: on the GPU, a check makes the host wait
        library = devices.library_of(input._array)
        parts = [library.asarray(part) if type(part) is np.ndarray else part for part in parts]
    if not has_int:
        return None, tuple(parts)
    # PyTorch applies ints first. NumPy would treat them as arrays, and order the result's dimensions differently.
    ints: list[Any] = []
    for part in parts:
        ints += [part] if type(part) is int or part is ... else [slice(None)] * _dims_used(part)
    return (tuple(ints) if has_ellipsis else (*ints, ...)), tuple(part for part in parts if type(part) is not int)


def _is_compound(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, (TensorBase, list, tuple, range, slice, np.ndarray))


def _part(given: Any, input: Tensor) -> Any:
    """One entry of an index: an int, a slice of ints, or an array of our own."""
    if type(given) is slice:
        start, stop, step = given.start, given.stop, given.step
        if step is not None and step <= 0:
            raise ValueError("a slice's step must be greater than zero: use flip() to reverse a tensor")
        if (start is None or type(start) is int) and (stop is None or type(stop) is int) and step is None:
            return given
        return slice(*(None if bound is None else operator.index(bound) for bound in (start, stop, step)))
    if isinstance(given, str):
        raise TypeError(f"a tensor cannot be indexed by the string {given!r}")
    array = array_of(given) if isinstance(given, (TensorBase, devices.Proxy)) else np.asarray(given)
    if array.size == 0 and isinstance(given, (list, tuple, range)):
        array = array.astype(np.int64)
    if array.dtype.kind not in "biu":
        raise IndexError(f"indices must be ints, slices, None, ... or integer or bool tensors, not {array.dtype}")
    if array.dtype == np.uint8 and isinstance(given, (TensorBase, np.ndarray)):
        array = array.astype(bool)
    if array.ndim == 0 and array.dtype.kind != "b":
        return int(array)
    on_host = devices.on_host(input._array)
    if on_host and not devices.on_host(array):
        raise devices.mismatch("indexing")
    # Copied, so that a later change to the user's index cannot misroute a gradient.
    library = devices.library_of(input._array if on_host else array)
    return library.array(array, dtype=bool if array.dtype.kind == "b" else np.int64, order="C")


def _dims_used(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return part.ndim if _is_mask(part) else 1


def _check_bounds(parts: list[Any], shape: tuple[int, ...]) -> None:
    skipped, dim = len(shape) - sum(map(_dims_used, parts)), 0
    if skipped < 0:
        raise IndexError(f"too many indices for a tensor of shape {list(shape)}")
    for part in parts:
        if hasattr(part, "dtype") and part.dtype.kind == "i":
            kernels.check_range(f"dimension {dim}", part, shape[dim], negative=True)
        elif _is_mask(part) and part.shape != shape[dim : dim + part.ndim]:
            raise IndexError(f"a mask of shape {list(part.shape)} does not fit shape {list(shape)} at dimension {dim}")
        dim += skipped if part is ... else _dims_used(part)
