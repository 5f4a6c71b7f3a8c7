"""`create_graph=True`: the same backward pass and the same rules, on tensors.

Ops on tensors are recorded, so each gradient comes out with a graph of its own, and can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from microtorch.arrays import Array
from microtorch.engine import adjoints, hooks
from microtorch.engine.arguments import as_array
from microtorch.engine.backward import BackwardPass, Seeds
from microtorch.engine.grad_mode import enable_grad
from microtorch.engine.graph import Edge, Node, Patch
from microtorch.engine.tensor_base import TensorBase, wrap

if TYPE_CHECKING:
    from microtorch.tensors import Tensor


class RecordedPass(BackwardPass):
    """A backward pass whose gradients are tensors. It changes nothing in place."""

    __slots__ = ()

    @enable_grad()
    def run(self, seeds: Seeds, retain_graph: bool, targets: Collection[Node] | None) -> dict[Node, Array]:
        for node, seed in seeds:
            self.send(node, seed if isinstance(seed, TensorBase) else wrap(as_array(seed)))
        return self.walk(retain_graph, targets)

    def restored(self, node: Node, edges: Sequence[Edge]) -> Sequence[Edge]:
        # A rule's `pick` chose its values from the op's arguments and result. It can choose their nodes too.
        nodes, picks, restored = [*node.inputs, node, None], node.op.picks, []  # type: ignore[union-attr]
        for parent, rule, saved in super().restored(node, edges):
            restored.append(
                (parent, rule, with_history(saved, picks[rule](nodes)) if saved and rule in picks else saved)
            )
        return restored

    def send(self, node: Node, grad: Array, shared: Array = None) -> None:
        if type(grad) is Patch:
            grad = adjoints.place(grad.values, grad.index, node.shape)
        if grad._array.shape != node.shape:
            grad = adjoints.sum_to(grad, node.shape)
        if grad._array.dtype != node.dtype:
            grad = adjoints.cast(grad, node.dtype)
        if node in self.sums:
            self.sums[node] = self.sums[node] + grad
        else:
            self.start(node, grad)

    def private(self, node: Node, grad: Array) -> Array:
        return adjoints.spread(grad, node.shape)

    def as_tensor(self, node: Node, grad: Array) -> Tensor:
        return grad

    @enable_grad()
    def store(self, tensor: Tensor, node: Node, grad: Array) -> None:
        tensor._grad = grad.clone() if tensor._grad is None else tensor._grad + grad

    def hooked(self, node: Node, grad: Array) -> Array:
        return hooks.run_hooks(node, grad)

    def call_user(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)


def with_history(values: Sequence[Any], nodes: Sequence[Node | None]) -> list[Any]:
    """Saved values as the op was given them: each array a tensor again, with the node that it had then."""
    return [wrap(value, node) if hasattr(value, "strides") else value for value, node in zip(values, nodes)]
