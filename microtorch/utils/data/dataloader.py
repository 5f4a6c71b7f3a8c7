"""`DataLoader`: a sampler picks indices, the data set gives their samples, and `collate_fn` makes those a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

from microtorch.random import Source
from microtorch.utils.data.collate import default_collate, default_convert
from microtorch.utils.data.dataset import Dataset as Dataset
from microtorch.utils.data.dataset import IterableDataset, Sample, samples_at
from microtorch.utils.data.gather import can_gather, gather
from microtorch.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    batch_count,
    draw_seed,
    in_batches,
)

__all__ = ["DataLoader", "get_worker_info"]

_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last")  # the samplers are built from these


class DataLoader(Generic[Sample]):
    """Serves a data set in batches. It loads in this process: the settings for workers and pinning do nothing."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Source = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if num_workers < 0 or timeout < 0:
            raise ValueError(f"num_workers and timeout must not be negative, but got {num_workers} and {timeout}")
        if num_workers == 0 and (persistent_workers or prefetch_factor is not None):
            raise ValueError("persistent_workers and prefetch_factor need num_workers > 0")
        if isinstance(dataset, IterableDataset) and (shuffle or sampler is not None or batch_sampler is not None):
            raise ValueError("an IterableDataset sets its own order: leave out shuffle, sampler and batch_sampler")
        if sampler is not None and shuffle:
            raise ValueError("a sampler sets the order: leave out shuffle")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
            raise ValueError("a batch_sampler sets the batches: leave out batch_size, shuffle, sampler and drop_last")
        if batch_size is None and drop_last:
            raise ValueError("batch_size=None serves single samples: leave out drop_last")

        if sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.collate_fn, self.generator = collate_fn, generator
        self.num_workers, self.persistent_workers, self.pin_memory = num_workers, persistent_workers, pin_memory
        self.timeout, self.worker_init_fn, self.prefetch_factor = timeout, worker_init_fn, prefetch_factor
        self._started = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_started" in vars(self):
            raise ValueError(f"{name} cannot be changed once a DataLoader is made: make a new one")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        if not isinstance(self.dataset, IterableDataset):
            return len(self.sampler if self.batch_sampler is None else self.batch_sampler)
        return batch_count(len(self.sampler), self.batch_size or 1, self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            self._skip_worker_seed()
            stream = iter(self.dataset)
            batches = stream if self.batch_size is None else in_batches(stream, self.batch_size, self.drop_last)
            return _Epoch(self, batches, self.collate_fn)
        indices = iter(self.sampler if self.batch_sampler is None else self.batch_sampler)
        self._skip_worker_seed()
        if self.batch_sampler is None:
            return _Epoch(self, indices, self._single)
        quick = self.collate_fn is default_collate and can_gather(self.dataset)
        return _Epoch(self, indices, self._gathered if quick else self._collated)

    def _skip_worker_seed(self) -> None:
        # PyTorch draws a seed for its workers even if it has none. Doing so too keeps later random numbers the same.
        if not (self.persistent_workers and self._started):
            draw_seed(self.generator)
        self._started = True

    def _single(self, index: Any) -> Any:
        return self.collate_fn(self.dataset[index])

    def _collated(self, indices: list[Any]) -> Any:
        return self.collate_fn(samples_at(self.dataset, indices))

    def _gathered(self, indices: list[Any]) -> Any:
        return gather(self.dataset, indices) or self._collated(indices)


class _Epoch:
    """One pass over a loader. Unlike a generator, it has a length and can go on after a batch has raised."""

    def __init__(self, loader: DataLoader[Any], items: Iterator[Any], load: Callable[[Any], Any]) -> None:
        self._loader, self._items, self._load = loader, items, load

    def __iter__(self) -> _Epoch:
        return self

    def __next__(self) -> Any:
        return self._load(next(self._items))

    def __len__(self) -> int:
        return len(self._loader)


def get_worker_info() -> None:
    """None, which tells a data set that it is being read in the main process."""
