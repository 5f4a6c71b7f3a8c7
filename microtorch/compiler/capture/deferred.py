"""The tensor that an event returns. It knows its shape and dtype; using anything else makes it an ordinary one."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from microtorch.arrays import devices, dtypes
from microtorch.arrays.shapes import Size
from microtorch.compiler.capture.paths import Slot
from microtorch.engine.tensor import TensorBase
from microtorch.extensions.events import event
from microtorch.tensors import Tensor

_FIELDS = vars(TensorBase)


def _finishing_first(name: str) -> Any:
    """A field of the tensor. Whoever uses it, other than the session, needs all of the tensor to be real."""
    field = _FIELDS[name]

    def read(self: Deferred) -> Any:
        return field.__get__(self) if self._mt_slot.session.lets_through() else getattr(self, name)

    def write(self: Deferred, value: Any) -> None:
        if self._mt_slot.session.lets_through():
            field.__set__(self, value)
        else:
            setattr(self, name, value)

    return property(read, write)


def _reading_values(method: Callable[..., Any]) -> Any:
    """A method that needs only the values, so that the path can go on afterwards."""
    return lambda self: self._mt_slot.session.read(self, method)


class Deferred(Tensor):
    """The class changes to Tensor when the path ends. Until then, the slot is kept in the place of `.grad`."""

    __slots__ = ()
    _mt_slot: Slot = _FIELDS["_grad"]
    _mt_array, _mt_node, _mt_base = _FIELDS["_array"], _FIELDS["_node"], _FIELDS["_base"]
    _array, _node, _base = map(_finishing_first, ("_array", "_node", "_base"))

    @property
    def _grad(self) -> None:
        return None if self._mt_slot.session.lets_through() else self._grad

    @_grad.setter
    def _grad(self, grad: Any) -> None:
        self._mt_slot.session.lets_through()
        self._grad = grad

    # What is known already

    @property
    def shape(self) -> Size:
        return self._mt_slot.shape

    @property
    def ndim(self) -> builtins.int:
        return len(self._mt_slot.shape)

    @property
    def dtype(self) -> dtypes.dtype:
        return self._mt_slot.dtype

    @property
    def device(self) -> devices.device:
        return devices.CPU

    def _mt_requires_grad(self) -> builtins.bool:
        slot = self._mt_slot
        return slot.requires_grad or slot.session.has_filled(self)

    requires_grad = property(_mt_requires_grad, Tensor.requires_grad_)

    def size(self, dim: builtins.int | None = None) -> Any:
        shape = self._mt_slot.shape
        return shape if dim is None else shape[dim] if -len(shape) <= dim < len(shape) else super().size(dim)

    def stride(self, dim: builtins.int | None = None) -> Any:
        return self._mt_slot.strides if dim is None else self._mt_slot.strides[dim]

    def dim(self) -> builtins.int:
        return len(self._mt_slot.shape)

    def numel(self) -> builtins.int:
        return math.prod(self._mt_slot.shape)

    def is_contiguous(self, memory_format: Any = None) -> builtins.bool:
        return self._mt_slot.is_contiguous if memory_format is None else super().is_contiguous(memory_format)

    def is_floating_point(self) -> builtins.bool:
        return self._mt_slot.dtype.is_floating_point

    def __len__(self) -> builtins.int:
        return self._mt_slot.shape[0] if self._mt_slot.shape else super().__len__()

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    ndimension, nelement = dim, numel


# These methods look inside a tensor, so on a deferred one each is an event as a whole.
for _name in "contiguous repeat detach to half float double long int bool".split():  # noqa: SIM905
    setattr(Deferred, _name, event(getattr(Tensor, _name)))
for _name in ("item", "tolist", "__bool__", "__int__", "__float__", "__index__"):
    setattr(Deferred, _name, _reading_values(getattr(Tensor, _name)))


class Failed(Tensor):
    """What becomes of a deferred tensor when an error turns up in its own event, or an earlier one."""

    __slots__ = ()

    @property
    def _array(self) -> Any:
        raise RuntimeError("this tensor was never computed, because of an earlier error in compiled code")


Deferred.__name__ = Failed.__name__ = "Tensor"
