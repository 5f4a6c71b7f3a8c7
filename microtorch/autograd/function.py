"""`Function`: PyTorch's way to give an operation a derivative of your own."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from microtorch.arrays import Array, memory
from microtorch.engine.graph import Node, this_thread
from microtorch.engine.op import Op, Parents, Shares, apply
from microtorch.engine.tensor import wrap
from microtorch.extensions import hooks, outputs
from microtorch.extensions.declaring import array_of
from microtorch.extensions.grad_mode import no_grad
from microtorch.extensions.views import not_a_view
from microtorch.tensors import Tensor
from microtorch.tensors.creation import zeros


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
        return apply(_FunctionOp(cls), args)


class _FunctionOp(Op):
    """One use of a `Function`, whose own `forward` and `backward` work on tensors."""

    def __init__(self, function: type[Function]) -> None:
        super().__init__(Function.forward, {}, f"{function.__name__}Backward")
        self.function, self.name = function, function.__name__

    def unwrap(self, args: Sequence[Any]) -> tuple[list[Any], Parents]:
        return list(args), [arg._current_node() if isinstance(arg, Tensor) else None for arg in args]

    def run(self, values: list[Any]) -> tuple[Any, FunctionCtx]:
        function = self.function
        ctx = FunctionCtx(tuple([isinstance(arg, Tensor) and arg.requires_grad for arg in values]))
        with no_grad():
            returned = function.forward(*values) if function.setup_context else function.forward(ctx, *values)
            if function.setup_context:
                function.setup_context(ctx, tuple(values), returned)
        return returned, ctx

    def record(self, args: Sequence[Any], values: list[Any], parents: Parents, out: Any) -> Any:
        returned, ctx = out
        if not (this_thread.recording and any(parents)):
            return returned
        given = returned if isinstance(returned, tuple) else (returned,)
        results = _own_tensors(given, args)
        call = _Call(self.function, ctx, args, given, results)
        self.saves_values = bool(call.arrays)
        node = outputs.node_of_all(self, parents, [call, *call.arrays])
        call.node, call.arrays, ctx.saved_tensors = weakref.ref(node), [], ()
        for position, (output, result) in enumerate(zip(given, results)):
            if isinstance(result, Tensor) and result.is_floating_point() and not _among(output, ctx._constant):
                result._node = outputs.node_of_one(node, position, result._array)
                call.output_nodes[position] = weakref.ref(result._node)
            if _among(output, ctx._dirty):
                results[position] = output.copy_(result)
        ctx._dirty = ctx._constant = ()
        return tuple(results) if isinstance(returned, tuple) else results[0]

    def vjp(self, grad: Any, saved: Sequence[Any], parents: Parents) -> Shares:
        call, *arrays = saved
        incoming = {position: hooks.for_user(one) for position, one in grad.items()}
        shares = hooks.call_user(call.backward, incoming, list(map(array_of, arrays)))
        return outputs.paired(parents, map(hooks.from_user, shares))


def _own_tensors(given: Sequence[Any], args: Sequence[Any]) -> list[Any]:
    """What `forward` gave, with each tensor in a form that can take a new history."""
    seen, results = [arg._array for arg in args if isinstance(arg, Tensor)], list(given)
    for position, output in enumerate(given):
        if not isinstance(output, Tensor):
            continue
        array = output._array
        if any(memory.shared(array, other) for other in seen):
            results[position] = wrap(array.copy())  # as a view of an argument, it could lose this derivative
        elif output.requires_grad:
            results[position] = wrap(array)
        else:
            not_a_view(output)  # the very tensor, so that it has its history if `ctx` keeps it as an attribute
        seen.append(array)
    return results


class _Call:
    """What one use of a `Function` leaves for its backward pass. It holds no output, which would make a cycle."""

    node: weakref.ref[Node]

    def __init__(
        self, function: type[Function], ctx: FunctionCtx, args: Sequence[Any], given: Sequence[Any], results: list[Any]
    ) -> None:
        self.function, self.ctx = function, ctx
        self.devices = [arg.device if isinstance(arg, Tensor) else None for arg in args]
        self.layouts = [(one.shape, one.dtype, one.device) if isinstance(one, Tensor) else None for one in results]
        self.output_nodes: dict[int, weakref.ref[Node]] = {}
        # A saved output is known by its position. Any other saved tensor keeps the node that it has.
        unchanged = [arg for arg in args if not _among(arg, ctx._dirty)]
        positions = {id(one): at for at, one in enumerate(given) if one is not None and not _among(one, unchanged)}
        self.origins: list[Any] = []
        self.arrays: list[Array] = []
        for tensor in ctx.saved_tensors:
            position = positions.get(id(tensor))
            self.origins.append(tensor._current_node() if position is None and tensor is not None else position)
            self.arrays.append(array_of(tensor if position is None else results[position]))

    def backward(self, incoming: dict[int, Tensor], arrays: list[Array]) -> list[Tensor | None]:
        """The user's gradients for the arguments, checked."""
        ctx, name = self.ctx, f"{self.function.__name__}.backward"
        grads = [incoming[at] if at in incoming else self._unused(layout) for at, layout in enumerate(self.layouts)]
        ctx.saved_tensors = tuple(map(self._restored, arrays, self.origins))
        try:
            returned = self.function.backward(ctx, *grads)
        finally:
            ctx.saved_tensors = ()
        shares, count = list(returned) if isinstance(returned, tuple) else [returned], len(self.devices)
        if len(shares) < count or any(share is not None for share in shares[count:]):
            raise RuntimeError(f"{name} must return {count} gradients, one for each argument, not {len(shares)}")
        for position, (share, device) in enumerate(zip(shares, self.devices)):
            if share is not None and not isinstance(share, Tensor):
                raise TypeError(f"{name} must return tensors or None, not a {type(share).__name__}")
            if share is not None and share.device != device:
                whose = "is not a tensor" if device is None else f"is on {device}"
                raise RuntimeError(f"{name} gave a gradient on {share.device} for argument {position}, which {whose}")
        return shares

    def _unused(self, layout: Any) -> Tensor | None:
        return zeros(layout[0], dtype=layout[1], device=layout[2]) if layout and self.ctx._materialize else None

    def _restored(self, array: Array, origin: Any) -> Tensor | None:
        if type(origin) is not int:
            return None if array is None else wrap(array, origin)
        if origin not in self.output_nodes:  # it is not differentiable
            return wrap(array)
        # The output's own node, while that lives, since its hooks must see the whole gradient
        return wrap(array, self.output_nodes[origin]() or outputs.node_of_one(self.node(), origin, array))  # type: ignore[arg-type]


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
