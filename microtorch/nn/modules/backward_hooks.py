"""A module's backward hooks. Its inputs and its outputs each pass through a function that sees their gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from microtorch.autograd.function import Function
from microtorch.extensions.grad_mode import is_grad_enabled
from microtorch.tensors import Tensor

if TYPE_CHECKING:
    from microtorch.nn.modules.module import Module

Gradients = tuple[Tensor | None, ...]


class BackwardHookFunction(Function):
    """Gives its tensors back. Their gradients go on as `change` returns them."""

    @staticmethod
    def forward(ctx: Any, change: Callable[[Gradients], Gradients], *tensors: Tensor) -> Any:
        ctx.change = change
        ctx.set_materialize_grads(False)
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, *ctx.change(grads)


def _watched(values: Sequence[Any], change: Callable[[Gradients], Gradients]) -> tuple[Any, ...] | None:
    """`values` again, or None if none needs a gradient. `change` gets an entry for each: None for one that has none."""
    places = [at for at, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]

    def in_place_of(items: Sequence[Any], others: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(dict(zip(places, items)).get(at, other) for at, other in enumerate(others))

    def for_tensors(grads: Gradients) -> Gradients:
        changed = change(in_place_of(grads, [None] * len(values)))
        return tuple(changed[at] for at in places)

    if not places or not is_grad_enabled():
        return None
    return in_place_of(BackwardHookFunction.apply(for_tensors, *[values[at] for at in places]), values)


class Call:
    """One call of a module that has backward hooks. Use its `args`, and hand the result to `finish`."""

    def __init__(self, module: Module, args: tuple[Any, ...]) -> None:
        self.module, self.count, self.for_outputs = module, len(args), tuple[Any, ...]()
        watched = _watched(args, self.at_inputs)
        self.watches_inputs, self.args = watched is not None, watched or args

    def finish(self, output: Any) -> Any:
        del self.args  # the graph holds this object, and must hold no tensor that leads into it
        watched = _watched(output if isinstance(output, tuple) else (output,), self.at_outputs)
        if watched is None or not isinstance(output, tuple):
            return output if watched is None else watched[0]
        return output._make(watched) if hasattr(output, "_make") else watched

    def at_outputs(self, grads: Gradients) -> Gradients:
        self.for_outputs = _through(self.module._backward_pre_hooks, grads, lambda hook, now: hook(self.module, now))
        if not self.watches_inputs:
            self.at_inputs((None,) * self.count)
        return self.for_outputs

    def at_inputs(self, grads: Gradients) -> Gradients:
        return _through(self.module._backward_hooks, grads, lambda hook, now: hook(self.module, now, self.for_outputs))


def _through(hooks: Any, grads: Gradients, call: Callable[[Any, Gradients], Any]) -> Gradients:
    for hook in list(hooks.values()):
        if (replaced := call(hook, grads)) is not None:
            if len(replaced) != len(grads):
                raise RuntimeError(f"a backward hook must return {len(grads)} gradients or None, not {len(replaced)}")
            grads = tuple(replaced)
    return grads
