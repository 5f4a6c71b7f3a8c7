"""Arrays from other libraries, whose dtypes need not be ones that a tensor has."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from microtorch.arrays import Array, dtypes

UINT64 = np.dtype("uint64")
WIDENED: dict[np.dtype, np.dtype] = {
    np.dtype("uint16"): np.dtype("int32"),
    np.dtype("uint32"): np.dtype("int64"),
    UINT64: np.dtype("int64"),
}


def numeric(dtype: np.dtype) -> np.dtype:
    """`dtype` in this machine's byte order. It must be one of real numbers."""
    if dtype.kind not in dtypes.RANK:
        raise _unsupported(dtype)
    return dtype if dtype.isnative else dtype.newbyteorder()


def held_as(dtype: np.dtype) -> np.dtype:
    """The dtype of a tensor that holds values of `dtype`."""
    dtype = WIDENED.get(dtype, dtype)
    require_supported(dtype)
    return dtype


def require_unwrapped(array: Array) -> None:
    """Refuse unsigned values that turned negative when they were made signed."""
    if array.dtype.kind == "i" and (array < 0).any():
        raise ValueError("uint64 data is held as int64, and a value does not fit: use tensor(data, dtype=...)")


def require_supported(dtype: np.dtype) -> None:
    """Refuse a dtype that a tensor cannot have."""
    if dtype not in dtypes.FROM_NUMPY:
        raise _unsupported(dtype)


def _unsupported(dtype: np.dtype) -> TypeError:
    return TypeError(f"can't convert an array of {dtype}: convert it first, as in array.astype('float32')")


def as_array(data: Any) -> np.ndarray:
    """`data` as a NumPy array. A pandas column of a nullable dtype may have no gaps, which would turn into numbers."""
    if hasattr(getattr(data, "dtype", None), "na_value") and data.isna().any():
        raise TypeError(f"this column of {data.dtype} has missing values: use fillna() or dropna() first")
    return np.asarray(data)


def from_dlpack(source: Any) -> np.ndarray:
    """An array on the memory of `source`, which is on the CPU. It is read-only only if `source` is."""
    array = np.from_dlpack(source)
    if array.flags.writeable:
        return array
    # NumPy 2.1 calls every such array read-only. The first form of DLPack refuses to export one that really is.
    try:
        source.__dlpack__()
    except BufferError:
        return array
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, keeps_alive=array))
