"""A loader's workers. PyTorch's are processes. Ours take turns in this one, each with what a process would have to
itself: its random streams, and a copy of the data set.
"""

from __future__ import annotations

import contextvars
import dataclasses
import math
import random
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from microtorch.random import Generator, default_generator
from microtorch.utils.data.collate import default_collate
from microtorch.utils.data.copying import private_copy
from microtorch.utils.data.reader import Load, Reader

__all__ = ["get_worker_info"]

Streams = tuple[Any, Any, Any]  # the states of our global stream, Python's and NumPy's


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is, the seed that it started from, and its own copy of the data set."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info = contextvars.ContextVar[WorkerInfo | None]("worker", default=None)
_turn = threading.RLock()  # the random streams are global, so loaders in different threads must take turns too


def get_worker_info() -> WorkerInfo | None:
    """The `id`, `num_workers`, `seed` and `dataset` of the worker that is loading, or None outside of one."""
    return _info.get()


class Worker:
    """Runs a `Reader` as if in a process of its own."""

    def __init__(
        self, reader: Reader, id: int, num_workers: int, base_seed: int, init_fn: Callable[[int], None] | None
    ) -> None:
        self._reader, init_fn = private_copy(reader, init_fn)
        self._streams: Streams = vars(Generator()), random.getstate(), np.random.get_state(legacy=False)
        self._context = contextvars.copy_context()  # which holds the grad mode, too
        self._context.run(_info.set, WorkerInfo(id, num_workers, base_seed + id, self._reader.dataset))
        self._run(_seed_streams, base_seed, id)
        if init_fn is not None:
            self._run(init_fn, id)

    def start(self) -> Load:
        """Begin an epoch."""
        load = self._run(self._reader.start)
        if self._reader.collate_fn is default_collate:
            return lambda index: self._run(load, index)
        # Any other batch may show the data set's own memory, and the training loop is free to write to it.
        return lambda index: private_copy(self._run(load, index), room=math.inf)[0]

    def _run(self, function: Callable[..., Any], *args: Any) -> Any:
        with _turn:
            outer = _exchange_streams(self._streams)
            try:
                return self._context.run(function, *args)
            except (ValueError, RuntimeError) as error:
                if "read-only" in str(error):
                    error.add_note("A DataLoader's workers share large arrays: copy a sample before changing it.")
                raise
            finally:
                self._streams = _exchange_streams(outer)


def _seed_streams(base_seed: int, id: int) -> None:
    default_generator.manual_seed(base_seed + id)
    random.seed(base_seed + id)
    np.random.seed(np.random.SeedSequence([id, base_seed % 2**32, base_seed >> 32, 0]).generate_state(4))


def _exchange_streams(streams: Streams) -> Streams:
    """Put `streams` in place, and return those that were there."""
    before = vars(default_generator), random.getstate(), np.random.get_state(legacy=False)
    default_generator.__dict__ = streams[0]
    random.setstate(streams[1])
    np.random.set_state(streams[2])
    return before
