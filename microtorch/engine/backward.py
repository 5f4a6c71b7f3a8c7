"""The backward pass: carry gradients from the outputs to the leaves, one node at a time.

A node may hand on its gradient only when every use of its value has contributed. Every use is newer than the
value, so taking the newest waiting node first is enough: no sorting beforehand, and no recursion.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from typing import Any

from microtorch.arrays import Array, kernels
from microtorch.engine import adjoints
from microtorch.engine.graph import OWN_NODE, Node, Patch, Saved
from microtorch.engine.hooks import run_hooks
from microtorch.engine.tensor_base import wrap


class BackwardPass:
    """One walk over a graph. Its gradients are plain arrays, or tensors if it is itself being recorded."""

    def __init__(self, create_graph: bool, wanted: Collection[Node] | None = None) -> None:
        self.create_graph = create_graph
        self.wanted = wanted  # the nodes worth sending a gradient to; None means all
        self.sums: dict[Node, Array] = {}  # each node's gradient so far
        self.waiting: list[tuple[int, Node]] = []  # a heap of the nodes in `sums`, newest first
        self.owned: set[Node] = set()  # nodes whose sum nobody else can see, so it may change in place

    def run(self, targets: Collection[Node] | None, retain_graph: bool) -> dict[Node, Array]:
        """Return the gradients of `targets`, or else of every node whose tensor keeps a `.grad`."""
        results = {}
        while self.waiting:
            node = heappop(self.waiting)[1]
            grad = self.sums.pop(node)
            if node.hooks:
                grad = run_hooks(node, grad, self.create_graph)
                self.owned.discard(node)
            if node.keeper is not None if targets is None else node in targets:
                is_private = self.create_graph or (node.op is None and node in self.owned)
                results[node] = grad if is_private else grad.copy()
            if node.op is not None and (targets is None or self.leads_on(node)):
                if node.edges is None:
                    raise freed_error(node)
                node.backward(grad, self)
                if node.saves_values and not retain_graph:
                    node.free()
        return results

    def leads_on(self, node: Node) -> bool:
        """Whether anything wanted may lie behind `node`."""
        return self.wanted is None or node.edges is None or any(edge[0] in self.wanted for edge in node.edges)

    def send(self, node: Node, grad: Array, shared: Array = None) -> None:
        """Add `grad` to the gradient of `node`. Others may hold `shared`, so it must never be changed."""
        if type(grad) is Patch:
            if not self.create_graph:
                kernels.add_at(self.own_sum(node, grad.values), grad.index, grad.values)
                return
            grad = adjoints.place(grad.values, grad.index, node.shape)

        # Undo what broadcasting and promotion did to the input, so that no rule has to.
        array = grad._array if self.create_graph else grad
        if array.shape != node.shape:
            grad = adjoints.sum_to(grad, node.shape)
        if array.dtype != node.dtype:
            grad = adjoints.cast(grad, node.dtype)

        if node not in self.sums:
            self.start(node, grad)
            is_private = not self.create_graph and grad is not shared and grad.base is None
        elif node in self.owned:
            self.sums[node] += grad
            return
        else:
            self.sums[node] = self.sums[node] + grad
            is_private = not self.create_graph
        if is_private:
            self.owned.add(node)

    def start(self, node: Node, grad: Any) -> None:
        """Queue `node`, which has just received its first gradient."""
        self.sums[node] = grad
        heappush(self.waiting, (-node.time, node))

    def own_sum(self, node: Node, like: Array) -> Array:
        """The gradient of `node` so far, as an array that may be changed in place."""
        if node not in self.sums:
            self.start(node, kernels.full(like, node.shape, 0))
        elif node not in self.owned or not node.shape:
            self.sums[node] = kernels.full(like, node.shape, self.sums[node])
        self.owned.add(node)
        return self.sums[node]

    def restore(self, node: Node, saved: Sequence[Saved]) -> list[Any]:
        """The values that `node` saved for a rule, provided that none has been overwritten since."""
        values = []
        for value, version, source in saved:
            if version is not None:
                if version.written_at > node.time:
                    raise overwritten_error(node, value)
                if self.create_graph:
                    value = wrap(value, version, node if source is OWN_NODE else source)
            values.append(value)
        return values


def freed_error(node: Node) -> RuntimeError:
    return RuntimeError(
        f"Trying to backward through the graph a second time: the values that {node.op} saved have been freed. Pass "
        "retain_graph=True to the first call, or .detach() what you carry over from one step to the next"
    )


def overwritten_error(node: Node, value: Array) -> RuntimeError:
    return RuntimeError(
        "one of the variables needed for gradient computation has been modified by an inplace operation: a "
        f"{value.dtype} tensor of shape {list(value.shape)} that {node.op} saved. Write `x = x + y` instead of "
        "`x += y`, or change a .clone()"
    )
