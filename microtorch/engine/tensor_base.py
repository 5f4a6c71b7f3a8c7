"""What autograd needs of a tensor: an array, the node that made it, and a place for its gradient."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from microtorch.arrays import Array
from microtorch.engine.graph import Node
from microtorch.engine.views import catch_up

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

_allocate = object.__new__
result_class: Any = None  # `Tensor`, which adds the operators and methods, puts itself here


class TensorBase:
    """An array with a history. `microtorch.Tensor` adds the operators and methods."""

    __slots__ = ("_array", "_node", "_base", "_grad", "__dict__", "__weakref__")

    _array: Array  # the values
    _node: Node | None  # None when no gradient is required
    _base: TensorBase | None  # for a view, the tensor whose memory it shows
    _grad: Tensor | None
    _frozen_leaf: Node | None = None  # kept, with its hooks, while requires_grad is off

    def _current_node(self) -> Node | None:
        return self._node if self._base is None else catch_up(self)

    @property
    def grad_fn(self) -> Node | None:
        """The node of the op that made this tensor, or None for a leaf."""
        node = self._current_node()
        return None if node is None or node.op is None else node

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor. `backward()` fills in `.grad` for leaves."""
        return self.grad_fn is None

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are recorded."""
        return self._current_node() is not None

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if not isinstance(required, bool):
            raise RuntimeError(f"requires_grad must be True or False, not {required!r}")
        if required == self.requires_grad:
            return
        if not self.is_leaf:
            raise RuntimeError("you can only change requires_grad flags of leaf variables: use .detach() instead")
        if not required:
            self._frozen_leaf, self._node = self._node, None
        elif self._array.dtype.kind != "f":
            raise RuntimeError(
                f"only floating-point tensors can require gradients, not {self._array.dtype}: use .float()"
            )
        else:
            self._base = None  # gradients stop here, even if this was a view
            self._node = self._frozen_leaf or Node(None, self._array)
            self._node.keeper = weakref.ref(self)

    def detach(self) -> Tensor:
        """The same memory without the history: gradients do not flow through the result."""
        return wrap(self._array)


def wrap(array: Array, node: Node | None = None, cls: Any = None) -> Tensor:
    """A tensor around `array`, with no copy and no checks."""
    tensor: Tensor = _allocate(cls or result_class)
    tensor._array = array
    tensor._node = node
    tensor._base = tensor._grad = None
    return tensor
