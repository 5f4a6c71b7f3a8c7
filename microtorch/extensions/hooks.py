"""Users' code within a backward pass, such as the hooks that see or replace a tensor's gradient."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from microtorch.arrays import Array, devices
from microtorch.arrays.array_mode import as_array, in_array_mode
from microtorch.engine.graph import Node, tick
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions.declaring import array_of
from microtorch.extensions.grad_mode import no_grad

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

this_pass = threading.local()  # its `caller` is the context of the code that started the latest pass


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


def call_user(function: Callable[..., Any], *args: Any) -> Any:
    """Run a user's code, which works on tensors, in the context that it would expect."""
    if not in_array_mode():  # a recorded pass
        return function(*args)
    with no_grad():
        return this_pass.caller.copy().run(function, *args)


def for_user(grad: Array) -> Tensor:
    """A gradient as a tensor. It is a copy, since the user may change it in place and other nodes may share it."""
    return (wrap(as_array(grad)) if in_array_mode() else grad).clone()


def from_user(grad: Any) -> Array:
    """A user's gradient in the form that the pass works with. As a view, it is not taken for the pass's own."""
    return array_of(grad)[...] if in_array_mode() and grad is not None else grad


def run_hooks(node: Node, grad: Array) -> Array:
    """Pass the gradient of `node` through its hooks, in the order that they were registered."""
    grad = for_user(grad)
    for hook in list(node.hooks.values()):
        replacement = call_user(hook, grad)
        if replacement is not None:
            check_gradient("the result of a hook", replacement, grad._array)
            grad = replacement
    return from_user(grad)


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
