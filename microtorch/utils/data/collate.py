"""Turning samples into batches of tensors."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.ops import stack
from microtorch.tensors import Tensor
from microtorch.tensors.creation import as_tensor, tensor

__all__ = ["default_collate", "default_convert"]


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first dimension. Tuples, lists and dicts are collated field by field."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(batch)
    if isinstance(first, np.ndarray):
        return stack([as_tensor(sample) for sample in batch])
    if isinstance(first, float):
        return tensor(batch, dtype=dtypes.float64)
    if isinstance(first, (int, np.number, np.bool_)):
        return tensor(batch)
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, Mapping):
        return _mapping_like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"the samples of a batch must be of equal size, not {sorted(lengths)}: pad them in a collate_fn"
            )
        return _sequence_like(first, [default_collate(field) for field in zip(*batch)])
    raise TypeError(
        f"a batch can hold tensors, arrays, numbers, text, and dicts or lists of those, but not a "
        f"{type(first).__name__}: convert it in the data set, or pass a collate_fn"
    )


def default_convert(data: Any) -> Any:
    """One sample, with tensors in place of NumPy's arrays and numbers."""
    if isinstance(data, (np.ndarray, np.generic)) and data.dtype.kind not in "SUO":
        return as_tensor(data)
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _sequence_like(data, [default_convert(field) for field in data])
    return data


def _mapping_like(sample: Mapping[Any, Any], fields: dict[Any, Any]) -> Mapping[Any, Any]:
    if not isinstance(sample, MutableMapping):
        return fields
    result = copy.copy(sample)
    result.update(fields)
    return result


def _sequence_like(sample: Any, fields: list[Any]) -> Any:
    """A named tuple stays one. As in PyTorch, a plain tuple becomes a list."""
    return type(sample)(*fields) if hasattr(sample, "_fields") else fields
