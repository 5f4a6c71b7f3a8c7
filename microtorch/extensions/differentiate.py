"""The two ways to start a backward pass: `backward` adds to `.grad`, and `grad` returns the gradients."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from microtorch.arrays import devices, errors, kernels, pending
from microtorch.engine.backward import BackwardPass, Seeds, no_graph_error, seed
from microtorch.engine.graph import Node
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions import events
from microtorch.extensions.events import event
from microtorch.extensions.higher_order import RecordedPass
from microtorch.extensions.passes import FullPass
from microtorch.extensions.pruning import PrunedPass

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
    pending.settle()
    seeds = _seeds(tensors, grad_tensors, create_graph)
    if inputs is None:
        return _backward_pass(retain_graph, create_graph, ()).backward(seeds)
    chosen = dict(zip(_nodes_of(inputs := _listed(inputs)), inputs))
    backward_pass = _backward_pass(retain_graph, create_graph, chosen)
    for node, gradient in backward_pass.gradients(seeds).items():
        if node in chosen:
            backward_pass.store(chosen[node], gradient)


def backward_from(output: Tensor, gradient: Tensor | None, retain_graph: bool | None) -> None:
    """`backward` in its usual form, which `compile` takes as one event."""
    if events.resting:
        for interceptor in list(events.resting):
            interceptor.rest()
    FullPass(retain_graph).backward([seed(output) if gradient is None else seed_for(output, gradient, False)])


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
    """Return the gradient of `outputs` for each of `inputs`, leaving every `.grad` alone.

    >>> import microtorch as torch
    >>> x = torch.tensor(2.0, requires_grad=True)
    >>> (slope,) = torch.autograd.grad(x**3, x, create_graph=True)
    >>> slope.item(), torch.autograd.grad(slope, x)
    (12.0, (tensor(12.),))
    """
    given = None if grad_outputs is None else _listed(grad_outputs)
    return gradients_of(
        _listed(outputs), _listed(inputs), given, retain_graph, create_graph, allow_unused, materialize_grads
    )


@event
def gradients_of(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    grad_outputs: Gradients,
    retain_graph: bool | None,
    create_graph: bool,
    allow_unused: bool | None,
    materialize_grads: bool,
) -> tuple[Any, ...]:
    """`grad`, with its arguments in the one form that `compile` takes as an event."""
    nodes = _nodes_of(inputs)
    backward_pass = _backward_pass(retain_graph, create_graph, set(nodes))
    gradients = backward_pass.gradients(_seeds(outputs, grad_outputs, create_graph))
    found: dict[Node, Tensor] = {}
    for position, (tensor, node) in enumerate(zip(inputs, nodes)):
        if node in gradients:
            found[node] = backward_pass.as_tensor(gradients.pop(node))
        elif node not in found and materialize_grads:
            found[node] = wrap(kernels.full(tensor._array, node.shape, 0)).requires_grad_(create_graph)
        elif node not in found and not allow_unused:
            raise RuntimeError(
                f"input {position}, of shape {list(node.shape)}, appears to not have been used in the graph: "
                "pass allow_unused=True to get None for it"
            )
    return tuple(map(found.get, nodes))


def _backward_pass(retain_graph: bool | None, create_graph: bool, targets: Collection[Node]) -> BackwardPass:
    kind = RecordedPass if create_graph else PrunedPass if targets else FullPass
    return kind(create_graph if retain_graph is None else retain_graph, targets)


def _seeds(outputs: Any, grads: Gradients, create_graph: bool) -> Seeds:
    if grads is None and isinstance(outputs, TensorBase):
        return [seed(outputs)]
    outputs = _listed(outputs)
    given = [None] * len(outputs) if grads is None else _listed(grads)
    if len(given) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} tensors to differentiate but {len(given)} gradients")
    return [seed_for(output, gradient, create_graph) for output, gradient in zip(outputs, given)]


def seed_for(output: Tensor, given: Any, create_graph: bool) -> tuple[Node, Any]:
    """The node of `output`, and the gradient that a pass starts from there."""
    node = _node_of(output, "an output")
    if given is None:
        return seed(output)
    if not isinstance(given, TensorBase):
        raise errors.not_a_tensor("backward", given)
    array = given._array
    if array.shape != node.shape:
        raise RuntimeError(f"the gradient has shape {list(array.shape)}, but its output {list(node.shape)}")
    if type(array) is not type(output._array):
        raise devices.mismatch("backward")
    return node, given if create_graph else array[...]  # a view, so that the pass does not take it for its own


def _listed(tensors: Any) -> Sequence[Any]:
    return (tensors,) if isinstance(tensors, TensorBase) else list(tensors)


def _nodes_of(inputs: Sequence[Any]) -> list[Node]:
    if not inputs:
        raise RuntimeError("there are no inputs to differentiate with respect to")
    return [_node_of(tensor, "an input") for tensor in inputs]


def _node_of(tensor: Any, role: str) -> Node:
    if not isinstance(tensor, TensorBase):
        raise errors.not_a_tensor("backward", tensor)
    if (node := tensor._current_node()) is None:
        raise no_graph_error(role, tensor)
    return node
