"""`Variable`, which tensors replaced in PyTorch 0.4 and which older programs still use."""

from microtorch.arrays import errors
from microtorch.tensors import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor)


class Variable(metaclass=_AnyTensor):
    """`Variable(data, requires_grad)` is a new leaf on the memory of `data`."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:  # type: ignore[misc]
        if not isinstance(data, Tensor):
            raise errors.not_a_tensor("Variable", data)
        return data.detach().requires_grad_(requires_grad)
