"""A tensor that a module trains."""

from __future__ import annotations

from typing import Self

from microtorch.arrays import errors
from microtorch.engine.tensor import wrap
from microtorch.tensors import Tensor
from microtorch.tensors.creation import empty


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
