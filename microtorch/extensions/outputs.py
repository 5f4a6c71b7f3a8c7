"""Ops with several outputs. The op has one node, and each output has a further node, which selects from that one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

from microtorch.arrays import Array
from microtorch.engine.graph import Node
from microtorch.engine.op import Op, Parents, Shares


class OutputGradients(dict[int, Array]):
    """The gradient of the op's own node: that of each output that has one so far, by position."""

    shape = dtype = None

    def __add__(self, other: OutputGradients) -> Self:
        for position, grad in other.items():
            self[position] = self[position] + grad if position in self else grad
        return self


def paired(parents: Parents, grads: Iterable[Array]) -> Shares:
    """From a gradient or None for each argument, those that have a parent to go to."""
    return [(parent, grad) for parent, grad in zip(parents, grads) if parent is not None and grad is not None]


class _Select(Op):
    def vjp(self, grad: Array, saved: Sequence[Any], parents: Parents) -> Shares:
        (position,) = saved
        return paired(parents, [OutputGradients({position: grad})])


def _output(outputs: Sequence[Array], position: int) -> Array:
    return outputs[position]


OUTPUT = _Select(_output, {}, lambda node: node.parents[0].name())


def node_of_all(op: Op, parents: Parents, saved: Sequence[Any]) -> Node:
    """The node for all the outputs of `op` together. Its `vjp` will get `OutputGradients`."""
    return Node(op, parents, saved, OutputGradients())


def node_of_one(of_all: Node, position: int, array: Array) -> Node:
    """The node for `array`, the output at `position`."""
    return Node(OUTPUT, [of_all], [position], array)


def source(node: Node) -> Node:
    """The node of the op that computed the value of `node`."""
    return node.parents[0] or node if node.op is OUTPUT else node
