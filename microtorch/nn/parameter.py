"""A tensor that a module trains."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from microtorch.arrays import errors
from microtorch.arrays.devices import DeviceLike
from microtorch.engine.tensor import wrap
from microtorch.tensors import Tensor
from microtorch.tensors.creation import DType, empty


class Parameter(Tensor):
    """A leaf on the memory of `data`. Assigned to an attribute of a `Module`, it joins `parameters()`."""

    __slots__ = ()
    _copies_grad = False  # a deep copy of a model starts without gradients

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        source = empty(0) if data is None else data
        if not isinstance(source, Tensor):
            raise errors.not_a_tensor("Parameter", source)
        return wrap(source._array, cls=cls).requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class UninitializedParameter(Parameter):
    """A lazy layer's parameter, until its shape is known. It changes in place, so an optimizer may hold it."""

    __slots__ = ()

    def __new__(cls, requires_grad: bool = True, device: DeviceLike = None, dtype: DType = None) -> Self:
        return super().__new__(cls, empty(0, device=device, dtype=dtype), requires_grad)

    def materialize(self, shape: Sequence[int], device: DeviceLike = None, dtype: DType = None) -> None:
        """Become a parameter of `shape`."""
        self.__class__ = Parameter  # type: ignore[assignment]
        self.data = self.new_empty(shape, device=device, dtype=dtype)

    def numel(self) -> int:
        raise ValueError("a lazy layer's parameter has no size yet: call the model on a batch first")

    def __repr__(self) -> str:
        return "<UninitializedParameter>"


def is_lazy(param: object) -> bool:
    """Whether `param` is still waiting for its shape."""
    return isinstance(param, UninitializedParameter)
