"""From the tensors that a trace ended with to real ones: the same views of the same values, and the same graph."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from microtorch.arrays import memory
from microtorch.compiler.capture.deferred import Deferred
from microtorch.compiler.capture.operands import Inputs
from microtorch.compiler.program.steps import Buffer
from microtorch.compiler.program.tracers import Tracer
from microtorch.engine import versions
from microtorch.engine.graph import Node, tick
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions import views
from microtorch.extensions.joint import JointOp
from microtorch.tensors import Tensor

# These reach the fields of a deferred tensor too.
_SET_ARRAY, _SET_NODE, _SET_BASE = (vars(TensorBase)[name].__set__ for name in ("_array", "_node", "_base"))


class _Array(NamedTuple):
    buffer: Buffer
    layout: tuple[Any, ...]  # shape, dtype, offset in bytes, strides
    is_stale: bool  # it is saved in a node, and was overwritten afterwards
    alias: int  # if it shows the buffer through a `.data`, the id of that; or else 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout[0]

    @property
    def dtype(self) -> np.dtype:
        return self.layout[1]

    def within(self, block: np.ndarray, start: int = 0) -> np.ndarray:
        shape, dtype, offset, strides = self.layout
        return np.ndarray(shape, dtype, block, start + offset, strides)


class _Tensor(NamedTuple):
    array: _Array
    node: Node | int | None  # a number stands for the node of that input
    base: int | None  # the id of another tensor of the trace


class Results:
    """What there is at one stop of a trace. It holds no tracer, so the trace can go on without it."""

    def __init__(self, held: dict[int, Any], inputs: dict[int, Any]) -> None:
        """`held` are the tensors that the program holds, by slot number; `inputs` are those of the path."""
        self.inputs = {id(tensor): number for number, tensor in inputs.items()}
        leaves = {tensor._node: number for number, tensor in inputs.items() if tensor._node is not None}
        self.slots = {number: id(tensor) for number, tensor in held.items()}
        nodes = self._copied_graph([tensor._current_node() for tensor in held.values()], leaves)
        self.tensors: dict[int, _Tensor] = {}
        for tensor in held.values():
            base = views.base_of(tensor)
            for one in (tensor,) if id(base) in self.inputs else (tensor, base):
                node = leaves.get(one._node, nodes.get(one._node))
                self.tensors[id(one)] = _Tensor(_place(one._array), node, None if one is base else id(base))
        self.in_order = list(nodes.values())
        for rank, node in enumerate(self.in_order):  # from now on, how long before a tick its lazy copies are made
            node.time = 1 / (rank + 2)  # type: ignore[assignment]
        self.leaf_numbers: set[Any] = {one for node in self.in_order for one in node.parents if isinstance(one, int)}
        self.values: dict[int, np.ndarray] = {}  # by slot number, where each value lies; unless that is in an input
        # By slot number: tensors that need only a copy of their values; views; and those that need more than a node
        self.simple: list[tuple[int, np.ndarray, Any]] = []
        self.shared: list[int] = []
        self.if_alone: dict[int, tuple[int, np.ndarray, Any]] = {}  # a view is simple if no other one is held
        self.awkward: list[int] = []

    @staticmethod
    def _copied_graph(roots: list[Node | None], leaves: dict[Any, int]) -> dict[Any, Node]:
        copies: dict[Any, Node] = {}
        for node in graph_behind([node for node in roots if node is not None]):
            if node in leaves:
                continue
            saved = node.saved
            if saved is not None and isinstance(node.op, JointOp) and node.op.saves_values:
                saved = [*saved[:-1], (None, saved[-1][1])]  # its backward function holds tracers, and is made anew
            saved = _mapped(saved, Tracer, lambda one, node=node: _place(one, versions.changed_since(node, one)))  # type: ignore[misc]
            parents: Any = [leaves.get(parent, copies.get(parent)) for parent in node.parents]
            copies[node] = Node(node.op, parents, saved, node)
        return copies

    def bind(self) -> None:
        """Note where the values lie, now that the buffers have their memory."""
        with_values: set[Any] = set()  # the nodes that saved an array, or that lead to one which did
        for model in self.in_order:
            arrays: list[_Array] = []
            _mapped(model.saved, _Array, arrays.append)
            if arrays or not with_values.isdisjoint(model.parents):
                with_values.add(model)
        users = collections.Counter(self.tensors[key].array.buffer for key in self.slots.values())
        for number, key in self.slots.items():
            array, node, base = self.tensors[key]
            if array.buffer.memory is not None:
                self.values[number] = values = array.within(array.buffer.memory)
            if array.buffer.memory is None or node in with_values or (base and self.tensors[base].node in with_values):
                self.awkward.append(number)
            elif values.copy("K").strides != values.strides:
                self.shared.append(number)
            elif users[array.buffer] == 1:
                self.simple.append((number, values, node))
            else:
                self.shared.append(number)
                self.if_alone[number] = number, values, node

    def real(self, inputs: Inputs, held: list[Any]) -> dict[int, Any]:
        """Real tensors, by slot number. Those that are in `held` are filled in, and the others are made."""
        arrays = _Arrays(inputs.arrays)
        nodes: dict[Any, Any] = {None: None} | {number: node for number, (_, _, node) in enumerate(inputs.sources)}
        for node in self.in_order:
            nodes[node] = Node(
                node.op, [nodes[one] for one in node.parents], _mapped(node.saved, _Array, arrays.at), node
            )
        for array in arrays.stale:
            versions.stamp(array)
        made = {key: wrap(None) if held[number] is None else held[number] for number, key in self.slots.items()}
        bases = {
            key: views.base_of(inputs.as_used(self.inputs[key]))
            for _, _, key in self.tensors.values()
            if key in self.inputs
        }
        self._fill(made, bases, arrays, nodes.__getitem__)
        return {number: made[key] for number, key in self.slots.items()}

    def _fill(
        self, tensors: dict[int, Any], bases: dict[Any, Any], arrays: _Arrays, node_for: Callable[[Any], Any]
    ) -> None:
        """Give `tensors` their fields. A base that is neither among them nor in `bases` is made."""
        known, waiting = {None: None} | bases | tensors, list(tensors)
        for key in waiting:
            place, origin, base = self.tensors[key]
            if base not in known:
                known[base] = wrap(None)
                waiting.append(base)  # type: ignore[arg-type]
            _SET_ARRAY(known[key], arrays.at(place))
            _SET_NODE(known[key], node_for(origin))
            _SET_BASE(known[key], known[base])

    def finish(self, leaves: dict[Any, Any], slots: list[weakref.ref[Any]]) -> bool:
        """`real`, but quicker, to end a path whose `leaves` had these nodes. False if an awkward tensor is held."""
        for number in self.awkward:
            if slots[number]() is not None:
                return False
        leaves["now"], simple = tick(), self.simple
        if shared := self.shared and [number for number in self.shared if type(slots[number]()) is Deferred]:
            if len(shared) == 1 and shared[0] in self.if_alone:
                simple = [*simple, self.if_alone[shared[0]]]
            else:
                held = {self.slots[number]: tensor for number in shared if (tensor := slots[number]()) is not None}
                self._fill(held, {}, _Arrays([]), lambda model: model and lazy_node(model, leaves))
                for tensor in held.values():
                    tensor.__class__, tensor._grad = Tensor, None
        for number, values, model in simple:
            if type(tensor := slots[number]()) is Deferred:
                tensor._mt_array, tensor._mt_node = values.__copy__(), model and lazy_node(model, leaves)
                tensor.__class__ = Tensor  # type: ignore[assignment]
                tensor._base = tensor._grad = None
        return True


class _Arrays:
    """Real arrays for places. Those in one buffer are views of one copy of it, or of the input that it stands for."""

    def __init__(self, inputs: list[np.ndarray]) -> None:
        self.inputs = inputs
        self.stale: list[np.ndarray] = []
        self.blocks: dict[Buffer | int, np.ndarray] = {}  # by buffer, or by alias

    def at(self, place: _Array) -> np.ndarray:
        buffer, blocks = place.buffer, self.blocks
        if place.is_stale:
            self.stale.append(np.empty(place.shape, place.dtype))
            return self.stale[-1]
        if buffer not in blocks:
            blocks[buffer] = buffer.memory.copy() if buffer.position is None else self.inputs[buffer.position]  # type: ignore[union-attr]
        block = blocks.setdefault(place.alias, memory.disowned(blocks[buffer])) if place.alias else blocks[buffer]
        return place.within(block) if buffer.position is None else _view_of(block, place)


class _LazyNode(Node):
    """A copy of a node of the trace. A spent graph is seldom looked at, so its fields are found only on demand."""

    __slots__ = ("model", "graph")
    model: Node
    graph: dict[Any, Any]  # the time; each leaf's real node, by its number; a weak reference to each copy, by its model

    def __getattr__(self, name: str) -> Any:
        if name == "time":
            return self.graph["now"] - self.model.time
        if name != "parents":
            return getattr(object.__getattribute__(self, "model"), name)
        self.parents = [
            self.graph.get(one) if type(one) is not Node else self.copy_of(one) for one in self.model.parents
        ]
        return self.parents

    def copy_of(self, model: Node) -> Node:
        return (model in self.graph and self.graph[model]()) or lazy_node(model, self.graph)


_LazyNode.__name__ = "Node"


def lazy_node(model: Node, graph: dict[Any, Any]) -> Node:
    """A copy of `model`, as a part of `graph`."""
    node = object.__new__(_LazyNode)
    node.model, node.graph, graph[model] = model, graph, weakref.ref(node)
    return node


def graph_behind(roots: list[Node]) -> list[Node]:
    """`roots` and all the nodes that they lead to, oldest first."""
    reached, seen = list(set(roots)), {None, *roots}
    for node in reached:
        reached += (new := set(node.parents) - seen)  # type: ignore[arg-type]
        seen |= new
    return sorted(reached, key=attrgetter("time"))


def _place(tracer: Tracer, is_stale: bool = False) -> _Array:
    buffer = tracer.buffer
    if buffer.kind == "constant":
        buffer = tracer.recorder.frozen_copy(buffer)
    offset = tracer.place.offset * tracer.itemsize if tracer.size else 0
    alias = id(owner) if (owner := memory.owner(tracer)).is_disowned else 0
    return _Array(buffer, (tracer.shape, tracer.dtype, offset, tracer.strides), is_stale, alias)


def _view_of(array: np.ndarray, place: _Array) -> np.ndarray:
    """The view of an input's `array`, made so that NumPy names the same owner for both."""
    if place.layout == (array.shape, array.dtype, 0, array.strides):
        return array[...]
    owner = memory.owner(array)
    block = owner.transpose(np.argsort(owner.strides)[::-1])
    if block.flags.c_contiguous:
        return place.within(block, memory.address(array) - memory.address(owner))
    first = np.lib.stride_tricks.as_strided(array, (place.layout[2] // array.itemsize + 1,), (array.itemsize,))[-1:]
    return np.lib.stride_tricks.as_strided(first, place.shape, place.layout[3])


def _mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """`value`, with each item of `kind` changed, however deep it lies in plain lists and tuples."""
    if type(value) is kind:
        return change(value)
    return type(value)(_mapped(item, kind, change) for item in value) if type(value) in (list, tuple) else value
