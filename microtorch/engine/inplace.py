"""In-place writes. There are two: `assign` for `x[index] = value`, and `update`, which makes any `op_` from `op`.

A write stamps the memory's version, so that a backward pass notices if a value that it needs is gone. A recorded
write also gives the tensor a new node: the old one goes on describing the old values.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import numpy as np

from microtorch.arrays import Array, devices, dtypes, memory, shapes
from microtorch.arrays.quiet import quiet
from microtorch.engine import adjoints, versions, views
from microtorch.engine.grad_mode import enable_grad, is_recording
from microtorch.engine.graph import Edge, Node, Op, tick
from microtorch.engine.tensor_base import TensorBase, wrap

if TYPE_CHECKING:
    from microtorch.engine.backward import BackwardPass
    from microtorch.tensors import Tensor

P = ParamSpec("P")
EVERYTHING = (...,)


_OVERWRITE = Op("copy_slices")


def edit(tensor: TensorBase) -> Array:
    """The array of `tensor`, for an unrecorded change such as an optimizer's step."""
    versions.stamp(array := tensor._array)
    return array


class Overwrite(Node):
    """`x[index] = value`. The gradient at `index` belongs to the value, and the rest to the old `x`."""

    __slots__ = ()

    def backward(self, grad: Array, edges: Sequence[Edge], flow: BackwardPass) -> None:
        for parent, rule, saved in edges:
            # Erasing the pass's own buffer and handing it on keeps the cost of filling a tensor row by row linear.
            flow.send(parent, rule(flow.private(self, grad) if rule is _erase else grad, *saved))


def _written(grad: Array, index: tuple[Any, ...]) -> Array:
    return adjoints.pick(grad, index)


def _erase(grad: Array, index: tuple[Any, ...]) -> Array:
    if isinstance(grad, TensorBase):
        assign(grad, index, 0)
    else:
        grad[index] = 0
    return grad


def assign(target: TensorBase, index: tuple[Any, ...], value: TensorBase | float) -> None:
    """`target[index] = value`, for a NumPy index and a number or a tensor on the same device."""
    source = value._current_node() if isinstance(value, TensorBase) else None
    recorded = is_recording() and target._array.dtype.kind == "f" and (source is not None or target.requires_grad)
    if recorded:
        _refuse_leaf(target)
    _write(target, index, value._array if isinstance(value, TensorBase) else value)
    if recorded:
        base = views.base_of(target)
        if base is not target:
            index = _index_in_base(target._array, index, base._array)
        rules = ((source, _written), (base._node, _erase))
        edges: list[Edge] = [(node, rule, [index]) for node, rule in rules if node is not None]
        views.replace_node(base, Overwrite(_OVERWRITE, base._array, edges))


def _index_in_base(view: Array, index: tuple[Any, ...], base: Array) -> tuple[Any, ...]:
    if base.ndim == 0:  # it has no dimension to index, so the index must add those of the view
        shape = view[index].shape
        return (*(None,) * len(shape), ...) if 0 not in shape else (devices.library_of(base).zeros((), bool),)
    if memory.shared(part := view[index], view):
        return views.locate(part, base)
    return tuple(positions[index] for positions in views.locate(view, base))


def update(target: Tensor, function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Compute `function(target, ...)` and write the result over `target`."""
    if not (is_recording() and _any_requires_grad(target, *args, *kwargs.values())):
        _write(target, EVERYTHING, _checked(function(target, *args, **kwargs), target)._array)
        return target

    def before(arg: Any) -> Any:
        # The rules may need the values that we are about to overwrite.
        if isinstance(arg, TensorBase) and memory.shared(arg._array, target._array):
            return wrap(arg._array.copy(), node=arg._current_node())
        return arg

    _refuse_leaf(target)
    started = tick()
    result = function(before(target), *map(before, args), **{key: before(arg) for key, arg in kwargs.items()})
    result = _checked(result, target)
    node = result._node
    if node is None or node.time < started or node.dtype != target._array.dtype or views.base_of(target) is not target:
        assign(target, EVERYTHING, result)
    else:
        _write(target, EVERYTHING, result._array)
        _adopt(target, node, result._array)
    return target


def _any_requires_grad(*values: Any) -> bool:
    for value in values:  # noqa: SIM110  (a generator would cost more than the op)
        if isinstance(value, TensorBase) and value._current_node() is not None:
            return True
    return False


def _adopt(target: TensorBase, node: Node, result: Array) -> None:
    """Make `node` the history of `target`. If it saved its `result`, it now finds that in `target`."""
    node.edges = [
        (parent, rule, [target._array if value is result else value for value in saved])
        for parent, rule, saved in node.edges or ()
    ]
    node.time = tick()
    views.replace_node(target, node)


def in_place(function: Callable[Concatenate[Any, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The in-place spelling of `function`: `add_` from `add`."""

    @functools.wraps(function)
    def method(self: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        return update(self, function, *args, **kwargs)

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    method.__doc__ = f"`{function.__name__}`, written over this tensor."
    return method


def reshaping(function: Callable[Concatenate[Any, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The in-place spelling of a view op: `squeeze_` from `squeeze`. The memory is left as it is."""

    @functools.wraps(function)
    def method(self: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        if is_recording():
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
            "update parameters inside `with microtorch.no_grad():`, or change a .clone()"
        )


def _write(target: TensorBase, index: tuple[Any, ...], value: Array) -> None:
    array = target._array
    if 0 in array.strides and memory.shared(part := array[index], array):
        # Part of an expanded tensor may be free of repeats, and one number can go to all repeats alike.
        require_writable(part, repeats=type(value) in dtypes.NUMBERS and not target.requires_grad)
    else:
        require_writable(array)
    try:
        quiet().run(array.__setitem__, index, value)
    except (ValueError, OverflowError) as error:
        if not shapes.stretches_to(np.shape(value), wanted := array[index].shape):
            raise RuntimeError(
                f"cannot write shape {list(value.shape)} into a selection of shape {list(wanted)}"
            ) from None
        raise RuntimeError(f"cannot store this value in a tensor of {array.dtype}: {error}") from None
    versions.stamp(array)


def require_writable(array: Array, repeats: bool = False) -> None:
    """Refuse read-only memory and, unless `repeats` are harmless, elements that share memory."""
    if type(array) is np.ndarray and not array.flags.writeable:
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
