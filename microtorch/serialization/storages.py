"""Storages: the flat blocks of memory that a checkpoint holds. Each tensor is a strided window on one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from microtorch.arrays import Array, devices, memory
from microtorch.serialization import archive


@dataclass(frozen=True)
class StorageType:
    """What a name such as `torch.FloatStorage` stands for: how the elements lie in the file and in memory."""

    stored: np.dtype
    loaded: np.dtype


_DTYPES = {
    "Half": "float16", "Float": "float32", "Double": "float64", "Char": "int8", "Short": "int16", "Int": "int32",
    "Long": "int64", "Byte": "uint8", "Bool": "bool",
}  # fmt: skip
TYPES = {f"{name}Storage": StorageType(np.dtype(dtype), np.dtype(dtype)) for name, dtype in _DTYPES.items()}
TYPE_OF = {kind.loaded: kind for kind in TYPES.values()}
BFLOAT16 = TYPES["BFloat16Storage"] = StorageType(np.dtype("uint16"), np.dtype("float32"))


@dataclass
class Storage:
    """The memory to be saved under `key`: `count` elements, from the first of `array` on."""

    key: str
    array: Array
    count: int

    def persistent_id(self) -> tuple[Any, ...]:
        """How the pickle refers to this storage."""
        return "storage", TYPE_OF[self.array.dtype], self.key, str(devices.of(self.array)), self.count

    def pieces(self) -> Iterator[memoryview]:
        """The bytes, a piece at a time."""
        flat, step = window(self.array, (self.count,), (1,)), archive.PIECE // self.array.itemsize
        for start in range(0, self.count, step):
            yield devices.to_host(flat[start : start + step]).view(np.uint8).data


def window(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """The memory from the first element of `array` on, with `strides` that count elements. Nothing is checked."""
    byte_strides = tuple(stride * array.itemsize for stride in strides)
    return devices.library_of(array).lib.stride_tricks.as_strided(array, tuple(shape), byte_strides)


def strides_of(array: Array) -> tuple[int, ...]:
    """The strides of `array`, in elements."""
    return tuple(stride // array.itemsize for stride in array.strides)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of its storage a tensor reaches over, from its first to its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


def assign(arrays: Sequence[Array]) -> list[tuple[Storage, int]]:
    """A storage and an offset in it for each array. Arrays whose memory overlaps get the same storage."""

    def place(index: int) -> tuple[tuple[Any, ...], int]:
        array = arrays[index]
        position, misalignment = divmod(memory.address(array), array.itemsize)
        return (str(devices.of(array)), array.dtype.name, misalignment, array.size == 0), position

    found: dict[int, tuple[Storage, int]] = {}
    current_kind, start = None, 0
    storage = Storage("", None, 0)
    for (kind, position), index in sorted((place(index), index) for index in range(len(arrays))):
        array = arrays[index]
        if kind != current_kind or position >= start + storage.count:
            storage, current_kind, start = Storage(str(index), array, 0), kind, position
        storage.count = max(storage.count, position - start + span(array.shape, strides_of(array)))
        found[index] = storage, position - start
    return [found[index] for index in range(len(arrays))]


def decode(kind: StorageType, count: int, pieces: Iterable[bytes], byte_order: str) -> np.ndarray:
    """The `count` elements whose bytes are `pieces`."""
    stored = kind.stored.newbyteorder(">" if byte_order == "big" else "<")
    flat, filled = np.empty(count, kind.loaded), 0
    for piece in pieces:
        values = np.frombuffer(piece, stored)
        if kind is BFLOAT16:  # the upper half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        elif stored.kind == "b":  # NumPy computes wrongly with a bool that is neither 0 nor 1
            values = values.view(np.uint8) != 0
        flat[filled : filled + values.size] = values
        filled += values.size
    return flat
