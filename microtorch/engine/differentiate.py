"""The two ways to start a backward pass: `backward` adds to `.grad`, and `grad` returns the gradients."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from microtorch.arrays import devices, errors, kernels
from microtorch.engine.backward import BackwardPass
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
    flow = RecordedPass() if create_graph else BackwardPass()
    results = flow.run(_seeds(tensors, grad_tensors), create_graph if retain_graph is None else retain_graph, chosen)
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
    flow = RecordedPass() if create_graph else BackwardPass()
    results = flow.run(
        _seeds(outputs, grad_outputs), create_graph if retain_graph is None else retain_graph, set(nodes)
    )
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


def _seeds(outputs: Tensors, grads: Gradients) -> list[tuple[Node, Any]]:
    if isinstance(outputs, TensorBase) and (grads is None or isinstance(grads, TensorBase)):
        return [_seed(outputs, grads)]
    outputs = _listed(outputs)
    given = [None] * len(outputs) if grads is None else _listed(grads)
    if len(given) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} tensors to differentiate but {len(given)} gradients")
    return list(map(_seed, outputs, given))


def _seed(output: Tensor, given: Any) -> tuple[Node, Any]:
    """An output's node, and the gradient that it starts from: d(output)/d(output) = 1, unless one is given."""
    node, array = _node_of(output, "an output"), output._array
    if given is None:
        if array.size != 1:
            raise RuntimeError(
                f"grad can be implicitly created only for scalar outputs, and this one has shape {list(array.shape)}: "
                "reduce it with .sum() or .mean(), or pass a gradient of that shape"
            )
        return node, kernels.one_like(array)
    if not isinstance(given, TensorBase):
        raise errors.not_a_tensor("backward", given)
    if given._array.shape != array.shape:
        raise RuntimeError(f"the gradient has shape {list(given._array.shape)}, but its output {list(array.shape)}")
    if type(given._array) is not type(array):
        raise devices.mismatch("backward")
    return node, given


def _listed(tensors: Any) -> Sequence[Any]:
    return (tensors,) if isinstance(tensors, TensorBase) else list(tensors)


def _node_of(tensor: Any, role: str) -> Node:
    if not isinstance(tensor, TensorBase):
        raise errors.not_a_tensor("backward", tensor)
    node = tensor._node if tensor._base is None else tensor._current_node()
    if node is None:
        raise RuntimeError(
            f"{role} of shape {list(tensor._array.shape)} does not require grad and does not have a grad_fn: create "
            "the inputs with requires_grad=True, and look for a no_grad(), .detach() or .item() on the way"
        )
    return node
