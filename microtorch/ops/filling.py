"""Replacing all of a tensor's values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import Array, errors, memory, shapes
from microtorch.engine.graph import this_thread
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions.events import event
from microtorch.extensions.inplace import EVERYTHING, assign, edit
from microtorch.ops.indexing import setitem

if TYPE_CHECKING:
    from microtorch.tensors import Tensor


@event
def copy_(input: Tensor, other: Tensor | float, non_blocking: bool = False) -> Tensor:
    """Overwrite this tensor with `other`, which is broadcast, cast and moved to fit."""
    if isinstance(other, TensorBase) and not shapes.stretches_to(other.shape, input.shape):
        raise RuntimeError(f"cannot copy shape {list(other.shape)} into a tensor of shape {list(input.shape)}")
    setitem(input, ..., other)
    return input


def fill_(input: Tensor, value: Tensor | float) -> Tensor:
    """Set every element to `value`."""
    if isinstance(value, TensorBase) and value.ndim:
        raise RuntimeError(f"fill_ needs a number or a 0-d tensor, not shape {list(value.shape)}: use copy_")
    return copy_(input, value)


def zero_(input: Tensor) -> Tensor:
    """Set every element to 0."""
    if this_thread.interceptor is None and input._current_node() is None and _is_plain(input._array):
        edit(input).fill(0)
    else:
        assign(input, EVERYTHING, 0)
    return input


def _is_plain(array: Array) -> bool:
    return type(array) is np.ndarray and array.flags.writeable


def clear_gradients(tensors: Iterable[Tensor], set_to_none: bool) -> None:
    """Drop the `.grad` of each tensor, or else fill it with zeros."""
    for tensor in tensors:
        if set_to_none:
            tensor._grad = None
        elif tensor._grad is not None:
            tensor._grad._node = None
            zero_(tensor._grad)


def data_of(tensor: Tensor) -> Tensor:
    """`tensor.data`."""
    return wrap(memory.disowned(tensor._array))


def replace_data(tensor: Tensor, data: Any) -> None:
    """`tensor.data = data`: the same tensor, on other memory."""
    if not isinstance(data, TensorBase):
        raise errors.not_a_tensor("assigning .data", data)
    old, new = tensor._array, data._array
    same_kind = old.shape == new.shape and old.dtype == new.dtype and type(old) is type(new)
    if same_kind and old.strides == new.strides and memory.same_start(old, new):
        return  # as in `x.data -= y`
    node = tensor._current_node()
    if node is not None and new.dtype.kind != "f":
        raise RuntimeError(f"the .data of a tensor that requires gradients must be floating-point, not {new.dtype}")
    if not same_kind and not tensor.is_leaf:
        raise RuntimeError("the .data of a tensor that has a grad_fn must keep its shape, dtype and device")
    tensor._array, tensor._base = memory.disowned(new), None
    leaf = node or tensor._frozen_leaf
    if not same_kind and leaf is not None:
        # Gradients from graphs built before now would not fit, so they must not arrive.
        leaf.tensor = tensor._node = tensor._frozen_leaf = None
        tensor.requires_grad = node is not None
        if tensor._node is not None:
            tensor._node.hooks = leaf.hooks
