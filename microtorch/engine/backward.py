"""The backward pass: carry gradients from the outputs to the leaves, one node at a time.

A node may hand its gradient on only when every use of its value has contributed. So the pass needs a reverse
topological order. Every use is newer than the value that it uses, so newest first is one, with no search or recursion.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from typing import Any, TypeAlias

from microtorch.arrays import Array, kernels, sums
from microtorch.arrays.array_mode import array_mode, as_array
from microtorch.engine import versions
from microtorch.engine.graph import Node
from microtorch.engine.op import Parents, Shares
from microtorch.engine.tensor import TensorBase, wrap

Seeds: TypeAlias = Sequence[tuple[Node, Array]]  # the node of each output, and the gradient that it starts with


def seed(output: TensorBase) -> tuple[Node, Array]:
    """Where a pass from a loss starts: d(loss)/d(loss) = 1."""
    if (node := output._current_node()) is None:
        raise no_graph_error("an output", output)
    if output._array.size != 1:
        raise RuntimeError(
            f"grad can be implicitly created only for scalar outputs, and this one has shape {list(node.shape)}: "
            "reduce it with .sum() or .mean(), or pass a gradient of that shape"
        )
    return node, kernels.one_like(output._array)


class BackwardPass:
    """One walk over a graph. Seam: hooks, pruning and higher derivatives are subclasses that change a step or two."""

    def __init__(self, retain_graph: bool | None = False, targets: Collection[Node] = ()) -> None:
        self.retain_graph = retain_graph
        self.targets = targets  # nodes whose gradient is wanted even if they are not leaves
        self.grads: dict[Node, Array] = {}  # each node's gradient so far
        self.waiting: list[tuple[int, Node]] = []  # a heap of the nodes that have a gradient to hand on, newest first
        self.handed_out: set[int] = set()  # the `id` of each array that has become a tensor

    def backward(self, seeds: Seeds) -> None:
        """Add each leaf's gradient to its `.grad`. That comes last, so that a pass that fails stores nothing."""
        for node, grad in self.gradients(seeds).items():
            tensor = None if node.tensor is None else node.tensor()
            if tensor is not None and tensor._node is not None:  # it may have been discarded or frozen since
                self.store(tensor, grad)

    def gradients(self, seeds: Seeds) -> dict[Node, Array]:
        """The gradient of each leaf and target that the seeds depend on."""
        array_mode().run(self.walk, seeds)
        return self.grads

    def walk(self, seeds: Seeds) -> None:
        """The chain rule."""
        for node, grad in seeds:
            self.accumulate(node, grad)
        while self.waiting:
            _, node = heappop(self.waiting)
            for parent, share in self.vjp(node, self.total(node), node.parents):
                self.accumulate(parent, share)

    def accumulate(self, node: Node, grad: Array) -> None:
        """A value that was used several times gets the sum of the gradients from those uses."""
        # First undo what broadcasting and type promotion did to the value, so that no rule has to.
        if grad.shape != node.shape:
            grad = sums.sum_to(grad, node.shape)
        if grad.dtype != node.dtype:
            grad = grad.astype(node.dtype)
        if node in self.grads:
            self.grads[node] = self.grads[node] + grad  # never `+=`: the rule of `a + b` gives one array to both
        else:
            self.grads[node] = grad
            if node.op is not None:
                heappush(self.waiting, (-node.time, node))

    def total(self, node: Node) -> Array:
        """The gradient of `node`, now that it is complete. It is forgotten, unless it was asked for."""
        return self.grads[node] if node in self.targets else self.grads.pop(node)

    def vjp(self, node: Node, grad: Array, parents: Parents) -> Shares:
        """Each parent's share of `grad`. The node has then done its work, and lets go of what it saved."""
        op: Any = node.op
        shares = op.vjp(grad, self.saved(node), parents)
        if op.saves_values and not self.retain_graph:
            node.saved, node.parents = None, ()
        return shares

    def saved(self, node: Node) -> Sequence[Any]:
        """What `node` saved, provided that it is still there and unchanged."""
        if node.saved is None:
            raise RuntimeError(
                f"Trying to backward through the graph a second time: what {node.name()} saved has been freed. Pass "
                "retain_graph=True to the first call, or .detach() what you carry over from one step to the next"
            )
        if node.time < versions.last_write:
            versions.require_unchanged(node)
        return node.saved

    def store(self, tensor: TensorBase, grad: Array) -> None:
        """Add a finished gradient to `tensor.grad`."""
        if tensor._grad is None:
            tensor._grad = self.as_tensor(grad)
        else:
            array_mode().run(tensor._grad._array.__iadd__, grad)
            versions.stamp(tensor._grad._array)

    def as_tensor(self, grad: Array) -> Any:
        """A finished gradient as a tensor. Its owner may change it, so it must share its memory with nothing."""
        if grad.base is not None or id(grad) in self.handed_out or not grad.flags.c_contiguous:
            grad = grad.copy()
        self.handed_out.add(id(grad))
        return wrap(grad if grad.ndim else as_array(grad))


def no_graph_error(role: str, tensor: TensorBase) -> RuntimeError:
    """The error for a tensor that was expected to have a node."""
    return RuntimeError(
        f"{role} of shape {list(tensor._array.shape)} does not require grad and does not have a grad_fn: create "
        "the inputs with requires_grad=True, and look for a no_grad(), .detach() or .item() on the way"
    )
