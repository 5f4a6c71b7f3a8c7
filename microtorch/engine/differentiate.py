"""The two ways to start a backward pass: `backward` adds to `.grad`, and `grad` returns the gradients."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from microtorch.arrays import Array, devices, errors, kernels
from microtorch.arrays.quiet import quiet
from microtorch.engine.backward import BackwardPass
from microtorch.engine.grad_mode import grad_mode
from microtorch.engine.graph import Node, tick
from microtorch.engine.tensor_base import TensorBase, wrap

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

Tensors: TypeAlias = "Tensor | Iterable[Tensor]"
Gradients: TypeAlias = "Tensor | Iterable[Tensor | None] | None"


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf behind them, or of `inputs` alone."""
    chosen = None if inputs is None else {_node_of(tensor, "an input"): tensor for tensor in _listed(inputs)}
    results = _differentiate(_listed(tensors), grad_tensors, chosen, retain_graph, create_graph)
    # Nothing is stored until the whole pass has succeeded.
    quiet().run(_accumulate, results, chosen, create_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Return the gradient of `outputs` for each of `inputs`, leaving every `.grad` alone."""
    inputs = _listed(inputs)
    nodes = [_node_of(tensor, "an input") for tensor in inputs]
    results = _differentiate(_listed(outputs), grad_outputs, set(nodes), retain_graph, create_graph)
    found = {node: result if create_graph else _as_tensor(result) for node, result in results.items()}
    for position, (tensor, node) in enumerate(zip(inputs, nodes)):
        if node not in found and materialize_grads:
            found[node] = wrap(kernels.full(tensor._array, node.shape, 0)).requires_grad_(create_graph)
        elif node not in found and not allow_unused:
            raise RuntimeError(
                f"input {position}, of shape {list(node.shape)}, appears to not have been used in the graph: "
                "pass allow_unused=True to get None for it"
            )
    return tuple([found.get(node) for node in nodes])


def _differentiate(
    outputs: list[Tensor], grads: Gradients, targets: Collection[Node] | None, retain: bool | None, create_graph: bool
) -> dict[Node, Array]:
    given = [None] * len(outputs) if grads is None else _listed(grads)
    if len(given) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} tensors to differentiate but {len(given)} gradients")
    roots = [_node_of(output, "an output") for output in outputs]
    seeds = [_seed(output, gradient) for output, gradient in zip(outputs, given)]
    flow = BackwardPass(create_graph, None if targets is None else _leading_to(targets, roots))

    def run() -> dict[Node, Array]:
        for root, seed in zip(roots, seeds):
            if flow.wanted is None or root in flow.wanted:
                start = seed if create_graph else seed._array
                flow.send(root, start, shared=start)
        return flow.run(targets, create_graph if retain is None else retain)

    was_recording, grad_mode.recording = grad_mode.recording, create_graph
    try:
        return quiet().run(run)
    finally:
        grad_mode.recording = was_recording


def _seed(output: Tensor, gradient: Any) -> Tensor:
    """The gradient that a pass starts from: d(output)/d(output) = 1, unless the caller gives one."""
    array = output._array
    if gradient is None:
        if array.size != 1:
            raise RuntimeError(
                f"grad can be implicitly created only for scalar outputs, and this one has shape {list(array.shape)}: "
                "reduce it with .sum() or .mean(), or pass a gradient of that shape"
            )
        return wrap(kernels.full(array, array.shape, 1))
    if not isinstance(gradient, TensorBase):
        raise errors.not_a_tensor("backward", gradient)
    if gradient._array.shape != array.shape:
        raise RuntimeError(f"the gradient has shape {list(gradient._array.shape)}, but its output {list(array.shape)}")
    if type(gradient._array) is not type(array):
        raise devices.mismatch("backward")
    return gradient  # type: ignore[return-value]


def _leading_to(targets: Collection[Node], roots: list[Node]) -> set[Node]:
    """The nodes behind `roots` through which a gradient can reach one of `targets`."""
    if not targets:
        raise RuntimeError("there are no inputs to differentiate with respect to")
    oldest = min(target.time for target in targets)
    reached, unexplored = set(roots), list(roots)
    while unexplored:
        for parent, _, _ in unexplored.pop().edges or ():
            if parent.time >= oldest and parent not in reached:
                reached.add(parent)
                unexplored.append(parent)
    leading = set(targets)
    for node in sorted(reached, key=lambda node: node.time):
        # A freed node might have led to a target. The pass must reach it and say so, rather than miss a term.
        if node.edges is None or any(edge[0] in leading for edge in node.edges):
            leading.add(node)
    return leading


def _accumulate(results: dict[Node, Array], chosen: dict[Node, Tensor] | None, create_graph: bool) -> None:
    for node, result in results.items():
        tensor = chosen[node] if chosen is not None else node.keeper and node.keeper()
        if tensor is None or tensor._node is None:  # discarded or frozen since the forward pass
            continue
        if create_graph:
            tensor._grad = result.clone() if tensor._grad is None else tensor._grad + result
        elif tensor._grad is None:
            tensor._grad = _as_tensor(result)
        else:
            tensor._grad._array += result
            tensor._grad._version.written_at = tick()


def _as_tensor(result: Array) -> Tensor:
    return wrap(np.asarray(result) if isinstance(result, np.generic) else kernels.contiguous(result))


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, TensorBase) else list(tensors)


def _node_of(tensor: Any, role: str) -> Node:
    if not isinstance(tensor, TensorBase):
        raise errors.not_a_tensor("backward", tensor)
    node = tensor._current_node()
    if node is None:
        raise RuntimeError(
            f"{role} of shape {list(tensor._array.shape)} does not require grad and does not have a grad_fn: create "
            "the inputs with requires_grad=True, and look for a no_grad(), .detach() or .item() on the way"
        )
    return node
