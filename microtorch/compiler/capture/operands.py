"""Describing an event's arguments. A description can be hashed and compared, and is enough to make them again.

    a deferred tensor    its Slot
    any other tensor     (INPUT, number, shape, strides, dtype, whether it is a leaf that requires a gradient, reach)
    a NumPy array        (ARRAY, number, shape, strides, dtype)
    a container          (ITEMS, its type, a description of each item)
    a float zero         (ZERO, itself, its repr)
    anything else        (its type, itself)

The numbers count the path's inputs, in the order in which the program first used them.

The reach says whether NumPy can change the tensor's memory at any moment. If so, work that is put off reads a snapshot;
or, where that would cost too much, the work is done at once.
"""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from microtorch.arrays import devices, dtypes, pending
from microtorch.arrays.stream import Generator
from microtorch.compiler.capture.deferred import Deferred
from microtorch.compiler.capture.paths import Slot
from microtorch.compiler.program.recorder import flat_memory
from microtorch.compiler.program.steps import Refusal
from microtorch.engine.graph import Node
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.tensors import Tensor

INPUT, ARRAY, ITEMS, ZERO = "input", "array", "items", "zero"
PRIVATE, SNAPSHOT, LIVE = range(3)
NUMBERS = int, float, np.floating


class Varying(Tensor):
    """Stands for a Python number that keeps changing."""


class Fixed(tuple[Any, ...]):
    """A tuple of plain values, which is its own description."""


FIXED = frozenset(
    {Fixed, type(None), bool, int, str, type(...), type, dtypes.dtype, devices.device, types.FunctionType}
)
UNCOMPILED_GRAPH = "it goes on from a graph that was not compiled"
_MOST_ITEMS = 2048
_LARGEST_SNAPSHOT = 2**17  # elements


class Inputs:
    """What the current path has taken from outside: each array as it was then, and the tensor and node that it had."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner  # the session
        self.arrays: list[Any] = []
        self.sources: list[tuple[Any, Any, Node | None]] = []  # a tensor or None, its own array, and its node
        self.known: dict[int, tuple[Any, ...]] = {}  # the description of each tensor, by its id
        self.roots: list[int] = []  # the id of the memory that each lies in; 0 if NumPy can reach that

    def copy(self) -> Inputs:
        other = Inputs(self.owner)
        vars(other).update({name: getattr(self, name).copy() for name in ("arrays", "sources", "known", "roots")})
        return other

    @property
    def leaves(self) -> dict[Any, Node]:
        """The node of each input that has one, by its number."""
        return {number: node for number, (_, _, node) in enumerate(self.sources) if node is not None}

    def describe(self, value: Any) -> Any:
        """The description of `value`. Whatever is new in it becomes an input."""
        kind = type(value)
        if kind is Deferred and value._mt_slot.session is self.owner:
            return value._mt_slot
        if kind in FIXED:
            return kind, value
        if isinstance(value, TensorBase):
            return self.tensor(value)
        if kind is float or isinstance(value, np.generic):
            return (kind, value) if value else (ZERO, value, repr(value))  # since 0.0 equals -0.0
        if kind is ndarray and value.dtype.kind in "biuf":
            return ARRAY, self.add(array := value.copy()), array.shape, array.strides, array.dtype
        if kind is slice:
            return ITEMS, kind, *map(self.describe, (value.start, value.stop, value.step))
        if (
            isinstance(value, (tuple, list, dict))
            and len(value) <= _MOST_ITEMS
            and not hasattr(value, "default_factory")
        ):
            return ITEMS, kind, *map(self.describe, value.items() if isinstance(value, dict) else value)
        if isinstance(value, (np.dtype, Generator, range)):
            return kind, value
        raise Refusal(f"an op is given a {kind.__name__}")

    def tensor(self, tensor: Any) -> tuple[Any, ...]:
        array, node = tensor._array, tensor._node if tensor._base is None else tensor._current_node()
        if (known := self.known.get(id(tensor))) is not None:
            _, earlier_array, earlier_node = self.sources[known[1]]
            if self.has_changed(known[1]):
                raise Refusal("NumPy changes a tensor within a step")
            if array is earlier_array and node is earlier_node:
                return known
            # Frozen or thawed, as a GAN's critic is, it is another input. But no leaf may be two of them.
            is_switched = (node is None) != (earlier_node is None) and node not in self.leaves.values()
            if array is not earlier_array or not is_switched or self.owner.witness is not None:
                raise Refusal("a tensor's .data or requires_grad changes within a step")
        if type(array) is not ndarray:
            raise Refusal("it uses the GPU, and only the CPU is compiled for")
        number = len(self.arrays)
        if node is not None:
            if node.op is not None or node.tensor() is not tensor:
                raise Refusal(UNCOMPILED_GRAPH)
            if node.hooks:
                raise Refusal("a tensor has a hook, whose Python must run")
        reach = PRIVATE if not pending.is_exposed(array) else SNAPSHOT if _span(array) <= _LARGEST_SNAPSHOT else LIVE
        self.take(
            snapshot(array) if reach == SNAPSHOT else array,
            (tensor, array, node),
            0 if reach else id(pending.root(array)),
        )
        known = INPUT, number, array.shape, array.strides, array.dtype, node is not None, reach
        self.known[id(tensor)] = known
        return known

    def add(self, array: ndarray) -> int:
        """Take an array that nothing else holds as an input, and return its number."""
        self.take(array, (None, array, None), id(array))
        return len(self.arrays) - 1

    def take(self, array: ndarray, source: tuple[Any, Any, Node | None], root: int) -> None:
        self.arrays += [array]  # with no call between them, these cannot be interrupted
        self.sources += [source]
        self.roots += [root]

    def as_used(self, number: int) -> Any:
        """An input as a tensor, with the values and the node that it had when the program used it."""
        (tensor, _, node), array = self.sources[number], self.arrays[number]
        return tensor if tensor is not None and tensor._array is array and tensor._node is node else wrap(array, node)

    def has_changed(self, number: int) -> bool:
        """Whether an input's memory has changed since its snapshot was taken."""
        return not is_unchanged(self.arrays[number], self.sources[number][1])

    def are_unchanged(self) -> bool:
        """Whether each leaf has the node of its latest use, and each snapshot is still true."""
        leaves = [tensor for tensor, _, node in self.sources if node is not None]
        if any(leaf._node is not self.sources[self.known[id(leaf)][1]][2] for leaf in leaves):
            return False
        return all(self.roots) or not any(map(self.has_changed, range(len(self.roots))))

    def let_go(self) -> None:
        """Stop keeping NumPy's memory alive for tensors that the program has dropped."""
        for number in [at for at, root in enumerate(self.roots) if not root and self.sources[at][2] is None]:
            key, tensor = id(self.sources[number][0]), weakref.ref(self.sources[number][0])
            own, self.sources[number] = self.sources[number][1], (None, self.arrays[number], None)
            if tensor() is None:
                self.roots[number] = id(self.arrays[number])
                del self.known[key]
            else:
                self.sources[number] = tensor(), own, None

    def uses(self, array: Any) -> bool:
        """Whether some input lies in the same block of memory as `array`."""
        found, shared = pending.root(array), [own for (_, own, _), root in zip(self.sources, self.roots) if not root]
        return id(found) in self.roots or any(pending.root(own) is found for own in shared)

    def are_apart(self, written: list[int]) -> bool:
        """Whether compiled code may write to these inputs. It takes each to be memory that no other input shows."""
        roots = self.roots
        if len({0, *roots}) > len(roots):
            return True
        return all(roots[number] and roots.count(roots[number]) == 1 for number in written)


def snapshot(array: ndarray) -> ndarray:
    """A copy with the same strides, of memory that may change before the work on it is done."""
    if array.flags.c_contiguous and 1 not in array.shape:
        return array.copy()
    return ndarray(array.shape, array.dtype, flat_memory(array).copy(), 0, array.strides)


def is_unchanged(taken: ndarray, own: ndarray) -> bool:
    """Whether `own` still has the values that were taken of it."""
    return taken is own or taken.tobytes() == own.tobytes()


def _span(array: ndarray) -> int:
    return array.size if array.flags.c_contiguous else flat_memory(array).size


def flattened(values: Sequence[Any]) -> list[Any]:
    return [one for value in values for one in (flattened(value) if isinstance(value, (tuple, list)) else [value])]


def rebuilt(description: Any, operand: Callable[[Any], Any]) -> Any:
    """The value for a description, with `operand(part)` for each part that is a Slot, an INPUT or an ARRAY."""
    if type(description) is Slot or description[0] is INPUT or description[0] is ARRAY:
        return operand(description)
    if description[0] is not ITEMS:
        return description[1]
    kind, items = description[1], [rebuilt(item, operand) for item in description[2:]]
    return kind(*items) if kind is slice or hasattr(kind, "_fields") else kind(items)


def operands_in(description: Any) -> Iterator[Any]:
    """The parts of a description that are a Slot, an INPUT or an ARRAY."""
    if type(description) is Slot or description[0] is INPUT or description[0] is ARRAY:
        yield description
    elif description[0] is ITEMS:
        for item in description[2:]:
            yield from operands_in(item)
