"""Views: tensors that show part of another tensor's memory.

However a view was made, it equals `base[index]` for some index, which its address and strides give away.
So a recorded write through a view is a write to `base[index]`, and a view whose base has been written
gets its history back as `base[index]`.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from microtorch.arrays import Array, devices, memory
from microtorch.engine.grad_mode import is_recording
from microtorch.engine.graph import Node, Op, Patch

if TYPE_CHECKING:
    from microtorch.engine.tensor_base import TensorBase


T = TypeVar("T", bound="TensorBase")
_REBUILT = Op("as_strided")


def link_if_view(result: TensorBase, args: Sequence[Any]) -> None:
    """If an op's `result` shows the memory of one of its arguments, note the base."""
    for source in args:
        if hasattr(source, "_array") and memory.shared(result._array, source._array):
            if source._node is None or is_recording():
                result._base = base_of(source)
            else:
                # As in PyTorch, it requires a gradient but passes none on, so a recorded write to it is refused.
                result.requires_grad = True
            return


def not_a_view(result: T) -> T:
    """`result`, a view only of a temporary, as a tensor of its own. A write to it then keeps its hooks."""
    result._base = None
    return result


def base_of(tensor: TensorBase) -> TensorBase:
    """The tensor whose history covers the memory of `tensor`: its base, unless `.data` has parted the two."""
    base = tensor._base
    return base if base is not None and memory.shared(base._array, tensor._array) else tensor


def locate(view: Array, base: Array) -> tuple[Array, ...]:
    """Integer arrays, one for each dimension of `base`, such that `base[index]` holds the elements of `view`."""
    library = devices.library_of(base)
    offsets = library.full(view.shape, memory.address(view) - memory.address(base), "int64")
    for dim, (size, stride) in enumerate(zip(view.shape, view.strides)):
        offsets += (library.arange(size) * stride).reshape(size, *[1] * (view.ndim - dim - 1))
    index = [library.zeros_like(offsets)] * base.ndim
    for dim in sorted(range(base.ndim), key=lambda dim: -base.strides[dim]):
        if base.shape[dim] > 1 and base.strides[dim]:
            index[dim] = library.asarray(offsets // base.strides[dim])
            offsets %= base.strides[dim]
    return tuple(index)


def catch_up(view: TensorBase) -> Node | None:
    """The node of `view`, rebuilt first if its base has had a recorded write since."""
    newest = None if view._base is None else view._base._node
    if newest is None or newest.op is None or (view._node is not None and view._node.time >= newest.time):
        return view._node
    if (base := base_of(view)) is view:
        return view._node
    index = locate(view._array, base._array)
    replace_node(view, Node(_REBUILT, view._array, [(newest, _into_base, [index])]))
    return view._node


def _into_base(grad: Array, index: tuple[Array, ...]) -> Array:
    return Patch(grad, index) if index else grad.sum()  # a 0-d base has no index


def replace_node(tensor: TensorBase, node: Node | None) -> None:
    """Give `tensor` a new history. A request to `retain_grad` follows it there."""
    if tensor._node is not None and node is not None and tensor._node.keeper is not None:
        tensor._node.keeper, node.keeper = None, weakref.ref(tensor)
    tensor._node = node
