"""Data sets: anything that gives a sample for an index."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from microtorch.arrays import errors
from microtorch.random import Source, default_generator, randperm
from microtorch.tensors import Tensor

__all__ = ["Dataset", "IterableDataset", "TensorDataset", "Subset", "ConcatDataset", "random_split"]

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """The base of data sets. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Dataset[Sample]) -> ConcatDataset[Sample]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample], Iterable[Sample]):
    """The base of data sets that are streams. A subclass defines `__iter__`."""


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise TypeError(f"TensorDataset needs tensors, not a {type(tensor).__name__}: use torch.tensor()")
        lengths = [tensor.size(0) for tensor in tensors]
        if len(set(lengths)) > 1:
            raise AssertionError(f"Size mismatch between tensors: each needs the same number of rows, not {lengths}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: Any) -> Sample:
        return self.dataset[[self.indices[one] for one in idx] if isinstance(idx, list) else self.indices[idx]]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        if type(self).__getitem__ is not Subset.__getitem__ and type(self).__getitems__ is Subset.__getitems__:
            return [self[index] for index in indices]  # a subclass's own __getitem__ must not be bypassed
        return samples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Sample]):
    """Several data sets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Sample]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets or any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise AssertionError("ConcatDataset needs at least one data set, and cannot index an IterableDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> Sample:
        if not -len(self) <= idx < len(self):
            raise (ValueError if idx < 0 else IndexError)(f"index {idx} is out of range for {len(self)} samples")
        position = idx + len(self) if idx < 0 else idx
        which = bisect.bisect_right(self.cumulative_sizes, position)
        return self.datasets[which][position - self.cumulative_sizes[which - 1] if which else position]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def samples_at(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    """The samples of one batch. A data set that can fetch several at once says so by defining `__getitems__`."""
    fetch = getattr(dataset, "__getitems__", None)
    return fetch(indices) if fetch else [dataset[index] for index in indices]


def random_split(dataset: Any, lengths: Sequence[float], generator: Source = default_generator) -> list[Subset[Any]]:
    """Split at random into parts of the given `lengths`: counts, or fractions that add up to 1."""
    total, counts = len(dataset), list[Any](lengths)
    if math.isclose(sum(lengths), 1) and min(lengths) >= 0:
        counts = _counts_from_fractions(lengths, total)
    if sum(counts) != total or any(count < 0 for count in counts):
        raise ValueError(
            f"lengths must add up to the data set's {total} samples, or to 1, and none may be negative: got {lengths}"
        )
    order = randperm(total, generator=generator).tolist()
    bounds = itertools.accumulate(counts, initial=0)
    return [Subset(dataset, order[start:stop]) for start, stop in itertools.pairwise(bounds)]


def _counts_from_fractions(fractions: Sequence[float], total: int) -> list[int]:
    counts = [math.floor(total * fraction) for fraction in fractions]
    for left_over in range(total - sum(counts)):
        counts[left_over % len(counts)] += 1
    if 0 in counts:
        errors.warn(f"splitting {total} samples into {counts} leaves a part empty")
    return counts
