"""`create_graph=True`: the same backward pass and the same rules, on tensors.

Ops on tensors are recorded, so each gradient comes out with a graph of its own, and can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappush
from typing import Any

from microtorch.arrays import Array
from microtorch.arrays.array_mode import as_array
from microtorch.engine.backward import Seeds
from microtorch.engine.graph import Node
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions import adjoints
from microtorch.extensions.grad_mode import enable_grad
from microtorch.extensions.pruning import PrunedPass
from microtorch.extensions.sparse import SparseGradient

_RECORDING = enable_grad()


class RecordedPass(PrunedPass):
    """A backward pass whose gradients are tensors. It changes nothing in place."""

    def gradients(self, seeds: Seeds) -> dict[Node, Array]:
        seeds = [(node, grad if isinstance(grad, TensorBase) else wrap(as_array(grad))) for node, grad in seeds]
        with _RECORDING:
            self.walk_and_finish(seeds)
        return self.grads

    def saved(self, node: Node) -> Sequence[Any]:
        return with_history(super().saved(node), [*node.parents, node])  # the arguments, and then the result

    def accumulate(self, node: Node, grad: Array) -> None:
        if type(grad) is SparseGradient:
            grad = grad.dense()
        if isinstance(grad, TensorBase):  # the gradients of several outputs are fitted already
            if grad._array.shape != node.shape:
                grad = adjoints.sum_to(grad, node.shape)
            if grad._array.dtype != node.dtype:
                grad = adjoints.cast(grad, node.dtype)
        if node in self.grads:
            self.grads[node] = self.grads[node] + grad
        else:
            self.grads[node] = grad
            if node.op is not None:
                heappush(self.waiting, (-node.time, node))

    @_RECORDING
    def store(self, tensor: TensorBase, grad: Array) -> None:
        tensor._grad = grad.clone() if tensor._grad is None else tensor._grad + grad

    def as_tensor(self, grad: Array) -> Any:
        return grad


def with_history(saved: Sequence[Any], nodes: Sequence[Node | None] = ()) -> list[Any]:
    """Saved values as the op was given them: each array a tensor again, with the node that it had then."""
    restored = list(saved)
    for position, value in enumerate(saved):
        if value is not None and hasattr(value, "strides"):
            restored[position] = wrap(value, nodes[position] if position < len(nodes) else None)
    return restored
