"""`DataLoader`: a sampler picks indices, the data set gives their samples, and `collate_fn` makes those a batch."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

from microtorch.random import Source
from microtorch.utils.data.collate import default_collate, default_convert
from microtorch.utils.data.dataset import Dataset as Dataset
from microtorch.utils.data.dataset import IterableDataset, Sample
from microtorch.utils.data.reader import Load, Reader
from microtorch.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, batch_count, draw_seed
from microtorch.utils.data.worker import Worker
from microtorch.utils.data.worker import get_worker_info as get_worker_info

__all__ = ["DataLoader"]

_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")


class DataLoader(Generic[Sample]):
    """Serves a data set in batches. With `num_workers` they are PyTorch's batches, but all made in this process.

    >>> import microtorch as torch
    >>> from microtorch.utils.data import DataLoader, TensorDataset
    >>> data = TensorDataset(torch.ones(5, 3), torch.arange(5))
    >>> [labels for features, labels in DataLoader(data, batch_size=2)]
    [tensor([0, 1]), tensor([2, 3]), tensor([4])]
    """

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
        if num_workers == 0 and (persistent_workers or prefetch_factor is not None or multiprocessing_context):
            raise ValueError("persistent_workers, prefetch_factor and multiprocessing_context need num_workers > 0")
        if prefetch_factor is not None and prefetch_factor < 1:
            raise ValueError(f"prefetch_factor must be at least 1, not {prefetch_factor}")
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
        self.timeout, self.worker_init_fn = timeout, worker_init_fn
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self._persistent: _WorkersEpoch | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_persistent" in vars(self):
            raise ValueError(f"{name} cannot be changed once a DataLoader is made: make a new one")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        if not isinstance(self.dataset, IterableDataset):
            return len(self.sampler if self.batch_sampler is None else self.batch_sampler)
        return batch_count(len(self.sampler), self.batch_size or 1, self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        if self._persistent is not None:
            self._persistent.restart()
            return self._persistent
        # The order of these two, and a seed even for no workers, keep later random numbers equal to PyTorch's.
        picks, base_seed = self._picks(), draw_seed(self.generator)
        reader = Reader(self.dataset, self.collate_fn, self.batch_sampler is not None, self.batch_size, self.drop_last)
        if self.num_workers == 0:
            return _Epoch(self, picks, reader.start())
        epoch = _WorkersEpoch(self, self._workers(reader, base_seed))
        if self.persistent_workers:
            self._persistent = epoch
        return epoch

    def _picks(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            return itertools.repeat(None)
        return iter(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def _workers(self, reader: Reader, base_seed: int) -> list[Reader | Worker]:
        if reader.only_gathers() and self.worker_init_fn is None:  # nothing could tell one worker from another
            return [reader] * self.num_workers
        return [Worker(reader, id, self.num_workers, base_seed, self.worker_init_fn) for id in range(self.num_workers)]


class _Epoch:
    """One pass over a loader. Unlike a generator, it has a length and can go on after a batch has raised."""

    def __init__(self, loader: DataLoader[Any], picks: Iterator[Any], load: Load) -> None:
        self._loader, self._picks, self._load = loader, picks, load

    def __iter__(self) -> _Epoch:
        return self

    def __next__(self) -> Any:
        return self._load(next(self._picks))

    def __len__(self) -> int:
        return len(self._loader)


class _WorkersEpoch(_Epoch):
    """A pass in which workers take turns. As in PyTorch, each is handed its picks `prefetch_factor` turns ahead."""

    def __init__(self, loader: DataLoader[Any], workers: list[Reader | Worker]) -> None:
        self._loader, self._workers = loader, workers
        self._tasks = collections.deque[tuple[Load, Any]]()
        self.restart()

    def restart(self) -> None:
        # PyTorch's workers have made the batches that a loop left behind, which moved their random streams on.
        while self._tasks:
            load, pick = self._tasks.popleft()
            with contextlib.suppress(Exception):
                load(pick)
        self._picks = self._loader._picks()
        for load in [worker.start() for worker in self._workers] * (self._loader.prefetch_factor or 2):
            self._hand_out(load)

    def _hand_out(self, load: Load) -> None:
        for pick in itertools.islice(self._picks, 1):
            self._tasks.append((load, pick))

    def __next__(self) -> Any:
        while self._tasks:
            load, pick = self._tasks.popleft()
            self._hand_out(load)
            try:
                return load(pick)
            except StopIteration:
                if not isinstance(self._loader.dataset, IterableDataset):
                    raise
                # This worker's stream has ended, and the others go on.
                self._tasks = collections.deque(task for task in self._tasks if task[0] is not load)
        raise StopIteration
