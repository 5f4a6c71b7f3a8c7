"""The graph that a computation leaves behind: one node for each result, with an edge to each of its inputs.

Edges point from results back to inputs, and from node to node, never to a tensor. So there are no reference
cycles, and a graph disappears as soon as the last tensor that leads into it does.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from microtorch.arrays import Array

if TYPE_CHECKING:
    from microtorch.engine.backward import BackwardPass
    from microtorch.tensors import Tensor

# One clock dates every node and every in-place write. A node is always newer than its inputs.
tick = itertools.count(1).__next__


class Version:
    """When a block of memory was last written in place. Tensors that share memory share one of these."""

    written_at = 0


# An argument as an op saw it: its array, that array's version, and its node. A number has no version or node.
Saved: TypeAlias = tuple[Any, Version | None, Any]
OWN_NODE = object()  # stands for the node of a saved result: a node that pointed to itself would be a cycle

# An input's node, the rule that gives that input's gradient, and the values that the rule needs.
Edge: TypeAlias = tuple["Node", Callable[..., Array], Sequence[Saved]]


class Patch(NamedTuple):
    """A gradient that is zero outside `index`. Left unbuilt, it lets `x[t]` cost a row rather than all of `x`."""

    values: Array
    index: tuple[Any, ...]  # type: ignore[assignment]


class Node:
    """One value in the graph; a tensor's `grad_fn`. A leaf, such as a parameter, has no edges."""

    __slots__ = ("op", "edges", "saves_values", "time", "shape", "dtype", "hooks", "keeper")

    def __init__(self, op: str | None, array: Array, edges: Sequence[Edge] = (), saves_values: bool = False) -> None:
        self.op = op  # None for a leaf
        self.edges: Sequence[Edge] | None = edges  # None once a backward pass has freed them
        self.saves_values = saves_values
        self.time = tick()
        self.shape, self.dtype = array.shape, array.dtype
        self.hooks: dict[int, Callable[[Tensor], Tensor | None]] | None = None
        self.keeper: weakref.ref[Any] | None = None  # the tensor whose `.grad` gets this node's gradient

    def backward(self, grad: Array, flow: BackwardPass) -> None:
        """The chain rule: turn the gradient of this value into a gradient for each input."""
        assert self.edges is not None
        for parent, rule, saved in self.edges:
            if flow.wanted is None or parent in flow.wanted:
                flow.send(parent, rule(grad, *flow.restore(self, saved)), grad)

    def free(self) -> None:
        """Let go of the saved values, and of the graph behind them."""
        self.edges = None

    def name(self) -> str:
        """What PyTorch calls this node, such as "MulBackward0"."""
        from microtorch.printing import node_name

        return node_name(self)

    @property
    def next_functions(self) -> tuple[tuple[Node, int], ...]:
        """The nodes of the inputs that require gradients, paired with 0 as in PyTorch."""
        return tuple((edge[0], 0) for edge in self.edges or ())

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"
