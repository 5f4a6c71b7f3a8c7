"""The graph that a computation leaves behind: one node for each result, with an edge to each of its inputs.

Edges point from results back to inputs, and from node to node, never to a tensor. So there are no reference
cycles, and a graph disappears as soon as the last tensor that leads into it does.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from microtorch.arrays import Array

if TYPE_CHECKING:
    from microtorch.engine.backward import BackwardPass

# One clock dates every node and every in-place write. A node is always newer than its inputs.
tick = itertools.count(1).__next__

TINY = 8  # elements

# An input's node, the rule that gives that input's gradient, and the values saved for the rule.
Edge: TypeAlias = tuple["Node", Callable[..., Array], Sequence[Any]]

# An input's position, its rule, a function that picks out the values to save, and whether `input_shape` is one.
Rule: TypeAlias = tuple[int, Callable[..., Array], Callable[[Sequence[Any]], Sequence[Any]], bool]


class Op:
    """A kind of computation: its name and its derivative rules."""

    def __init__(self, name: str, rules: Sequence[Rule] = (), saves_values: bool = False) -> None:
        self.name, self.rules = name, rules
        self.saves_values = saves_values  # if so, a backward pass frees its nodes
        self.picks = {rule: pick for _, rule, pick, _ in rules}  # for higher_order.py


class Node:
    """One value in the graph; a tensor's `grad_fn`. A leaf, such as a parameter, has no op and no edges."""

    __slots__ = ("op", "edges", "inputs", "time", "shape", "dtype", "hooks", "keeper", "value")

    def __init__(
        self, op: Op | None, array: Array, edges: Sequence[Edge] = (), inputs: Sequence[Node | None] = ()
    ) -> None:
        self.op = op
        self.edges: Sequence[Edge] | None = edges  # None once a backward pass has freed them
        self.inputs = inputs  # for each argument of the op, its node or None
        self.time = tick()
        self.shape, self.dtype = array.shape, array.dtype
        self.hooks: dict[int, Callable[..., Any]] | None = None
        self.keeper: weakref.ref[Any] | None = None  # the tensor whose `.grad` gets this node's gradient
        # A tiny value is kept for pictures of the graph, unless that would keep a large base alive.
        self.value = array if array.size <= TINY and (array.base is None or _is_small(array.base)) else None

    def backward(self, grad: Array, edges: Sequence[Edge], flow: BackwardPass) -> None:
        """The chain rule: turn the gradient of this value into a gradient for each input."""
        for parent, rule, saved in edges:
            flow.send(parent, rule(grad, *saved), grad)

    def name(self) -> str:
        """What PyTorch calls this node, such as "MulBackward0"."""
        from microtorch.printing import node_name

        return node_name(self)

    @property
    def next_functions(self) -> tuple[tuple[Node, int], ...]:
        """The nodes of the inputs that require gradients, paired with 0 as in PyTorch."""
        return tuple((edge[0], 0) for edge in self.edges or ())

    @property
    def variable(self) -> Any:
        """For a leaf's node, the leaf."""
        return self.keeper and self.keeper()

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


def _is_small(base: Any) -> bool:
    return hasattr(base, "size") and base.size <= 8 * TINY


class Patch:
    """A gradient that is zero outside `index`. Left unbuilt, it lets `x[t]` cost one row rather than all of `x`."""

    __slots__ = ("values", "index")
    shape = None

    def __init__(self, values: Array, index: tuple[Any, ...]) -> None:
        self.values, self.index = values, index
