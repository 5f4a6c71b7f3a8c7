"""The backward pass: carry gradients from the outputs to the leaves, one node at a time.

A node may hand on its gradient only when every use of its value has contributed. Every use is newer than the
value, so taking the newest waiting node first is enough: no sorting beforehand, and no recursion.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextvars import copy_context
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from microtorch.arrays import Array, kernels, sums
from microtorch.arrays.quiet import quiet
from microtorch.engine import hooks, pruning, versions
from microtorch.engine.arguments import as_array
from microtorch.engine.grad_mode import no_grad
from microtorch.engine.graph import Edge, Node, Patch
from microtorch.engine.tensor_base import TensorBase, wrap

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

Seeds = Sequence[tuple[Node, Any]]  # each output's node, with an array or a tensor


class BackwardPass:
    """One walk over a graph, with gradients as plain arrays."""

    __slots__ = ("sums", "waiting", "borrowed", "caller")

    def __init__(self) -> None:
        self.sums: dict[Node, Array] = {}  # each node's gradient so far
        self.waiting: list[tuple[int, Node]] = []  # a heap of the nodes with a gradient to hand on, newest first
        self.borrowed: set[Node] = set()  # nodes whose sum others hold too, so that it must not change in place
        self.caller = copy_context()  # where hooks run

    def run(self, seeds: Seeds, retain_graph: bool, targets: Collection[Node] | None) -> dict[Node, Array]:
        """Start from the gradients in `seeds`, and return those of `targets`, or else of all that keep one."""
        for node, seed in seeds:
            array = seed._array if isinstance(seed, TensorBase) else seed
            self.send(node, array, array)
        return quiet().run(self.walk, retain_graph, targets)

    def walk(self, retain_graph: bool, targets: Collection[Node] | None) -> dict[Node, Array]:
        """The loop at the heart of autograd."""
        sums, waiting, kept = self.sums, self.waiting, {}
        # When only some gradients are asked for, edges that lead to none of them are left out.
        wanted = None if targets is None else pruning.leading_to(targets, roots=sums)
        while waiting:
            node = heappop(waiting)[1]
            grad = sums.pop(node)
            if node.hooks:
                grad = self.hooked(node, grad)
            is_asked_for = node.keeper is not None if targets is None else node in targets
            if is_asked_for:
                kept[node] = grad
                self.borrowed.add(node)

            edges = node.edges if wanted is None else wanted.get(node, ())
            if edges is None:
                raise freed_error(node)
            if edges:
                node.backward(grad, self.restored(node, edges), self)
                if not retain_graph and node.op.saves_values:  # type: ignore[union-attr]
                    node.edges, node.inputs = None, ()

        for node, grad in sums.items():  # only leaves are left
            kept[node] = self.hooked(node, grad) if node.hooks else grad
        return kept

    def send(self, node: Node, grad: Array, shared: Array = None) -> None:
        """Add `grad` to the gradient of `node`. Others may hold `shared`: `a + b` gives it to both `a` and `b`."""
        # Undo what broadcasting and promotion did to the input, so that no rule has to.
        if grad.shape != node.shape:
            if type(grad) is Patch:
                return self.send_patch(node, grad)
            grad = sums.sum_to(grad, node.shape)
        if grad.dtype is not node.dtype:
            grad = grad.astype(node.dtype)

        if node not in self.sums:
            self.start(node, grad)
            if grad is shared or grad.base is not None:
                self.borrowed.add(node)
        elif node in self.borrowed:
            self.sums[node] = self.sums[node] + grad
            self.borrowed.remove(node)
        else:
            self.sums[node] += grad

    def start(self, node: Node, grad: Any) -> None:
        """Give `node` its first gradient, and queue it unless it is a leaf."""
        self.sums[node] = grad
        if node.op is not None:
            heappush(self.waiting, (-node.time, node))

    def as_tensor(self, node: Node, grad: Array) -> Tensor:
        """A finished gradient, for the user to keep."""
        if node in self.borrowed or not grad.flags.c_contiguous:
            grad = grad.copy()
        return wrap(grad if node.shape else as_array(grad))

    def store(self, tensor: Tensor, node: Node, grad: Array) -> None:
        """Add a finished gradient to `tensor.grad`."""
        if tensor._grad is None:
            tensor._grad = self.as_tensor(node, grad)
        else:
            versions.stamp(tensor._grad._array)
            quiet().run(tensor._grad._array.__iadd__, grad)

    def restored(self, node: Node, edges: Sequence[Edge]) -> Sequence[Edge]:
        """`edges`, with their saved values ready for the rules."""
        if node.time < versions.last_write:
            versions.require_unchanged(node, edges)
        return edges

    # The rest serves indexing, in-place writes and hooks. It can wait for a second reading.

    def send_patch(self, node: Node, patch: Patch) -> None:
        """`send`, for a gradient that is zero outside an index."""
        if node not in self.sums:
            self.send(node, kernels.full(patch.values, node.shape, 0, node.dtype))
        total = self.sums[node] = self.private(node, self.sums[node])
        self.borrowed.discard(node)
        kernels.add_at(total, patch.index, patch.values)

    def private(self, node: Node, grad: Array) -> Array:
        """The gradient of `node`, as an array that nothing else holds."""
        return as_array(grad.copy() if node in self.borrowed else grad)

    def hooked(self, node: Node, grad: Array) -> Array:
        """The gradient of `node`, after its hooks have seen it."""
        self.borrowed.add(node)
        return self.call_user(hooks.run_hooks, node, wrap(as_array(grad)))._array

    def call_user(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run a user's code, which works on tensors, in the context that it would expect."""
        with no_grad():
            return self.caller.run(function, *args)


def freed_error(node: Node) -> RuntimeError:
    return RuntimeError(
        f"Trying to backward through the graph a second time: what {node.name()} saved has been freed. Pass "
        "retain_graph=True to the first call, or .detach() what you carry over from one step to the next"
    )
