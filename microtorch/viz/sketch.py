"""What there is to show of a graph, whether as text or as a picture."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from microtorch.arrays import Array, errors
from microtorch.arrays.array_mode import array_mode
from microtorch.engine import versions
from microtorch.engine.backward import seed
from microtorch.engine.graph import Node
from microtorch.extensions import outputs
from microtorch.extensions.pruning import PrunedPass
from microtorch.extensions.sparse import dense
from microtorch.nn import Module
from microtorch.tensors import Tensor

Names = Module | Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None
_PLAIN_NAMES = {"rsub": "sub", "true_divide": "div"}
_LONGEST_NAME = 80
_MOST_ELEMENTS = 8  # in a value or a gradient that is shown


@dataclass
class Entry:
    """One value. `op` is empty for a leaf, and the other texts are empty where there is nothing to show."""

    name: str
    op: str
    shape: str
    value: str
    grad: str
    inputs: list[int | str]  # a place in the list of entries, the text of a constant, or "..." for what was cut off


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
    if any(outputs.source(node).saved is None for node in reached):
        notes.append("backward() has freed the rest of this graph: draw it first, or pass retain_graph=True")

    given = dict(names.named_parameters() if isinstance(names, Module) else names or {})
    labels = {one._current_node(): _printable(str(name)) for name, one in given.items() if isinstance(one, Tensor)}
    grads, places = _gradients(tensor, shown), {node: place for place, node in enumerate(shown)}
    values = _values(reached, [tensor, *(one for one in given.values() if isinstance(one, Tensor))])
    entries = [
        Entry(
            name=labels.get(node, ""),
            op=_op_name(node),
            shape=str(list(node.shape)),
            value=_numbers(values.get(node)),
            grad=_numbers(grads.get(node)),
            inputs=_inputs(outputs.source(node), places),
        )
        for node in shown
    ]
    return entries, notes


def _op_name(node: Node) -> str:
    op = outputs.source(node).op
    return "" if op is None else _printable(_PLAIN_NAMES.get(op.name, op.name.removesuffix("_over")))


def _parents(node: Node) -> list[Node]:
    """Each output of an op with several is shown with all that op's inputs."""
    return [parent for parent in outputs.source(node).parents if parent is not None]


def _inputs(node: Node, places: dict[Node, int]) -> list[int | str]:
    saved = _saved_arguments(node)
    operands = {rule.input for rule in node.op.rules} if node.op is not None and saved else set()
    found: list[int | str] = []
    for position, parent in enumerate(node.parents):
        if parent is None:
            found += _constant(node, position, saved[position]) if position in operands else []
        elif parent in places or "..." not in found:
            found.append(places.get(parent, "..."))
    return found


def _constant(node: Node, position: int, value: Any) -> list[str]:
    """A number, or what is known of a tensor that has no node. Nothing for an optional one, which may not be there."""
    if isinstance(value, (int, float)):
        return [f"{value:.4g}"]
    if value is None:
        parameter = list(inspect.signature(node.op.forward).parameters.values())[position]  # type: ignore[union-attr]
        return [] if parameter.default is None or parameter.name == "bias" else ["const"]
    numbers = "" if versions.changed_since(node, value) else _numbers(value)
    return [numbers or f"const{list(value.shape)}"]


def _breadth_first(root: Node) -> list[Node]:
    reached, seen = [root], {root}
    for node in reached:
        for parent in _parents(node):
            if parent not in seen:
                seen.add(parent)
                reached.append(parent)
    return reached


class _WithoutHooks(PrunedPass):
    def finished(self, node: Node, grad: Array) -> Array:
        return dense(grad)


def _gradients(tensor: Tensor, shown: list[Node]) -> dict[Node, Array]:
    """d(tensor) / d(each small node), found without touching any `.grad` or freeing anything."""
    small = {node for node in shown if math.prod(node.shape) <= _MOST_ELEMENTS}
    try:
        return _WithoutHooks(True, small).gradients([seed(tensor)]) if tensor.numel() == 1 else {}
    except RuntimeError:  # a freed or overwritten graph still has a shape worth seeing
        return {}


def _values(nodes: list[Node], at_hand: list[Tensor]) -> dict[Node | None, Array]:
    """A node keeps no value of its own. These are the values that tensors hold, that ops saved, or that follow."""
    values: dict[Node | None, Array] = {}
    for node in nodes:
        for owner, value in zip([*node.parents, node], _saved_arguments(node)):
            if hasattr(value, "strides") and not versions.changed_since(node, value):
                values[owner] = value
    leaves = [node.variable for node in nodes if node.variable is not None]
    values |= {tensor._current_node(): tensor._array for tensor in leaves + at_hand}
    values.pop(None, None)
    for node in sorted(nodes, key=lambda node: node.time):
        if node not in values and math.prod(node.shape) <= _MOST_ELEMENTS:
            values[node] = _computed_again(node, values)
    return values


def _saved_arguments(node: Node) -> Sequence[Any]:
    """What an op with rules saved: a place for each argument, and one for the result."""
    return node.saved or () if node.op is not None and node.op.rules else ()


def _computed_again(node: Node, values: dict[Node | None, Array]) -> Array:
    arguments = [values.get(parent, saved) for parent, saved in zip(node.parents, _saved_arguments(node))]
    if not arguments or any(value is None or versions.changed_since(node, value) for value in arguments):
        return None
    return array_mode().run(node.op.forward, *arguments)  # type: ignore[union-attr]


def _numbers(array: Array) -> str:
    def spelt(item: Any) -> str:
        return f"[{', '.join(map(spelt, item))}]" if isinstance(item, list) else f"{item + 0:.4g}"

    return "" if array is None or not 0 < array.size <= _MOST_ELEMENTS else spelt(array.tolist())


def _printable(name: str) -> str:
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "..."
