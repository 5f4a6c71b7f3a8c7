"""What there is to show of a graph, whether as text or as a picture."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from microtorch.arrays import Array, errors, kernels
from microtorch.engine import versions
from microtorch.engine.backward import BackwardPass
from microtorch.engine.graph import TINY, Node
from microtorch.engine.joint import Outlet
from microtorch.nn import Module
from microtorch.tensors import Tensor

Names = Module | Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None
_LONGEST_NAME = 80


@dataclass
class Entry:
    """One value. `op` is empty for a leaf, and the other texts are empty where there is nothing to show."""

    name: str
    op: str
    shape: str
    value: str
    grad: str
    inputs: list[int | None]  # places in the list of entries; None for an input that was cut off


def sketch(tensor: Tensor, names: Names, max_nodes: int) -> tuple[list[Entry], list[str]]:
    """The nodes nearest to `tensor`, oldest first, and notes on what is left out."""
    if not isinstance(tensor, Tensor):
        raise errors.not_a_tensor("viz", tensor)
    root = tensor._current_node()
    if root is None:
        raise ValueError(
            "this tensor has no graph: none of its inputs has requires_grad=True, or it was made under no_grad"
        )
    if max_nodes < 1:
        raise ValueError(f"max_nodes must be at least 1, not {max_nodes}")
    reached = _breadth_first(root)
    shown = sorted(reached[:max_nodes], key=lambda node: node.time)
    notes = (
        [f"{len(reached) - len(shown):,} more nodes are not shown: raise max_nodes"]
        if len(reached) > len(shown)
        else []
    )
    if any(_source(node).edges is None for node in reached):
        notes.append("backward() has freed the rest of this graph: draw it first, or pass retain_graph=True")

    given = dict(names.named_parameters() if isinstance(names, Module) else names or {})
    labels = {one._current_node(): _printable(str(name)) for name, one in given.items() if isinstance(one, Tensor)}
    grads, places = _gradients(tensor, root, shown), {node: place for place, node in enumerate(shown)}
    entries = [
        Entry(
            name=labels.get(node, ""),
            op="" if node.op is None else _printable(node.op.name.removesuffix("Backward").removesuffix("_over")),
            shape=str(list(node.shape)),
            value=_numbers(tensor._array if node is root else _value(node)),
            grad=_numbers(grads.get(node)),
            inputs=[places.get(parent) for parent in _parents(node)],
        )
        for node in shown
    ]
    return entries, notes


def _source(node: Node) -> Node:
    """The node that has the edges: each output of an op with several is shown with all that op's inputs."""
    return node.edges[0][0] if isinstance(node, Outlet) and node.edges else node


def _parents(node: Node) -> list[Node]:
    return [edge[0] for edge in _source(node).edges or ()]


def _breadth_first(root: Node) -> list[Node]:
    reached, seen = [root], {root}
    for node in reached:
        for parent in _parents(node):
            if parent not in seen:
                seen.add(parent)
                reached.append(parent)
    return reached


class _WithoutHooks(BackwardPass):
    def hooked(self, node: Node, grad: Array) -> Array:
        return grad


def _gradients(tensor: Tensor, root: Node, shown: list[Node]) -> dict[Node, Array]:
    """d(tensor) / d(each small node), found without touching any `.grad` or freeing anything."""
    small = {node for node in shown if math.prod(node.shape) <= TINY}
    try:
        return (
            _WithoutHooks().run([(root, kernels.one_like(tensor._array))], True, small) if tensor.numel() == 1 else {}
        )
    except RuntimeError:  # a freed or overwritten graph still has a shape worth seeing
        return {}


def _value(node: Node) -> Array:
    leaf = node.keeper() if node.op is None and node.keeper else None
    if leaf is not None:
        return leaf._array
    return None if versions.changed_since(node, node.value) else node.value


def _numbers(array: Array) -> str:
    def spelt(item: Any) -> str:
        return f"[{', '.join(map(spelt, item))}]" if isinstance(item, list) else f"{item + 0:.4g}"

    return "" if array is None or not 0 < array.size <= TINY else spelt(array.tolist())


def _printable(name: str) -> str:
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "..."
