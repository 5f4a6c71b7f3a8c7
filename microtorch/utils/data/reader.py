"""From what a sampler picks to a finished batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from microtorch.utils.data.collate import default_collate
from microtorch.utils.data.dataset import IterableDataset, samples_at
from microtorch.utils.data.gather import can_gather, gather, is_plain_rows
from microtorch.utils.data.sampler import in_batches

Load = Callable[[Any], Any]  # gives the batch for one of the sampler's picks


@dataclasses.dataclass
class Reader:
    """A data set, and how to make batches of it."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool

    def start(self) -> Load:
        """Begin an epoch. An `IterableDataset` ignores the picks, and raises `StopIteration` at its end."""
        if isinstance(self.dataset, IterableDataset):
            stream = iter(self.dataset)
            batches = stream if self.batch_size is None else in_batches(stream, self.batch_size, self.drop_last)
            return lambda _: self.collate_fn(next(batches))
        if not self.batched:
            return lambda index: self.collate_fn(self.dataset[index])
        return self._gathered if self.collate_fn is default_collate and can_gather(self.dataset) else self._collated

    def only_gathers(self) -> bool:
        """Whether a batch is plain rows of tensors, so that none of the user's code runs."""
        return self.batched and self.collate_fn is default_collate and is_plain_rows(self.dataset)

    def _collated(self, indices: list[Any]) -> Any:
        return self.collate_fn(samples_at(self.dataset, indices))

    def _gathered(self, indices: list[Any]) -> Any:
        return gather(self.dataset, indices) or self._collated(indices)
