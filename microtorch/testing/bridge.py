"""Another library's function as a microtorch `Function`, whose backward is that library's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from microtorch.autograd.function import Function
from microtorch.tensors import Tensor
from microtorch.tensors.creation import tensor
from microtorch.tensors.trees import mapped
from microtorch.testing.libraries import Foreign, Values
from microtorch.testing.probe import floating_tensors

# From inputs to outputs, both in the other library. The flag says whether the outputs will be differentiated.
Computation = Callable[[Values, bool], Values]


class _Bridge(Function):
    @staticmethod
    def forward(ctx: Any, library: Foreign, compute: Computation, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.library, ctx.compute = library, compute
        ctx.save_for_backward(*inputs)
        with library.settings():
            outputs = compute([_exported(library, input, True) for input in inputs], False)
            return tuple(tensor(library.to_numpy(output)) for output in outputs)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        """The gradients are one more function in that library, so second derivatives cross the same bridge."""
        library, compute, count = ctx.library, ctx.compute, len(ctx.saved_tensors)

        def gradients(both: Values, create_graph: bool) -> Values:
            return library.vjp(lambda inputs: compute(inputs, True), both[:count], both[count:], create_graph)

        return None, None, *_Bridge.apply(library, gradients, *ctx.saved_tensors, *incoming)


def call_across(library: Foreign, function: Any, arguments: Values, parameters: dict[str, Tensor]) -> Any:
    """The floating-point outputs of `function(*arguments)`, computed in `library`."""

    def compute(inputs: Values, _: bool) -> Values:
        given = iter(inputs)

        def export(one: Any) -> Any:
            if not isinstance(one, Tensor):
                return one
            return next(given) if one.requires_grad else _exported(library, one, False)

        return library.call(function, *mapped(export, (arguments, parameters)))

    checked = [one for one in floating_tensors((arguments, parameters)) if one.requires_grad]
    return _Bridge.apply(library, compute, *checked)


def _exported(library: Foreign, one: Tensor, is_checked: bool) -> Any:
    return library.from_numpy(one.numpy(force=True).copy(order="K"), is_checked)
