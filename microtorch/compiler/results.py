"""How a replay hands back what the function returned, and the gradients that it set."""

from __future__ import annotations

from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.compiler.dry_run import DryRun
from microtorch.compiler.program import Buffer, Refusal, View
from microtorch.compiler.proxies import Number, Tracer
from microtorch.engine.graph import Node
from microtorch.engine.op import Op
from microtorch.engine.tensor import wrap
from microtorch.tensors import Tensor
from microtorch.tensors.interchange import attributes

_PLAIN = (type(None), bool, int, float, str, dtypes.dtype)


class Results:
    """`lines` of Python that build the results, from the `buffers` in which the kernels leave them."""

    def __init__(self, trace: DryRun) -> None:
        self.trace, self.guards = trace, trace.guards
        self.lines: list[str] = []
        self.buffers: set[Buffer] = set()
        self._views: dict[str, View] = {}
        self._tensors: dict[int, str] = {}
        self._copies: dict[Buffer, str] = {}
        for tensor, grad in trace.grads_set.values():
            self.lines.append(f"{self.guards.found(tensor).variable}._grad = {self._expression(grad)}")
        self.lines.append(f"return {self._expression(trace.result)}")

    def bind(self) -> None:
        """Point the lines at the buffers, now that those have their memory."""
        self.guards.scope |= {name: view.array() for name, view in self._views.items()}

    def _expression(self, value: Any) -> str:
        """An expression that makes this call's `value`."""
        constant, kind = self.guards.constant, type(value)
        if kind is Number:
            return f"{self._name_for(value.array.place)}.item()"
        if isinstance(value, Tensor):
            return self._new_tensor(value) if id(value) in self.trace.made else self.guards.found(value).variable
        if (known := self.guards.variable_of(value)) is not None:
            return known
        if kind in _PLAIN or isinstance(value, np.generic):
            return constant(value)
        is_standard = kind.__module__ in ("builtins", "collections")
        if isinstance(value, dict) and is_standard and not hasattr(value, "default_factory"):
            pairs = [f"({self._expression(key)}, {self._expression(item)})" for key, item in value.items()]
            return f"{constant(kind)}([{', '.join(pairs)}])"
        if isinstance(value, (tuple, list)) and not getattr(value, "__dict__", None):
            items = f"[{', '.join(map(self._expression, value))}]"
            return items if kind is list else f"{constant(getattr(kind, '_make', kind))}({items})"
        raise Refusal(f"it returns a {kind.__name__}")

    def _new_tensor(self, tensor: Tensor) -> str:
        if id(tensor) in self._tensors:
            return self._tensors[id(tensor)]
        node, constant = tensor._node, self.guards.constant
        array = self._new_array(tensor._array)
        if node is not None and not _is_spent(node):
            raise Refusal(
                "its result still has a graph, for a backward pass outside it: compile the whole training step instead"
            )
        if type(tensor) is not Tensor or attributes(tensor) or tensor._grad is not None:
            raise Refusal("it returns a new tensor that has a gradient, attributes or a class of its own")
        name = self._tensors[id(tensor)] = f"t{len(self._tensors)}"
        if node is None:
            self.lines.append(f"{name} = {constant(wrap)}({array})")
        else:
            self.lines.append(f"{name} = {constant(_with_spent_graph)}({array}, {constant(node.op)})")
        return name

    def _new_array(self, traced: Tracer) -> str:
        """The same view of a copy of its buffer, which the next call will not overwrite."""
        buffer, recorder, constant = traced.buffer, self.trace.recorder, self.guards.constant
        if buffer.kind == "input" or buffer in recorder.borrowed:
            raise Refusal("it returns a view of a tensor or array from outside")
        if buffer.kind == "constant":
            buffer.memory = recorder.values[buffer]
        if buffer not in self._copies:
            self._copies[buffer] = f"memory{len(self._copies)}"
            whole = self._name_for(View(buffer, 0, (buffer.size,), (1,)))
            self.lines.append(f"{self._copies[buffer]} = {whole}.copy()")
        shape, dtype, strides = map(constant, (traced.shape, traced.dtype, traced.strides))
        offset = traced.place.offset * traced.itemsize if traced.size else 0
        return f"{constant(np.ndarray)}({shape}, {dtype}, {self._copies[buffer]}, {offset}, {strides})"

    def _name_for(self, view: View) -> str:
        name = self.guards.constant(None)  # until `bind`
        self._views[name] = view
        self.buffers.add(view.buffer)
        return name


def _is_spent(node: Node) -> bool:
    """Whether a backward pass from `node` would come to a part that an earlier one has freed."""
    unexplored, seen = [node], {node}
    while unexplored:
        if (node := unexplored.pop()).saved is None:
            return True
        parents = {parent for parent in node.parents if parent is not None} - seen
        unexplored += parents
        seen |= parents
    return False


def _with_spent_graph(array: np.ndarray, op: Op) -> Tensor:
    return wrap(array, Node(op, (), None, array))
