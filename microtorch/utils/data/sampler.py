"""Samplers: the order in which a data set's indices are visited. They draw random numbers when PyTorch's do."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from microtorch.arrays import dtypes
from microtorch.random import Generator, Source, default_generator, multinomial, randint, randperm
from microtorch.tensors.creation import as_tensor

__all__ = [
    "Sampler", "SequentialSampler", "RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler", "BatchSampler",
]  # fmt: skip

Index = TypeVar("Index", covariant=True)
_DRAWS_AT_ONCE = 32  # PyTorch's number; it shows when something else uses the generator during an epoch


class Sampler(Generic[Index]):
    """The base of samplers. A subclass defines `__iter__`, and `__len__` if it can."""

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Every index in random order; or `num_samples` of them, with or without replacement."""

    def __init__(
        self, data_source: Sized, replacement: bool = False, num_samples: int | None = None, generator: Source = None
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _require_bool("replacement", replacement, TypeError)
        _require_count("the size of a data set to shuffle" if num_samples is None else "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """How many indices an epoch has."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self._runs())

    def _runs(self) -> Iterator[list[int]]:
        size, generator = len(self.data_source), self.generator or Generator().manual_seed(draw_seed(None))
        if self.replacement:
            for start in range(0, self.num_samples, _DRAWS_AT_ONCE):
                yield randint(size, (min(_DRAWS_AT_ONCE, self.num_samples - start),), generator=generator).tolist()
            return
        rounds, rest = divmod(self.num_samples, size)
        for _ in range(rounds):
            yield from _in_lists(randperm(size, generator=generator))
        if rest:
            yield from _in_lists(randperm(size, generator=generator)[:rest])
        elif self.generator is not None:
            generator.words(size - 1)  # PyTorch shuffles once more, and discards the result

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given `indices`, in random order."""

    def __init__(self, indices: Sequence[int], generator: Source = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for position in itertools.chain.from_iterable(_in_lists(randperm(len(self), generator=self.generator))):
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Source = None
    ) -> None:
        _require_count("num_samples", num_samples)
        _require_bool("replacement", replacement, ValueError)
        self.weights = as_tensor(weights, dtype=dtypes.float64)
        if self.weights.ndim != 1:
            raise ValueError(f"weights must be one number for each sample, not shape {list(self.weights.shape)}")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        yield from multinomial(self.weights, self.num_samples, self.replacement, generator=self.generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The indices of another sampler, in lists of `batch_size`. The last may be shorter, unless `drop_last`."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        _require_count("batch_size", batch_size)
        _require_bool("drop_last", drop_last, ValueError)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)


def _in_lists(indices: Any) -> Iterator[list[int]]:
    """A few at a time, since a Python int takes five times the memory."""
    array = indices.numpy(force=True)
    return (array[start : start + 2**14].tolist() for start in range(0, len(array), 2**14))


def in_batches(items: Iterable[Any], batch_size: int, drop_last: bool) -> Iterator[list[Any]]:
    """Lists of consecutive items."""
    remaining = iter(items)
    while len(batch := list(itertools.islice(remaining, batch_size))) == batch_size:
        yield batch
    if batch and not drop_last:
        yield batch


def batch_count(items: int, batch_size: int, drop_last: bool) -> int:
    """How many lists `in_batches` gives."""
    return (items if drop_last else items + batch_size - 1) // batch_size


def draw_seed(generator: Source) -> int:
    """A seed for another generator."""
    return int((generator or default_generator).pairs(1)[0]) % 2**63


def _require_count(name: str, value: Any) -> None:
    if type(value) is not int or value < 1:
        raise ValueError(f"{name} must be a positive int, not {value!r}")


def _require_bool(name: str, value: Any, error: type[Exception]) -> None:
    if not isinstance(value, bool):
        raise error(f"{name} must be True or False, not {value!r}")
