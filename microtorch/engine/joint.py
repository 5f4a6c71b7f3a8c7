"""Ops with one backward function for all their inputs, for when the gradients share work or there are many outputs.

>>> from microtorch import autograd, cos, sin, tensor
>>> @joint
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

from microtorch.arrays import Array, errors, kernels
from microtorch.arrays.quiet import on_arrays, quiet
from microtorch.engine.arguments import as_array
from microtorch.engine.backward import BackwardPass
from microtorch.engine.grad_mode import is_recording
from microtorch.engine.graph import Edge, Node, Op
from microtorch.engine.higher_order import RecordedPass, with_history
from microtorch.engine.op import unwrap, watchers
from microtorch.engine.tensor_base import TensorBase, wrap

Backward = Callable[[Any, list[bool]], Sequence[Array]]


class JointNode(Node):
    """A node that gets all its inputs' gradients from one call.

    Every edge has that call for its rule, as `rule(node, grad, needed, saved, flow)`, and the same saved values.
    """

    __slots__ = ()

    def backward(self, grad: Any, edges: Sequence[Edge], flow: BackwardPass) -> None:
        wanted = {edge[0] for edge in edges}
        needed = [parent in wanted for parent in self.inputs]
        _, rule, saved = edges[0]
        for parent, is_needed, share in zip(self.inputs, needed, rule(self, grad, needed, saved, flow)):
            if is_needed and share is not None:
                flow.send(parent, share, share)  # type: ignore[arg-type]  # one array may go to two inputs


class Outlet(Node):
    """One of several outputs of a joint node. That node's gradient is a list, with a place for each output."""

    __slots__ = ("__weakref__",)

    def backward(self, grad: Array, edges: Sequence[Edge], flow: BackwardPass) -> None:
        hub, _, (position, count) = edges[0]
        if hub not in flow.sums:
            flow.start(hub, [None] * count)
        grads = flow.sums[hub]
        grads[position] = grad if grads[position] is None else grads[position] + grad


def outlet(hub: Node, array: Array, position: int, count: int) -> Outlet:
    """The node for output number `position` of the `count` that `hub` has."""
    return Outlet(hub.op, array, [(hub, outlet, (position, count))])


def attach(
    op: Op,
    results: Sequence[Any],
    several: bool,
    inputs: list[Node | None],
    rule: Callable[..., Any],
    saved: Sequence[Any],
) -> None:
    """Make a joint node the history of `results`, in which None holds the place of an output with no gradient."""
    node = None
    for position, result in enumerate(results):
        if result is not None and result._array.dtype.kind == "f":
            node = node or JointNode(op, result._array, [(parent, rule, saved) for parent in inputs if parent], inputs)
            result._node = outlet(node, result._array, position, len(results)) if several else node


class JointOp(Op):
    """An op whose derivative is reached through its forward function."""

    def __init__(self, forward: Callable[..., tuple[Any, Backward]], saves_values: bool) -> None:
        super().__init__(forward.__name__.strip("_"), (), saves_values)
        self.forward = forward


def joint(forward: Callable[..., tuple[Any, Backward]], saves_values: bool = True) -> Callable[..., Any]:
    """Declare a function that returns its output, or a tuple of outputs, together with its backward function."""
    this = JointOp(forward, saves_values)

    @functools.wraps(forward)
    def call(*args: Any) -> Any:
        if on_arrays.get() and not any(isinstance(arg, TensorBase) for arg in args):
            return forward(*args)[0]
        values, inputs = unwrap(this, args)
        try:
            out, backward = quiet().run(this.forward, *values)
        except Exception as error:
            raise errors.explain(this.name, values, error) from error.__cause__
        several = type(out) is tuple
        results = [wrap(as_array(one)) for one in out] if several else [wrap(as_array(out))]
        if is_recording() and any(inputs):
            shapes = [result._array.shape for result in results] if several else None
            rule = functools.partial(_differentiate, this, backward, shapes)
            attach(this, results, several, inputs, rule, values if saves_values else ())
        if watchers:
            watchers[-1](this, values, results)
        return tuple(results) if several else results[0]

    return call


def linear_joint(forward: Callable[..., tuple[Any, Backward]]) -> Callable[..., Any]:
    """`joint`, for an op such as `cat` whose backward function uses shapes alone. Nothing is saved."""
    return joint(forward, saves_values=False)


def _differentiate(
    op: JointOp,
    backward: Backward,
    shapes: Any,
    node: Node,
    grad: Any,
    needed: list[bool],
    saved: Sequence[Any],
    flow: BackwardPass,
) -> Sequence[Array]:
    if shapes is not None:  # zeros for the outputs that nothing used
        like = next(one for one in grad if one is not None)
        zeros = like.new_zeros if isinstance(flow, RecordedPass) else lambda shape: kernels.full(like, shape, 0)
        grad = [zeros(shape) if one is None else one for one, shape in zip(grad, shapes)]
    if saved and isinstance(flow, RecordedPass):
        backward = op.forward(*with_history(saved, node.inputs))[1]
    return backward(grad, needed)
