"""Tensors as raw memory, as far as programs and file readers ask about that."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import Array, devices, dtypes, memory
from microtorch.engine.tensor import TensorBase
from microtorch.tensors.creation import DType, as_tensor, from_numpy

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = ["UntypedStorage", "frombuffer", "asarray"]


class UntypedStorage:
    """Where a block of memory starts, and how large it is. Tensors that share memory have the same."""

    def __init__(self, block: Array) -> None:
        self._block, self.device = block, devices.of(block)

    @classmethod
    def from_file(cls, filename: str, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The first `nbytes` of a file, read as they are needed. Writes reach the file only if it is `shared`."""
        return cls(np.asarray(np.memmap(filename, np.uint8, "r+" if shared else "c", shape=nbytes)))

    def __getitem__(self, span: slice) -> UntypedStorage:
        return UntypedStorage(self._bytes()[span])

    def _bytes(self) -> Array:
        return self._block.ravel(order="K").view(np.uint8)

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return memory.address(self._block) if self._block.size else 0

    def nbytes(self) -> int:
        """The size in bytes."""
        return int(self._block.nbytes)

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.nbytes()

    def untyped(self) -> UntypedStorage:
        """Itself."""
        return self

    size = __len__ = nbytes


def storage_offset(self: Tensor) -> int:
    """How many elements into its block of memory this tensor starts."""
    return (self.data_ptr() - self.untyped_storage().data_ptr()) // self.element_size() if self.numel() else 0


def untyped_storage(self: Tensor) -> UntypedStorage:
    """The block of memory that this tensor shows."""
    block = memory.owner(self._array)
    while type(source := getattr(block.base, "obj", None)) is type(block):  # behind a memoryview, as after `.data`
        block = memory.owner(source)
    return UntypedStorage(block)


def frombuffer(
    buffer: Any, *, dtype: dtypes.dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector on the memory of `buffer`."""
    return from_numpy(np.frombuffer(buffer, dtypes.to_numpy(dtype), count, offset)).requires_grad_(requires_grad)


def asarray(obj: Any, *, dtype: DType = None, device: devices.DeviceLike = None, copy: bool | None = None) -> Tensor:
    """`as_tensor`, which also takes raw memory, and can be told to `copy` or not to."""
    if isinstance(obj, (UntypedStorage, bytes, bytearray, memoryview)):
        raw = devices.to_host(obj._bytes()) if isinstance(obj, UntypedStorage) else obj
        obj = frombuffer(raw, dtype=dtype or dtypes.get_default_dtype())
    source = as_tensor(obj) if isinstance(obj, (np.ndarray, TensorBase)) else None
    result = as_tensor(obj if source is None else source, dtype, device)
    if copy is False and result is not source:
        raise ValueError("asarray cannot give this without a copy")
    return result.clone() if copy and result is source else result
