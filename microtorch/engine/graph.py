"""The graph that a computation leaves behind: one node for each result, pointing to the nodes of its inputs.

Nodes point to nodes, and never hold a tensor. So there are no reference cycles, and a graph disappears as soon as the
last tensor that leads into it does.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from microtorch.arrays import Array

if TYPE_CHECKING:
    from microtorch.engine.op import Op

# One clock dates every node and every in-place write. A node is always newer than its parents.
tick = itertools.count(1).__next__


class Node:
    """One value in the graph, and a tensor's `grad_fn`. A leaf, such as a parameter, has no op and no parents."""

    __slots__ = ("op", "parents", "saved", "shape", "dtype", "time", "tensor", "hooks", "__weakref__")

    def __init__(self, op: Op | None, parents: Sequence[Node | None], saved: Any, value: Array) -> None:
        self.op = op
        self.parents = parents  # for each argument of the op, its node; or None if it needs no gradient
        self.saved = saved  # what the op's derivative needs; None once a backward pass has freed it
        self.shape, self.dtype = value.shape, value.dtype  # which its gradient must have too
        self.time = tick()
        self.tensor: weakref.ref[Any] | None = None  # the tensor whose `.grad` gets this node's gradient
        self.hooks: Any = None  # seam: users' functions that see that gradient first

    def name(self) -> str:
        """What PyTorch calls this node, such as "MulBackward0"."""
        return "AccumulateGrad" if self.op is None else self.op.printed_name(self)

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """PyTorch's spelling of the parents. It has None for a constant, and leaves out settings such as `dim`."""
        inputs = {rule.input for rule in self.op.rules} if self.op else ()
        return tuple((parent, 0) for at, parent in enumerate(self.parents) if parent is not None or at in inputs)

    @property
    def variable(self) -> Any:
        """PyTorch's spelling of `tensor`."""
        return self.tensor and self.tensor()

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


class _ThreadState(threading.local):
    """Every thread starts from these values."""

    interceptor: Callable[..., Any] | None = None  # seam: takes over `apply`, as `compile` and `detect_anomaly` do

    def __init__(self) -> None:
        self.recording = True  # whether ops make nodes; `no_grad` switches it off


this_thread = _ThreadState()
