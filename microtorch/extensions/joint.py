"""Ops with one backward function for all their inputs, for when the gradients share work or there are many outputs.

>>> from microtorch import autograd, cos, sin, tensor
>>> @joint()
... def scaled_sine(x, scale):
...     angle = x * scale
...     def backward(grad, needed):
...         slope = grad * cos(angle)
...         return slope * scale, slope * x
...     return sin(angle), backward
>>> x = tensor(0.0, requires_grad=True)
>>> autograd.grad(scaled_sine(x, 3.0), x)
(tensor(3.),)

`backward` may use the inputs and anything computed on the way, but not an output: those may be changed in place.
`needed` says, for each argument, whether its gradient is wanted. With several outputs, `grad` is a list.

The function must be written with operators and ops. For higher derivatives it runs once more, on tensors, so
that what `backward` uses has a history too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from microtorch.arrays import Array, kernels
from microtorch.arrays.array_mode import as_array, in_array_mode
from microtorch.engine.graph import Node, this_thread
from microtorch.engine.op import Op, Parents, Shares, apply
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions import outputs
from microtorch.extensions.declaring import Printed

Backward = Callable[[Any, list[bool]], Sequence[Array]]


class JointOp(Op):
    """An op whose forward function returns its output, or a tuple of outputs, together with its backward function."""

    def record(self, args: Sequence[Any], values: list[Any], parents: Parents, out: Any) -> Any:
        result, backward = out
        is_recorded = this_thread.recording and any(parents)
        if type(result) is not tuple:
            if not is_recorded or result.dtype.kind != "f":
                return wrap(as_array(result))
            return wrap(as_array(result), Node(self, parents, self._saved(values, backward, None), result))
        if not is_recorded:
            return tuple(map(wrap, result))
        node = outputs.node_of_all(self, parents, self._saved(values, backward, [one.shape for one in result]))
        return tuple([wrap(one, outputs.node_of_one(node, at, one)) for at, one in enumerate(result)])

    def _saved(self, values: list[Any], backward: Backward, output_shapes: Any) -> list[Any]:
        return [*values, (backward, output_shapes)] if self.saves_values else [(backward, output_shapes)]

    def vjp(self, grad: Any, saved: Sequence[Any], parents: Parents) -> Shares:
        backward, output_shapes = saved[-1]
        if output_shapes is not None:  # zeros for the outputs that nothing used
            like = next(iter(grad.values()))
            zeros = functools.partial(kernels.full, like, value=0) if in_array_mode() else like.new_zeros
            grad = [grad[at] if at in grad else zeros(shape) for at, shape in enumerate(output_shapes)]
        if backward is None or (self.saves_values and not in_array_mode()):  # see `inplace._rescue` and the compiler
            backward = self.forward(*saved[:-1])[1]
        return outputs.paired(parents, backward(grad, [parent is not None for parent in parents]))

    def as_function(self) -> Callable[..., Any]:
        @functools.wraps(self.forward)
        def call(*args: Any) -> Any:
            if in_array_mode() and not any(isinstance(arg, TensorBase) for arg in args):
                return self.forward(*args)[0]
            return apply(self, args)

        return call


def joint(printed: Printed = None, /, saves_values: bool = True) -> Callable[[Any], Callable[..., Any]]:
    """Declare a `JointOp`. One whose backward function uses shapes alone, as that of `cat` does, saves no values."""

    def declare(forward: Callable[..., tuple[Any, Backward]]) -> Callable[..., Any]:
        op = JointOp(forward, {}, printed)
        op.saves_values = saves_values
        return op.as_function()

    return declare
