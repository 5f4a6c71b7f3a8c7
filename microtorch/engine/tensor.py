"""What autograd needs of a tensor: an array, the node that made it, and a place for its gradient."""

from __future__ import annotations

import weakref
from typing import Any, Self

from microtorch.arrays import Array, devices
from microtorch.engine.graph import Node


class TensorBase:
    """An array with a history. `microtorch.Tensor` adds the operators and methods."""

    __slots__ = ("_array", "_node", "_grad", "_base", "__dict__", "__weakref__")

    _array: Array  # the values
    _node: Node | None  # None when no gradient is required
    _grad: Any  # a tensor, once a backward pass has come by
    _base: Any  # seam: for a view, the tensor whose memory it shows

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Start or stop recording ops on this leaf."""
        if not self.is_leaf:
            raise RuntimeError("you can only change requires_grad flags of leaf variables: use .detach() instead")
        if not requires_grad:
            self._node = None
        elif self._array.dtype.kind != "f":
            raise RuntimeError(f"only floating-point tensors can require gradients, not {self._array.dtype}")
        else:
            self._node = Node(op=None, parents=(), saved=(), value=self._array)
            self._node.tensor = weakref.ref(self)
        return self

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are recorded."""
        return self._current_node() is not None

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    @property
    def grad_fn(self) -> Node | None:
        """The node of the op that made this tensor, or None for a leaf."""
        node = self._current_node()
        return None if node is None or node.op is None else node

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor. `backward()` fills in `.grad` for leaves."""
        return self.grad_fn is None

    def _current_node(self) -> Node | None:
        """Seam: the node of a view changes when the tensor that it shows is written to."""
        return self._node

    def _beside_gpu(self, op_name: str) -> TensorBase:
        """Seam: what an op on the GPU takes in place of this tensor."""
        raise devices.mismatch(op_name)


result_type: Any = TensorBase  # seam: the class of the tensors that ops return
_blank = object.__new__


def wrap(array: Array, node: Node | None = None, cls: Any = None) -> Any:
    """A tensor around `array`, with no copy and no checks."""
    tensor = _blank(cls or result_type)
    tensor._array = array
    tensor._node = node
    tensor._grad = tensor._base = None
    return tensor
