"""The two ways to start a backward pass: `backward` adds to `.grad`, and `grad` returns the gradients."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from microtorch.arrays import Array, devices, errors, kernels
from microtorch.arrays.quiet import quiet
from microtorch.engine.backward import BackwardPass
from microtorch.engine.grad_mode import enable_grad
from microtorch.engine.graph import Node
from microtorch.engine.higher_order import RecordedPass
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
    flow, results = _differentiate(tensors, grad_tensors, chosen, retain_graph, create_graph)
    for node, result in results.items():  # only now, so that a pass that fails stores nothing
        tensor: Any = node.keeper and node.keeper() if chosen is None else chosen.get(node)
        if tensor is not None and tensor._node is not None:  # it may have been discarded or frozen since
            flow.store(tensor, node, result)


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
    flow, results = _differentiate(outputs, grad_outputs, set(nodes), retain_graph, create_graph)
    found: dict[Node, Tensor] = {}
    for position, (tensor, node) in enumerate(zip(inputs, nodes)):
        if node in results:
            found[node] = flow.as_tensor(node, results.pop(node))
        elif node not in found and materialize_grads:
            found[node] = wrap(kernels.full(tensor._array, node.shape, 0)).requires_grad_(create_graph)
        elif node not in found and not allow_unused:
            raise RuntimeError(
                f"input {position}, of shape {list(node.shape)}, appears to not have been used in the graph: "
                "pass allow_unused=True to get None for it"
            )
    return tuple(map(found.get, nodes))


def _differentiate(
    outputs: Tensors, grads: Gradients, targets: Collection[Node] | None, retain_graph: bool | None, create_graph: bool
) -> tuple[BackwardPass, dict[Node, Array]]:
    outputs = _listed(outputs)
    seeds = [None] * len(outputs) if grads is None else _listed(grads)
    if len(seeds) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} tensors to differentiate but {len(seeds)} gradients")
    wanted = None if targets is None else _leading_to(targets, outputs)
    flow = RecordedPass() if create_graph else BackwardPass()
    if create_graph:
        with enable_grad():
            return flow, _run(flow, outputs, seeds, retain_graph is None or retain_graph, targets or (), wanted)
    return flow, quiet().run(_run, flow, outputs, seeds, retain_graph, targets or (), wanted)


def _run(
    flow: BackwardPass,
    outputs: Sequence[Tensor],
    seeds: Sequence[Any],
    retain_graph: Any,
    targets: Collection[Node],
    wanted: Collection[Node] | None,
) -> dict[Node, Array]:
    for output, seed in zip(outputs, seeds):
        root, start = _node_of(output, "an output"), flow.seed(output._array, _checked(seed, output._array))
        if wanted is None or root in wanted:
            flow.send(root, start, start)
    return flow.run(retain_graph, targets, wanted)


def _checked(seed: Any, output: Array) -> Any:
    if seed is None:
        if output.size != 1:
            raise RuntimeError(
                f"grad can be implicitly created only for scalar outputs, and this one has shape {list(output.shape)}: "
                "reduce it with .sum() or .mean(), or pass a gradient of that shape"
            )
    elif not isinstance(seed, TensorBase):
        raise errors.not_a_tensor("backward", seed)
    elif seed._array.shape != output.shape:
        raise RuntimeError(f"the gradient has shape {list(seed._array.shape)}, but its output {list(output.shape)}")
    elif type(seed._array) is not type(output):
        raise devices.mismatch("backward")
    return seed


def _leading_to(targets: Collection[Node], outputs: Sequence[Tensor]) -> set[Node]:
    """The nodes behind `outputs` through which a gradient can reach one of `targets`."""
    if not targets:
        raise RuntimeError("there are no inputs to differentiate with respect to")
    oldest = min(target.time for target in targets)
    unexplored = [_node_of(output, "an output") for output in outputs]
    reached = set(unexplored)
    while unexplored:
        for parent, _, _ in unexplored.pop().edges or ():
            if parent.time >= oldest and parent not in reached:
                reached.add(parent)
                unexplored.append(parent)
    leading = set(targets)
    for node in sorted(reached, key=lambda node: node.time):
        # A freed node might have led to a target. The pass must reach it and say so, rather than miss a term.
        if node.edges is None or not leading.isdisjoint([edge[0] for edge in node.edges]):
            leading.add(node)
    return leading


def _listed(tensors: Any) -> Sequence[Any]:
    return (tensors,) if isinstance(tensors, TensorBase) else list(tensors)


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
