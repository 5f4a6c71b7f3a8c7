"""Views: tensors that show part of another tensor's memory.

However a view was made, it equals `base[index]` for some index, which its address and strides give away.
So a recorded write through a view is a write to `base[index]`, and a view whose base has been written
gets its history back as `base[index]`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import Array, Shape, devices, memory
from microtorch.arrays.memory import Strided
from microtorch.engine.graph import Node, this_thread
from microtorch.engine.op import Op, Parents
from microtorch.engine.tensor import TensorBase
from microtorch.extensions.declaring import P, Printed, Rule, on_tensors
from microtorch.extensions.events import event
from microtorch.extensions.sparse import Index, SparseGradient, take

if TYPE_CHECKING:
    from microtorch.tensors import Tensor


class ViewOp(Op):
    """An op whose result may show the memory of an argument. If it does, the result notes its base."""

    def record(self, args: Sequence[Any], values: list[Any], parents: Parents, out: Any) -> Any:
        result = Op.record(self, args, values, parents, out)
        for source, array, parent in zip(args, values, parents):
            if isinstance(source, TensorBase) and (out.base is array or memory.shared(out, array)):
                if parent is None or this_thread.recording:
                    result._base = base_of(source)
                else:
                    # As in PyTorch, it requires a gradient but passes none on, so a recorded write to it is refused.
                    result.requires_grad = True
                break
        return result


def view_op(printed: Printed = None, /, **rules: Rule) -> Callable[[Callable[P, Array]], Callable[P, Tensor]]:
    """`@op`, for a function that may return a view of an argument."""
    return lambda forward: on_tensors(ViewOp(forward, rules, printed))


@event
def not_a_view(result: Tensor) -> Tensor:
    """`result`, a view only of a temporary, as a tensor of its own. A write to it then keeps its hooks."""
    result._base = None
    return result


def base_of(tensor: Any) -> Tensor:
    """The tensor whose history covers the memory of `tensor`: its base, unless `.data` has parted the two."""
    base = tensor._base
    return base if base is not None and memory.shared(base._array, tensor._array) else tensor


def locate(view: Array, base: Array) -> Index:
    """An index such that `base[index]` holds the elements of `view`. Where it can be, it is a `Strided`."""
    offset, *steps = (step // base.itemsize for step in (memory.address(view) - memory.address(base), *view.strides))
    if not base.ndim or not view.size or _may_repeat(view.shape, steps):
        return positions(view, base)
    if base.flags.c_contiguous:
        return Strided(offset, view.shape, tuple(steps))
    # The same steps through a row-major copy of the base, provided that none carries over into another dimension
    start, *moves = (_digits(step, base) for step in (offset, *steps))
    reach = start + np.array([size - 1 for size in view.shape], int) @ np.array(moves, int).reshape(-1, base.ndim)
    if (reach >= base.shape).any():
        return positions(view, base)
    row_major = np.cumprod((*base.shape[1:], 1)[::-1])[::-1]
    return Strided(int(start @ row_major), view.shape, tuple(int(move @ row_major) for move in moves))


def _may_repeat(shape: Shape, steps: Sequence[int]) -> bool:
    reach = 0
    for step, size in sorted(zip(steps, shape)):
        if size > 1 and step <= reach:
            return True
        reach += step * (size - 1)
    return False


def _digits(step: int, base: Array) -> np.ndarray:
    """How far along each dimension of `base` it is to the element that lies `step` elements on."""
    found = np.zeros(base.ndim, int)
    for dim in _outermost_first(base):
        found[dim], step = divmod(step, base.strides[dim] // base.itemsize)
    return found


def _outermost_first(base: Array) -> list[int]:
    dims = [dim for dim in range(base.ndim) if base.shape[dim] > 1 and base.strides[dim]]
    return sorted(dims, key=lambda dim: -base.strides[dim])


def positions(view: Array, base: Array) -> tuple[Array, ...]:
    """Integer arrays, one for each dimension of `base`, such that `base[index]` holds the elements of `view`."""
    library = devices.library_of(base)
    offsets = library.full(view.shape, memory.address(view) - memory.address(base), "int64")
    for dim, (size, stride) in enumerate(zip(view.shape, view.strides)):
        offsets += (library.arange(size) * stride).reshape(size, *[1] * (view.ndim - dim - 1))
    index = [library.zeros_like(offsets)] * base.ndim
    for dim in _outermost_first(base):
        index[dim] = library.asarray(offsets // base.strides[dim])
        offsets %= base.strides[dim]
    return tuple(index)


def catch_up(view: Tensor) -> Node | None:
    """The node of `view`, rebuilt first if its base has had a recorded write since."""
    newest = None if view._base is None else view._base._node
    if newest is None or newest.op is None or (view._node is not None and view._node.time >= newest.time):
        return view._node
    if (base := base_of(view)) is view:
        return view._node
    index = locate(view._array, base._array)
    replace_node(view, Node(_AS_STRIDED, [newest, None], [None, index, None], view._array))
    return view._node


def _as_strided(base: Array, index: Index) -> Array:
    return take(base, index)


def _into_base(grad: Array, index: Index, input_shape: Shape) -> Array:
    return SparseGradient(grad, index, input_shape) if index else grad.sum()  # a 0-d base has no index


_AS_STRIDED = Op(_as_strided, {"base": _into_base})


def replace_node(tensor: TensorBase, node: Node | None) -> None:
    """Give `tensor` a new history. A request to `retain_grad` follows it there."""
    if tensor._node is not None and node is not None and tensor._node.tensor is not None:
        tensor._node.tensor, node.tensor = None, weakref.ref(tensor)
    tensor._node = node
