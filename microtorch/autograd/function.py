"""`Function`: PyTorch's way to give an operation a derivative of your own."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from microtorch.arrays import Array, devices, memory
from microtorch.creation import zeros
from microtorch.engine import joint
from microtorch.engine.arguments import as_array
from microtorch.engine.backward import BackwardPass
from microtorch.engine.grad_mode import is_recording, no_grad
from microtorch.engine.graph import Node, Op
from microtorch.engine.higher_order import RecordedPass
from microtorch.engine.op import watchers
from microtorch.engine.tensor_base import wrap
from microtorch.engine.views import not_a_view
from microtorch.tensors import Tensor


class FunctionCtx:
    """What `forward` leaves for `backward`. Any attribute may be set on it."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors as `saved_tensors`. If one is changed in place meanwhile, the backward pass raises."""
        for tensor in tensors:
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(f"save_for_backward takes tensors: keep a {type(tensor).__name__} as ctx.name instead")
        self.saved_tensors = tensors

    def mark_dirty(self, *args: Tensor) -> None:
        """Declare inputs that `forward` has changed in place and returns."""
        self._dirty = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Declare outputs that have no gradient."""
        self._constant = args

    def set_materialize_grads(self, value: bool) -> None:
        """With False, an output that nothing used gets None for its gradient, instead of zeros."""
        self._materialize = value


class Function:
    """Subclass this with static `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `.apply(*args)`.

    `backward` returns a gradient, or None, for each argument. Written with tensor ops, it gives higher derivatives.
    """

    setup_context: Any = None  # if defined, as `(ctx, inputs, output)`, then `forward` takes no ctx

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. Nothing is recorded meanwhile."""
        raise NotImplementedError("a Function must define a static method forward(ctx, ...)")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Turn the gradient of each output into a gradient for each argument."""
        raise NotImplementedError("a Function must define a static method backward(ctx, ...) to be differentiated")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "vjp" in vars(cls):  # PyTorch's other name for `backward`
            if "backward" in vars(cls):
                raise RuntimeError(f"{cls.__name__} defines both backward and vjp: keep one")
            cls.backward = vars(cls)["vjp"]  # type: ignore[method-assign]

    def __call__(self, *args: Any) -> Any:
        raise RuntimeError(f"a Function is not called as an object: use {type(self).__name__}.apply(...)")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run `forward`, and record `backward` as its derivative."""
        inputs = [arg._current_node() if isinstance(arg, Tensor) else None for arg in args]
        ctx = FunctionCtx(tuple([node is not None for node in inputs]))
        with no_grad():
            returned = cls.forward(*args) if cls.setup_context else cls.forward(ctx, *args)
            if cls.setup_context:
                cls.setup_context(ctx, args, returned)
        if not (is_recording() and any(inputs)):
            return returned
        results = _record(cls, ctx, args, inputs, returned if isinstance(returned, tuple) else (returned,))
        return results if isinstance(returned, tuple) else results[0]


def _record(
    cls: type[Function], ctx: FunctionCtx, args: Sequence[Any], inputs: list[Node | None], outputs: Sequence[Any]
) -> tuple[Any, ...]:
    given = [arg._array for arg in args if isinstance(arg, Tensor)]
    made: dict[int, Tensor] = {}
    for position, output in enumerate(outputs):
        if isinstance(output, Tensor):
            # A result on an argument's memory would count as a view of it, and could lose this derivative.
            is_alias = any(memory.shared(output._array, array) for array in given)
            if is_alias or output.requires_grad:
                made[position] = wrap(output._array.copy() if is_alias else output._array)
            else:  # the very tensor, so that it has its history if `ctx` keeps it as an attribute
                made[position] = not_a_view(output)
            given.append(output._array)
    if not made:
        return tuple(outputs)

    # A saved output is known by its place. Any other saved tensor keeps the history that it has.
    places_of = {
        id(outputs[at]): at for at in made if not _among(outputs[at], [a for a in args if not _among(a, ctx._dirty)])
    }
    sources = [
        places_of.get(id(tensor), None if tensor is None else tensor._current_node()) for tensor in ctx.saved_tensors
    ]
    saved = [
        made[source]._array if type(source) is int else None if tensor is None else tensor._array
        for tensor, source in zip(ctx.saved_tensors, sources)
    ]
    ctx.saved_tensors = ()
    layouts = [(made[at].shape, made[at].dtype, made[at].device) if at in made else None for at in range(len(outputs))]
    places = [arg.device if isinstance(arg, Tensor) else None for arg in args]
    outlets: dict[int, weakref.ref[Node]] = {}
    rule = functools.partial(_differentiate, cls, ctx, sources, outlets, layouts, places)
    differentiable = [made.get(at) if not _among(outputs[at], ctx._constant) else None for at in range(len(outputs))]
    op = Op(f"{cls.__name__}Backward", (), bool(saved))
    joint.attach(op, differentiable, True, inputs, rule, saved)
    outlets |= {at: weakref.ref(one._node) for at, one in enumerate(differentiable) if one is not None and one._node}
    if watchers:
        watchers[-1](op, [arg._array for arg in args if isinstance(arg, Tensor)], list(made.values()))

    results = [made.get(position, output) for position, output in enumerate(outputs)]
    results = [
        output.copy_(result) if _among(output, ctx._dirty) else result for output, result in zip(outputs, results)
    ]
    ctx._dirty = ctx._constant = ()
    return tuple(results)


def _differentiate(
    cls: type[Function],
    ctx: FunctionCtx,
    sources: list[Any],
    outlets: dict[int, weakref.ref[Node]],
    layouts: list[Any],
    places: list[devices.device | None],
    node: Node,
    grads: list[Array],
    needed: list[bool],
    saved: Sequence[Array],
    flow: BackwardPass,
) -> list[Array]:
    recorded = isinstance(flow, RecordedPass)

    def restored(array: Array, source: Any) -> Tensor | None:
        if type(source) is int:
            # The output's own node, while that lives, since its hooks must see the whole gradient
            source = (
                (outlets[source]() or joint.outlet(node, array, source, len(layouts))) if source in outlets else None
            )
        return None if array is None else wrap(array, source)

    def incoming(grad: Array, layout: Any) -> Tensor | None:
        if grad is not None:
            return (grad if recorded else wrap(as_array(grad))).clone()  # `backward` may change it in place
        return zeros(layout[0], dtype=layout[1], device=layout[2]) if layout and ctx._materialize else None

    def call() -> Any:
        ctx.saved_tensors = tuple(map(restored, saved, sources))
        try:
            return cls.backward(ctx, *map(incoming, grads, layouts))
        finally:
            ctx.saved_tensors = ()

    returned = flow.call_user(call)
    shares = list(returned) if isinstance(returned, tuple) else [returned]
    if len(shares) < len(places) or any(share is not None for share in shares[len(places) :]):
        raise RuntimeError(
            f"{cls.__name__}.backward must return {len(places)} gradients, one for each argument, not {len(shares)}"
        )
    for position, (share, place) in enumerate(zip(shares, places)):
        if share is not None and not isinstance(share, Tensor):
            raise TypeError(f"{cls.__name__}.backward must return tensors or None, not a {type(share).__name__}")
        if share is not None and share.device != place:
            whose = "is not a tensor" if place is None else f"is on {place}"
            raise RuntimeError(
                f"{cls.__name__}.backward gave a gradient on {share.device} for argument {position}, which {whose}"
            )
    return [share if recorded or share is None else share._array for share in shares]


def _among(value: Any, tensors: Sequence[Tensor]) -> bool:
    return any(value is tensor for tensor in tensors)


class _Undifferentiable(Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, *depends_on: Any) -> Tensor:
        return value

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise RuntimeError("trying to differentiate twice a function that was marked with @once_differentiable")


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that has no derivative of its own, so that asking for one raises instead of giving zero."""

    @functools.wraps(fn)
    def backward(ctx: Any, *grads: Any) -> Any:
        with no_grad():
            returned = fn(ctx, *grads)
        shares = returned if isinstance(returned, tuple) else (returned,)
        return tuple(
            share if share is None else _Undifferentiable.apply(share, *grads, *ctx.saved_tensors) for share in shares
        )

    return backward
