"""From the tensors that a trace ended with to real ones: the same views of the same values, and the same graph."""

from __future__ import annotations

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
from microtorch.engine.tensor import wrap
from microtorch.extensions import views
from microtorch.extensions.joint import JointOp
from microtorch.tensors import Tensor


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
        self.simple: list[tuple[int, np.ndarray, Any]] = []  # tensors that need only a copy of their values, and a node
        self.awkward: list[int] = []  # the numbers of the others
        self.sharing: list[list[int]] = []  # simple ones that lie in one buffer, so that only one may be copied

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
        tensors = {number: self.tensors[key] for number, key in self.slots.items()}
        for number, (array, _, _) in tensors.items():
            if array.buffer.memory is not None:
                self.values[number] = array.within(array.buffer.memory)
        # Usually each tensor has a buffer to itself, and what is left of the graph holds no values.
        arrays: list[_Array] = []
        _mapped([node.saved for node in self.in_order], _Array, arrays.append)
        by_buffer: dict[Buffer, list[int]] = {}
        for number, (array, node, _) in tensors.items():
            if arrays or (values := self.values.get(number)) is None or values.copy("K").strides != values.strides:
                self.awkward.append(number)
            else:
                self.simple.append((number, values, node))
                by_buffer.setdefault(array.buffer, []).append(number)
        self.sharing = [numbers for numbers in by_buffer.values() if len(numbers) > 1]

    def real(self, inputs: Inputs, held: list[Any]) -> dict[int, Any]:
        """Real tensors, by slot number. Those that are in `held` are filled in, and the others are made."""
        blocks: dict[Buffer | int, np.ndarray] = {}
        nodes: dict[Any, Any] = {None: None} | {number: node for number, (_, _, node) in enumerate(inputs.sources)}

        def array_for(place: _Array) -> np.ndarray:
            buffer = place.buffer
            if place.is_stale:
                stale.append(np.empty(place.shape, place.dtype))
                return stale[-1]
            if buffer not in blocks:
                blocks[buffer] = buffer.memory.copy() if buffer.position is None else inputs.arrays[buffer.position]  # type: ignore[union-attr]
            block = blocks.setdefault(place.alias, memory.disowned(blocks[buffer])) if place.alias else blocks[buffer]
            return place.within(block) if buffer.position is None else _view_of(block, place)

        stale: list[np.ndarray] = []
        for node in self.in_order:
            nodes[node] = Node(
                node.op, [nodes[one] for one in node.parents], _mapped(node.saved, _Array, array_for), node
            )
        for array in stale:
            versions.stamp(array)
        made = {key: held[number] for number, key in self.slots.items() if held[number] is not None}
        made |= {key: wrap(None) for key in self.tensors if key not in made}
        for key, (place, origin, base) in self.tensors.items():
            tensor = made[key]
            tensor._array, tensor._node = array_for(place), nodes[origin]
            tensor._base = views.base_of(inputs.as_used(self.inputs[base])) if base in self.inputs else made.get(base)  # type: ignore[arg-type]
        return {number: made[key] for number, key in self.slots.items()}

    def finish(self, leaves: dict[Any, Any], slots: list[weakref.ref[Any]]) -> bool:
        """`real`, at the end of a path whose `leaves` had these nodes. False if that is not simple."""
        for number in self.awkward:
            if slots[number]() is not None:
                return False
        for numbers in self.sharing:
            held = 0
            for number in numbers:
                held += slots[number]() is not None
            if held > 1:
                return False
        leaves["now"] = tick()
        for number, values, model in self.simple:
            if type(tensor := slots[number]()) is Deferred:
                tensor._mt_array, tensor._mt_node = values.__copy__(), model and lazy_node(model, leaves)
                tensor.__class__ = Tensor  # type: ignore[assignment]
                tensor._base = tensor._grad = None
        return True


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
