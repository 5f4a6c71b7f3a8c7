"""In-place writes. There are two: `assign` for `x[index] = value`, and `update`, which makes any `op_` from `op`.

A write stamps the memory's version, so that a backward pass notices if a value that it needs is gone. A recorded
write also gives the tensor a new node: the old one goes on describing the old values.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import numpy as np
from numpy import ndarray

from microtorch.arrays import Array, devices, dtypes, memory, pending, shapes
from microtorch.arrays.array_mode import array_mode
from microtorch.engine import versions
from microtorch.engine.graph import Node, this_thread, tick
from microtorch.engine.op import Op, Parents, Shares, apply
from microtorch.engine.tensor import TensorBase
from microtorch.extensions import adjoints, views
from microtorch.extensions.events import event
from microtorch.extensions.grad_mode import enable_grad
from microtorch.extensions.joint import JointOp
from microtorch.extensions.sparse import LAZY, TAKERS, Accumulator, Index, dense, take

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

P = ParamSpec("P")
EVERYTHING = (...,)
_SCALED = np.add, np.subtract


def edit(tensor: TensorBase) -> Array:
    """The array of `tensor`, for an unrecorded change such as an optimizer's step."""
    if pending.readers:
        pending.settle(tensor._array)
    return versions.stamp(tensor._array)


def assign(target: TensorBase, index: Index, value: TensorBase | float) -> None:
    """`target[index] = value`, for a NumPy index and a number or a tensor on the same device."""
    apply(WRITE, (target, index, value))


def _write(target: Array, index: Index, value: Array) -> Array:
    if type(index) is memory.Strided:  # only a gradient is written so
        index.of(target)[...] = value
        return versions.stamp(target)
    try:
        target[index] = value
    except (ValueError, OverflowError) as error:
        if not shapes.stretches_to(np.shape(value), wanted := target[index].shape):
            raise RuntimeError(
                f"cannot write shape {list(value.shape)} into a selection of shape {list(wanted)}"
            ) from None
        raise RuntimeError(f"cannot store this value in a tensor of {target.dtype}: {error}") from None
    return versions.stamp(target)


class _Write(Op):
    """`target[index] = value`. The gradient at `index` belongs to the value, and the rest to the old target."""

    def unwrap(self, args: Sequence[Any]) -> tuple[list[Any], Parents]:
        values, parents = super().unwrap(args)
        array, index, value = values
        if pending.readers:
            pending.settle(array)
        if this_thread.recording and any(parents):
            _refuse_leaf(args[0])
        if 0 in array.strides and memory.shared(part := array[index], array):
            # Part of an expanded tensor may be free of repeats, and one number can go to all repeats alike.
            require_writable(part, repeats=type(value) in dtypes.NUMBERS and parents[0] is None)
        else:
            require_writable(array)
        return values, parents

    def record(self, args: Sequence[Any], values: list[Any], parents: Parents, out: Any) -> None:
        if this_thread.recording and any(parents) and out.dtype.kind == "f":
            target, index, _ = args
            base = views.base_of(target)
            if base is not target:
                index = _index_in_base(out, index, base._array)
            views.replace_node(base, Node(self, [base._node, None, parents[2]], [index], base._array))

    def vjp(self, grad: Array, saved: Sequence[Any], parents: Parents) -> Shares:
        (index,) = saved
        is_private = type(grad) in LAZY
        grad = dense(grad)
        old_target, _, value = parents
        shares = [] if value is None else [(value, _written(grad, index))]
        return shares if old_target is None else [*shares, (old_target, _erased(grad, index, is_private))]


def _written(grad: Array, index: Index) -> Array:
    return take(grad, index)


def _erased(grad: Array, index: Index, is_private: bool) -> Array:
    if not is_private or not grad.flags.c_contiguous:
        grad = adjoints.spread(grad, grad.shape)
    if isinstance(grad, TensorBase):
        assign(grad, index, 0)
        return grad
    if type(index) is memory.Strided:
        index.of(grad)[...] = 0
    else:
        grad[index] = 0
    return Accumulator(grad)  # handing on one buffer keeps the cost of filling a tensor row by row linear


class _TakeOver(_Write):
    """A write of all of an op's fresh result. The target takes over that op's node, as if the op had made it."""

    def record(self, args: Sequence[Any], values: list[Any], parents: Parents, out: Any) -> None:
        node = parents[2]
        assert node is not None
        node.saved = [out if value is values[2] else value for value in node.saved]
        node.time = tick()
        views.replace_node(args[0], node)


WRITE, _TAKE_OVER = _Write(_write, {}, "CopySlices"), _TakeOver(_write, {})
TAKERS.add(WRITE)


def _index_in_base(view: Array, index: Index, base: Array) -> Index:
    if base.ndim == 0:  # it has no dimension to index, so the index must add those of the view
        shape = view[index].shape
        return (*(None,) * len(shape), ...) if 0 not in shape else (devices.library_of(base).zeros((), bool),)
    if memory.shared(part := view[index], view):
        return views.locate(part, base)
    return tuple(positions[index] for positions in views.positions(view, base))


def update(target: Tensor, function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Compute `function(target, ...)` and write the result over `target`."""
    if not (this_thread.recording and _any_requires_grad(target, *args, *kwargs.values())):
        return _overwrite(target, function, args, kwargs)
    return _update_and_record(target, function, args, kwargs)


@event
def _overwrite(target: Tensor, function: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
    result = _checked(function(target, *args, **kwargs), target)
    require_writable(target._array)
    edit(target)[...] = result._array
    return target


@event
def _update_and_record(target: Tensor, function: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
    _refuse_leaf(target)
    started = tick()
    result = _checked(function(target, *args, **kwargs), target)
    node = result._node
    _rescue(node, started, target._array)
    is_fresh = node is not None and node.time > started and node.dtype == target._array.dtype
    apply(_TAKE_OVER if is_fresh and views.base_of(target) is target else WRITE, (target, EVERYTHING, result))
    return target


def _rescue(node: Node | None, started: int, doomed: Array) -> None:
    """Give the nodes made since `started` copies of what they saved of the memory that is about to be overwritten."""
    if node is None or node.time < started:
        return
    shares = [type(value) is type(doomed) and memory.shared(value, doomed) for value in node.saved]
    if any(shares):
        node.saved = [value.copy() if is_doomed else value for value, is_doomed in zip(node.saved, shares)]
        if isinstance(node.op, JointOp):  # its backward function holds the originals, and is made anew
            node.saved[-1] = None, node.saved[-1][1]
    for parent in node.parents:
        _rescue(parent, started, doomed)


def _any_requires_grad(*values: Any) -> bool:
    for value in values:  # noqa: SIM110  (a generator would cost more than the op)
        if isinstance(value, TensorBase) and value.requires_grad:
            return True
    return False


def in_place(function: Callable[Concatenate[Any, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The in-place spelling of `function`: `add_` from `add`."""

    @functools.wraps(function)
    def method(self: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        return update(self, function, *args, **kwargs)

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    method.__doc__ = f"`{function.__name__}`, written over this tensor."
    return method


def arithmetic_in_place(function: Callable[..., Tensor], ufunc: np.ufunc) -> Callable[..., Tensor]:
    """`in_place(function)`. Where there is nothing to record, convert or broadcast, `ufunc` writes directly."""
    in_general = in_place(function)

    @functools.wraps(in_general)
    def as_an_event(self: Tensor, other: Any, **kwargs: Any) -> Tensor:
        return (method if this_thread.interceptor is None else in_general)(self, other, **kwargs)

    @functools.wraps(in_general)
    def method(self: Tensor, other: Any, **kwargs: Any) -> Tensor:
        if (interceptor := this_thread.interceptor) is not None:
            return interceptor(as_an_event, (self, other), kwargs)
        array, value, alpha = self._array, other, kwargs.get("alpha") if kwargs and ufunc in _SCALED else None
        if isinstance(other, TensorBase):
            value = other._array
            fits = type(value) is ndarray and value.dtype is array.dtype and value.shape == array.shape
        else:
            fits = type(value) is float or (type(value) is int and abs(value) < 2**63)
        if (
            not (fits and type(array) is ndarray and array.dtype in dtypes.PLAIN_FLOATS and array.flags.carray)
            or pending.readers
            or len(kwargs) > (type(alpha) is float)
            or (this_thread.recording and _any_requires_grad(self, other))
        ):
            return in_general(self, other, **kwargs)
        if alpha is not None:
            value = array_mode().run(operator.mul, value, alpha)
        array_mode().run(ufunc, versions.stamp(array), value, array)
        return self

    return method


def reshaping(function: Callable[Concatenate[Any, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The in-place spelling of a view op: `squeeze_` from `squeeze`. The memory is left as it is."""

    @functools.wraps(function)
    def method(self: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        if this_thread.recording:
            _refuse_leaf(self)
        with enable_grad():
            result = function(self, *args, **kwargs)
        if self.requires_grad and self.is_leaf:
            self.data = result
        else:
            self._array = result._array
            views.replace_node(self, result._node)
        return self

    return method


def _checked(result: Tensor, target: Tensor) -> Tensor:
    new, old = result._array, target._array
    if new.shape != old.shape:
        raise RuntimeError(
            f"an in-place op cannot grow a tensor of shape {list(old.shape)} to the broadcast shape "
            f"{list(new.shape)}: write `x = x + y` instead of `x += y`"
        )
    if new.dtype != old.dtype and dtypes.RANK[new.dtype.kind] > dtypes.RANK[old.dtype.kind]:
        raise RuntimeError(
            f"an in-place op cannot store its {new.dtype} result in a tensor of {old.dtype}: convert it first"
        )
    if type(new) is not type(old):
        raise devices.mismatch("an in-place op")
    return result


def _refuse_leaf(target: TensorBase) -> None:
    base = views.base_of(target)
    if base.requires_grad and base.is_leaf:
        what = "a leaf Variable" if base is target else "a view of a leaf Variable"
        raise RuntimeError(
            f"{what} that requires grad is being used in an in-place operation: "
            "update parameters inside `with torch.no_grad():`, or change a .clone()"
        )


def require_writable(array: Array, repeats: bool = False) -> None:
    """Refuse read-only memory and, unless `repeats` are harmless, elements that share memory."""
    if type(array) is ndarray and not array.flags.writeable:
        raise RuntimeError("this tensor shares the memory of a read-only NumPy array: change a .clone() of it")
    if (
        0 in array.strides
        and array.size
        and not repeats
        and any(size > 1 and stride == 0 for size, stride in zip(array.shape, array.strides))
    ):
        raise RuntimeError(
            "more than one element of the written-to tensor refers to a single memory location, "
            "as after expand(): change a .clone() of it"
        )
