"""A short cut for data that is already in tensors: one gather makes a batch, with no work for each sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from microtorch.engine.tensor import wrap
from microtorch.tensors import Tensor
from microtorch.utils.data.dataset import Subset, TensorDataset

_INTEGERS = {int, np.int64, np.int32}


def can_gather(dataset: Any) -> bool:
    """Whether the samples are plain rows of a `TensorDataset`, perhaps through subsets, with nothing overridden."""
    getitem, getitems = getattr(type(dataset), "__getitem__", None), getattr(type(dataset), "__getitems__", None)
    if getitem is Subset.__getitem__ and getitems is Subset.__getitems__:
        return can_gather(dataset.dataset)
    return (
        getitem is TensorDataset.__getitem__
        and getitems is None
        and all(isinstance(tensor, Tensor) for tensor in dataset.tensors)
    )


def gather(dataset: Any, indices: Sequence[Any]) -> list[Tensor] | None:
    """What `default_collate` would make of these samples; or None unless each index is an integer."""
    if type(indices) is not list or not indices or not _INTEGERS.issuperset(map(type, indices)):
        return None
    if isinstance(dataset, TensorDataset):
        rows = np.array(indices, np.int64)
        return [_take_rows(tensor, rows) for tensor in dataset.tensors]
    chosen = dataset.indices
    inner = chosen[indices].tolist() if isinstance(chosen, Tensor) else [chosen[index] for index in indices]
    return gather(dataset.dataset, inner)


def _take_rows(tensor: Tensor, rows: np.ndarray) -> Tensor:
    array = tensor._array
    # `take` is quickest, but it records nothing, copies all of a strided array, and checks no bounds on the GPU.
    if type(array) is np.ndarray and array.flags.c_contiguous and not tensor.requires_grad:
        return wrap(array.take(rows, 0))
    return tensor[rows]
