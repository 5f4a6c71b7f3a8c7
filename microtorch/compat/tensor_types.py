"""PyTorch's older ways: `Tensor(...)`, `FloatTensor(...)`, `.new(...)`, `.type(...)` and `add_(-lr, grad)`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from microtorch.arrays import devices, dtypes, shapes
from microtorch.arrays.devices import DeviceLike
from microtorch.engine.tensor import TensorBase
from microtorch.extensions.declaring import F
from microtorch.tensors.creation import DType, as_tensor, is_tensor, tensor, zeros

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = [
    "HalfTensor", "FloatTensor", "DoubleTensor", "CharTensor", "ShortTensor", "IntTensor", "LongTensor", "ByteTensor",
    "BoolTensor",
]  # fmt: skip


def from_data_or_sizes(args: tuple[Any, ...], dtype: DType, device: DeviceLike) -> Tensor:
    """What `Tensor(...)` and `FloatTensor(...)` make: ints are sizes, and anything else is data."""
    if len(args) == 1 and isinstance(args[0], TensorBase) and args[0]._array.ndim + (dtype is None):
        if dtype not in (None, args[0].dtype):  # type: ignore[attr-defined]
            raise TypeError(f"expected a tensor of {dtype}: convert it with .to(dtype) instead")
        return args[0][...]  # type: ignore[index]
    dtype = dtype or dtypes.get_default_dtype()
    if len(args) == 1 and isinstance(args[0], (Sequence, np.ndarray)) and not isinstance(args[0], shapes.Size):
        return as_tensor(args[0], dtype, device)
    if len(args) == 1 and hasattr(args[0], "__array__") and np.ndim(args[0]):
        return tensor(args[0], dtype=dtype, device=device)
    return zeros(*args or (0,), dtype=dtype, device=device)


class TensorType:
    """`FloatTensor` and its kin: a constructor, an argument for `.type()`, and a class for `isinstance`."""

    by_name: dict[str, TensorType] = {}  # noqa: RUF012

    def __init__(self, name: str, dtype: dtypes.dtype, device: devices.device = devices.CPU) -> None:
        self.name = f"torch.{'cuda.' if device is devices.GPU else ''}{name}Tensor"
        self.dtype, self.device = dtype, device
        self.by_name[self.name] = self
        if device is devices.CPU:
            self.on_gpu = TensorType(name, dtype, devices.GPU)

    def __call__(self, *data_or_sizes: Any) -> Tensor:
        return from_data_or_sizes(data_or_sizes, self.dtype, self.device)

    def __instancecheck__(self, value: Any) -> bool:
        return is_tensor(value) and value.dtype is self.dtype and value.device is self.device

    def __repr__(self) -> str:
        return f"<class '{self.name}'>"


HalfTensor, FloatTensor = TensorType("Half", dtypes.float16), TensorType("Float", dtypes.float32)
DoubleTensor, CharTensor = TensorType("Double", dtypes.float64), TensorType("Char", dtypes.int8)
ShortTensor, IntTensor = TensorType("Short", dtypes.int16), TensorType("Int", dtypes.int32)
LongTensor, ByteTensor = TensorType("Long", dtypes.int64), TensorType("Byte", dtypes.uint8)
BoolTensor = TensorType("Bool", dtypes.boolean)


def as_type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Convert to a dtype, or to a type such as `FloatTensor`. With no argument, the name of this tensor's type."""
    if dtype is None:
        return next(name for name, kind in TensorType.by_name.items() if kind.__instancecheck__(self))
    if isinstance(dtype, str) and dtype not in TensorType.by_name:
        raise ValueError(f'invalid type {dtype!r}: expected a name such as "torch.FloatTensor"')
    if isinstance(dtype, type) and issubclass(dtype, TensorBase):
        return self.to(devices.CPU, dtypes.get_default_dtype())
    kind = TensorType.by_name.get(dtype, dtype)
    return self.to(kind.device, kind.dtype) if isinstance(kind, TensorType) else self.to(dtype=dtype)


def new(self: Tensor, *data_or_sizes: Any) -> Tensor:
    """A tensor of this one's dtype and device, from data or from sizes."""
    return from_data_or_sizes(data_or_sizes, self.dtype, self.device)


def factor_first(method: F, keyword: str, tensors: int) -> F:
    """Let `method` also take its factor before its tensors, as in `add_(-lr, grad)` for `add_(grad, alpha=-lr)`."""

    @functools.wraps(method)
    def either(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if len(args) == tensors + 1 and not isinstance(args[0], TensorBase):
            return method(self, *args[1:], **{keyword: args[0]}, **kwargs)
        return method(self, *args, **kwargs)

    return cast(F, either)
