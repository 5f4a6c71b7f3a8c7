"""Functions that users attach to a tensor to see or replace its gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from microtorch.arrays import Array, devices
from microtorch.engine.graph import Node, tick
from microtorch.engine.tensor_base import TensorBase

if TYPE_CHECKING:
    from microtorch.tensors import Tensor


class RemovableHandle:
    """Files a hook in `hooks`. Calling `remove()`, or leaving a `with` block, takes it out again."""

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self.hooks, self.id = hooks, max(tick(), max(hooks, default=0) + 1)  # unpickled hooks bring their own ids
        hooks[self.id] = hook

    def remove(self) -> None:
        """Stop calling the hook."""
        self.hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def run_hooks(node: Node, grad: Tensor) -> Tensor:
    """Pass the gradient of `node` through its hooks, in the order that they were registered."""
    grad = grad.clone()  # a hook may change it in place, and other nodes may share the original
    for hook in list((node.hooks or {}).values()):
        replacement = hook(grad)
        if replacement is not None:
            check_gradient("the result of a hook", replacement, grad._array)
            grad = replacement
    return grad


def check_gradient(what: str, grad: Any, array: Array) -> None:
    """Refuse a user's gradient unless it has the shape, dtype and device of `array`."""
    if not isinstance(grad, TensorBase):
        raise TypeError(f"{what} must be a Tensor or None, not {type(grad).__name__}")
    have, want = (f"{a.dtype} of shape {list(a.shape)} on {devices.of(a)}" for a in (grad._array, array))
    if have != want:
        raise RuntimeError(f"{what} must match its tensor, {want}, but is {have}")


def node_for(purpose: str, tensor: TensorBase) -> Node:
    """The node through which the gradient of `tensor` will pass."""
    node = tensor._current_node()
    if node is None:
        raise RuntimeError(f"{purpose} needs a tensor that requires gradients: call requires_grad_() first")
    return node
