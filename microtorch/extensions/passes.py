"""The backward pass that `Tensor.backward` makes: the engine's, with hooks, `retain_grad` and sparse gradients."""

from __future__ import annotations

from contextvars import copy_context

from microtorch.arrays import Array
from microtorch.arrays.array_mode import array_mode
from microtorch.engine.backward import BackwardPass, Seeds
from microtorch.engine.graph import Node
from microtorch.extensions import hooks
from microtorch.extensions.sparse import LAZY, TAKERS, dense


class FullPass(BackwardPass):
    """A gradient is made dense, and shown to any hooks, once it is complete."""

    def gradients(self, seeds: Seeds) -> dict[Node, Array]:
        hooks.this_pass.caller = copy_context()
        array_mode().run(self.walk_and_finish, seeds)
        return self.grads

    def walk_and_finish(self, seeds: Seeds) -> None:
        self.walk(seeds)
        for node, grad in self.grads.items():
            if (node.hooks or type(grad) in LAZY) and node.op is None:
                self.grads[node] = self.finished(node, grad)

    def total(self, node: Node) -> Array:
        grad = self.grads.pop(node)
        if node.tensor is not None or node in self.targets:  # a tensor is there after `retain_grad`
            grad = self.grads[node] = self.finished(node, grad)
        elif node.hooks or (type(grad) in LAZY and node.op not in TAKERS):
            grad = self.finished(node, grad)
        return grad

    def finished(self, node: Node, grad: Array) -> Array:
        return hooks.run_hooks(node, dense(grad)) if node.hooks else dense(grad)
