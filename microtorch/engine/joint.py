"""Ops with one backward function for all their inputs, for when the gradients share work or there are many outputs.

    @joint
    def scaled_sine(x, scale):
        angle = x * scale
        def backward(grad, needed):
            slope = grad * cos(angle)
            return slope * scale, slope * x
        return sin(angle), backward

`backward` may use the inputs and anything computed on the way, but not an output: those may be changed in place.
`needed` says, for each argument, whether its gradient is wanted. With several outputs, `grad` is a list.

The function must be written with operators and ops. For higher derivatives it runs once more, on tensors, so
that what `backward` uses has a history too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import Array, errors, kernels
from microtorch.arrays.quiet import inside_engine, quiet
from microtorch.engine.grad_mode import grad_mode
from microtorch.engine.graph import Node, Saved
from microtorch.engine.op import ALL_RULES, unwrap
from microtorch.engine.tensor_base import TensorBase, wrap

if TYPE_CHECKING:
    from microtorch.engine.backward import BackwardPass

Backward = Callable[[Any, list[bool]], Sequence[Array]]


class JointNode(Node):
    """A node that gets all its inputs' gradients from one call of `rule(node, grad, needed, flow)`."""

    __slots__ = ("rule", "positions", "arity")

    def __init__(
        self, op: str, array: Array, saved: Sequence[Saved], rule: Callable[..., Any], saves_values: bool
    ) -> None:
        self.positions = [position for position, item in enumerate(saved) if item[2] is not None]
        self.arity = len(saved)
        self.rule: Any = rule
        super().__init__(op, array, [(saved[position][2], _unchanged, ()) for position in self.positions], saves_values)

    def backward(self, grad: Any, flow: BackwardPass) -> None:
        needed = [False] * self.arity
        for position, edge in zip(self.positions, self.edges or ()):
            needed[position] = flow.wanted is None or edge[0] in flow.wanted
        grads = self.rule(self, grad, needed, flow)
        for position, (parent, finish, _) in zip(self.positions, self.edges or ()):
            if needed[position] and (share := grads[position]) is not None:
                flow.send(parent, finish(share), shared=share)  # the same array may have gone to two inputs

    def free(self) -> None:
        self.edges = self.rule = None


class Outlet(Node):
    """One of several outputs of a joint node. That node's gradient is a list, with a place for each output."""

    __slots__ = ("position", "count")

    def __init__(self, hub: JointNode, array: Array, position: int, count: int) -> None:
        super().__init__(hub.op, array, [(hub, _unchanged, ())])
        self.position, self.count = position, count

    def backward(self, grad: Array, flow: BackwardPass) -> None:
        for hub, _, _ in self.edges or ():
            if hub not in flow.sums:
                flow.start(hub, [None] * self.count)
            flow.sums[hub][self.position] = grad


def _unchanged(grad: Array) -> Array:
    return grad


class JointRule:
    """The forward function of a joint op, through which its derivative is reached."""

    def __init__(self, forward: Callable[..., tuple[Any, Backward]]) -> None:
        self.forward = self.function = forward
        ALL_RULES.add(self)


def joint(forward: Callable[..., tuple[Any, Backward]], saves_values: bool = True) -> Callable[..., Any]:
    """Declare a function that returns its output, or a tuple of outputs, together with its backward function."""
    name, declared = forward.__name__.strip("_"), JointRule(forward)

    @functools.wraps(forward)
    def call(*args: Any) -> Any:
        for arg in args:
            if isinstance(arg, TensorBase):
                return _apply(name, declared.function, args, saves_values)
        if not inside_engine.get():
            raise errors.not_a_tensor(name, args[0])
        return forward(*args)[0]

    return call


def linear_joint(forward: Callable[..., tuple[Any, Backward]]) -> Callable[..., Any]:
    """`joint`, for an op such as `cat` whose backward function uses shapes alone. Nothing is saved."""
    return joint(forward, saves_values=False)


def _apply(name: str, forward: Callable[..., tuple[Any, Backward]], args: Sequence[Any], saves_values: bool) -> Any:
    arrays, saved, tracked = unwrap(name, args)
    try:
        out, backward = quiet().run(forward, *arrays)
    except Exception as error:
        raise errors.explain(name, arrays, error) from error.__cause__
    several = type(out) is tuple
    results = [wrap(np.asarray(one) if isinstance(one, np.generic) else one) for one in (out if several else [out])]
    if tracked and grad_mode.recording:
        inputs = saved if saves_values else ()
        output_shapes = [result._array.shape for result in results]

        def rule(node: Node, grad: Any, needed: list[bool], flow: BackwardPass) -> Sequence[Array]:
            values = flow.restore(node, inputs)
            if several:
                grad = _with_zeros(grad, output_shapes)
            return (forward(*values)[1] if flow.create_graph and saves_values else backward)(grad, needed)

        node = JointNode(name, results[0]._array, saved, rule, saves_values)
        for position, result in enumerate(results):
            if result._array.dtype.kind == "f":
                result._node = Outlet(node, result._array, position, len(results)) if several else node
    return tuple(results) if several else results[0]


def _with_zeros(grads: list[Array], shapes: list[tuple[int, ...]]) -> list[Array]:
    """`grads`, with zeros for the outputs that nothing used."""
    like = next(grad for grad in grads if grad is not None)
    zeros = like.new_zeros if isinstance(like, TensorBase) else lambda shape: kernels.full(like, shape, 0)  # type: ignore[attr-defined]
    return [zeros(shape) if grad is None else grad for grad, shape in zip(grads, shapes)]
