"""Tensors as Python numbers, lists and NumPy arrays, and through DLPack, `pickle` and `copy`."""

from __future__ import annotations

import copy as copying
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import Array, devices, memory, pending
from microtorch.engine.tensor import wrap
from microtorch.extensions.grad_mode import is_grad_enabled
from microtorch.tensors import creation

if TYPE_CHECKING:
    from microtorch.tensors import Tensor


def item(tensor: Tensor) -> Any:
    """The value of a one-element tensor, as a Python number."""
    array = pending.for_reading(tensor._array) if pending.witnesses else tensor._array
    return array.item() if array.size == 1 else _only_element(tensor, RuntimeError)


def tolist(tensor: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return pending.for_reading(tensor._array).tolist()


def truth(tensor: Tensor) -> bool:
    if tensor._array.size != 1:
        raise RuntimeError(
            f"the truth value of a tensor of shape {list(tensor.shape)} is ambiguous: use .any() or .all()"
        )
    return bool(pending.for_reading(tensor._array).item())


def as_int(tensor: Tensor) -> int:
    return int(_only_element(tensor, ValueError))


def as_float(tensor: Tensor) -> float:
    return float(_only_element(tensor, ValueError))


def as_index(tensor: Tensor) -> int:
    if tensor.is_floating_point():
        raise TypeError(f"only an integer tensor can be used as an index, not {tensor.dtype}")
    return int(_only_element(tensor, TypeError))


def _only_element(tensor: Tensor, error: type[Exception]) -> Any:
    if tensor._array.size != 1:
        raise error(
            f"only a tensor with one element is a number, and this has shape {list(tensor.shape)}: use .tolist()"
        )
    return pending.for_reading(tensor._array).item()


def numpy(tensor: Tensor, *, force: bool = False) -> np.ndarray:
    """A NumPy array on the same memory. With `force`, it is detached and copied to the CPU first if need be."""
    if not force and not devices.on_host(tensor._array):
        raise TypeError("can't convert a cuda:0 tensor to NumPy: call .cpu() first")
    if not force and is_grad_enabled() and tensor.requires_grad:
        raise RuntimeError("Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead.")
    return pending.lent(devices.to_host(pending.for_reading(tensor._array)))


def as_array(tensor: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    return np.asarray(numpy(tensor), dtype, copy=copy)


def wrap_ufunc_result(tensor: Tensor, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Tensor:
    return creation.from_numpy(array.astype(np.uint8) if array.dtype == bool else array)  # as PyTorch does


def dlpack(tensor: Tensor, **options: Any) -> Any:
    if tensor.requires_grad:
        raise BufferError("can't export a tensor that requires gradients: use .detach()")
    return (tensor._array if tensor.is_cuda else numpy(tensor)).__dlpack__(**options)


def dlpack_device(tensor: Tensor) -> tuple[int, int]:
    return tensor._array.__dlpack_device__()


def copy(tensor: Tensor) -> Tensor:
    twin = wrap(tensor._array, cls=type(tensor)).requires_grad_(tensor.requires_grad)
    twin.__dict__.update(attributes(tensor))
    return twin


def deepcopy(tensor: Tensor, memo: dict[int, Any]) -> Tensor:
    if not tensor.is_leaf:
        raise RuntimeError("only leaf tensors can be deep-copied: copy .detach() of this one, or use .clone()")
    twin = memo[id(tensor)] = wrap(_copy_memory(tensor._array, memo), cls=type(tensor))
    twin.requires_grad = tensor.requires_grad
    twin.__dict__.update(copying.deepcopy(attributes(tensor), memo))
    if getattr(tensor, "_copies_grad", True):
        twin._grad = copying.deepcopy(tensor._grad, memo)
    return twin


def _copy_memory(array: Array, memo: dict[int, Any]) -> Array:
    """A copy of `array`. Views that are copied together go on sharing memory, with the same strides."""
    owner = memory.owner(array)
    if array is owner:
        return copying.deepcopy(array, memo)
    if not (array.size and owner.flags.c_contiguous and owner.dtype == array.dtype):
        return array.copy()
    start = (memory.address(array) - memory.address(owner)) // array.itemsize
    flat = copying.deepcopy(owner, memo).reshape(-1)
    return devices.library_of(array).lib.stride_tricks.as_strided(flat[start:], array.shape, array.strides)


def reduce(tensor: Tensor, protocol: Any) -> tuple[Any, ...]:
    array = np.require(devices.to_host(tensor._array), requirements="W")  # pickle would keep it read-only
    arguments = type(tensor), array, tensor.device.type, tensor.requires_grad
    return rebuild, arguments, attributes(tensor) or None


def rebuild(cls: type[Tensor], array: np.ndarray, device: str, requires_grad: bool) -> Tensor:
    """Unpickle a tensor. Pickles name this function, so if it moves, compat/paths.py must say where to."""
    return wrap(devices.move(array, devices.library(device)), cls=cls).requires_grad_(requires_grad)


def attributes(tensor: Tensor) -> dict[str, Any]:
    """The attributes that a user has set on `tensor`."""
    return {name: value for name, value in tensor.__dict__.items() if name != "_frozen_leaf"}
