"""A short cut for data that is already in arrays: one gather makes a batch, with no work for each sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from microtorch.engine.tensor import wrap
from microtorch.tensors import Tensor
from microtorch.utils.data.dataset import Subset, TensorDataset

Gatherer = Callable[[Any, list[int]], list[Any] | None]
Method = TypeVar("Method")
_INTEGERS = {int, np.int64, np.int32}


def gathered_by(gatherer: Gatherer) -> Callable[[Method], Method]:
    """Mark a data set's `__getitem__`: `gatherer(dataset, indices)` gives its samples collated, or None if it cannot.

    The mark is on the method, so a subclass that overrides it is read sample by sample.
    """

    def mark(getitem: Method) -> Method:
        _GATHERERS[getitem] = gatherer
        return getitem

    return mark


def can_gather(dataset: Any) -> bool:
    """Whether the samples come from a data set with a gatherer, perhaps through subsets, with nothing overridden."""
    return _gatherer(_source(dataset)) is not None


def is_plain_rows(dataset: Any) -> bool:
    """Whether that data set is a `TensorDataset`, whose samples take no code and no random numbers to make."""
    return _gatherer(_source(dataset)) is _rows


def gather(dataset: Any, indices: Sequence[Any]) -> list[Any] | None:
    """What `default_collate` would make of these samples; or None, as when an index is not an integer."""
    if type(indices) is not list or not indices or not _INTEGERS.issuperset(map(type, indices)):
        return None
    if not isinstance(dataset, Subset):
        return _GATHERERS[type(dataset).__getitem__](dataset, indices)
    chosen = dataset.indices
    inner = chosen[indices].tolist() if isinstance(chosen, Tensor) else [chosen[index] for index in indices]
    return gather(dataset.dataset, inner)


def _methods(dataset: Any) -> tuple[Any, Any]:
    return getattr(type(dataset), "__getitem__", None), getattr(type(dataset), "__getitems__", None)


def _source(dataset: Any) -> Any:
    return _source(dataset.dataset) if _methods(dataset) == (Subset.__getitem__, Subset.__getitems__) else dataset


def _gatherer(dataset: Any) -> Gatherer | None:
    getitem, getitems = _methods(dataset)
    found = _GATHERERS.get(getitem) if getitems is None else None
    return None if found is _rows and not all(isinstance(tensor, Tensor) for tensor in dataset.tensors) else found


def _rows(dataset: TensorDataset, indices: list[int]) -> list[Tensor]:
    rows = np.array(indices, np.int64)
    return [_take_rows(tensor, rows) for tensor in dataset.tensors]


def _take_rows(tensor: Tensor, rows: np.ndarray) -> Tensor:
    array = tensor._array
    # `take` is quickest, but it records nothing, copies all of a strided array, and checks no bounds on the GPU.
    if type(array) is np.ndarray and array.flags.c_contiguous and not tensor.requires_grad:
        return wrap(array.take(rows, 0))
    return tensor[rows]


_GATHERERS: dict[Any, Gatherer] = {TensorDataset.__getitem__: _rows}
