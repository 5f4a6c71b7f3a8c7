"""Sharing large jobs among the cores.

A job is cut into pieces by its shape alone, so its result depends on neither timing nor the number of threads. Each
thread takes the next piece when it is free. A helper that is late, or that a fork has lost, is never waited for.
"""

from __future__ import annotations

import collections
import contextvars
import functools
import operator
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from microtorch.arrays import errors
from microtorch.arrays.array_mode import array_mode

Piece = TypeVar("Piece")
Result = TypeVar("Result")
CORES = os.cpu_count() or 1
_is_in_a_piece = contextvars.ContextVar("is_in_a_piece", default=False)  # then all threads have work already


def has_accelerate() -> bool:
    """Whether NumPy uses Apple's BLAS, which has a matrix unit to itself."""
    return np.show_config("dicts")["Build Dependencies"]["blas"].get("name") == "accelerate"


@functools.cache
def _numpy_blas() -> list[Any]:
    """threadpoolctl's controllers of the BLAS that NumPy uses; none if it is out of reach, as Apple's is."""
    import threadpoolctl

    if has_accelerate():
        return []
    loaded = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    # NumPy's wheel brings a BLAS, in numpy.libs or numpy/.dylibs. SciPy's brings another, with threads of its own.
    return [one for one in loaded if one.filepath.startswith(os.path.realpath(np.__path__[0]))] or loaded


class _Cores:
    """`with cores as count` is for work on `count` threads of ours. BLAS gets one meanwhile, or the two would fight."""

    def __init__(self) -> None:
        self.count, self.is_chosen = CORES, False
        self.run_products = False  # see `take_over_products`
        self.start_afresh()

    def start_afresh(self) -> None:
        self.lock, self.users = threading.RLock(), 0
        self.helpers, self.jobs = 0, queue.SimpleQueue[Callable[[], None]]()

    def current(self) -> int:
        """Outside our jobs it is BLAS that holds the count, so OMP_NUM_THREADS and threadpoolctl set it too."""
        with self.lock:
            if not self.users and _numpy_blas():
                self.count = _numpy_blas()[0].get_num_threads()
            return self.count

    def tell_blas(self) -> None:
        for library in _numpy_blas():
            library.set_num_threads(1 if self.users else self.count)

    def __enter__(self) -> int:
        with self.lock:
            count = min(self.current(), CORES)
            self.users += 1
            if self.users == 1 and self.count > 1:
                self.tell_blas()
            return 1 if _is_in_a_piece.get() else count

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.users = max(self.users - 1, 0)
            if not self.users and self.count > 1:
                self.tell_blas()

    def hire(self, count: int, work: Callable[[], None]) -> None:
        """Have `count` helpers each call `work`."""
        with self.lock:
            while self.helpers < count:
                threading.Thread(target=_help, args=[self.jobs], name="microtorch", daemon=True).start()
                self.helpers += 1
        for _ in range(count):
            self.jobs.put(work)


def _help(jobs: queue.SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


cores = _Cores()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=cores.start_afresh)


def _as_a_piece(function: Callable[[Piece], Result], piece: Piece) -> Result:
    _is_in_a_piece.set(True)
    return function(piece)


def take_over_products() -> None:
    """From now on, run large matrix products on our threads. Call it when a program is going to keep those busy.

    BLAS's own threads start sooner, so they are better for a program of products alone. But after each product they
    spin for a tenth of a second, which halves the speed of ours.
    """
    cores.run_products = True


def each(function: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """`[function(piece) for piece in pieces]`, on several threads. NumPy lets them run at once."""
    if len(pieces) < 2 or _is_in_a_piece.get():
        return list(map(function, pieces))
    waiting, done = collections.deque(enumerate(pieces)), queue.SimpleQueue[tuple[int, Any]]()

    def work() -> None:
        while True:
            try:
                position, piece = waiting.popleft()
            except IndexError:
                return
            try:
                done.put((position, array_mode().run(_as_a_piece, function, piece)))
            except Exception as error:
                done.put((position, error))

    with cores as count:
        try:
            cores.hire(min(count, len(pieces)) - 1, work)
            work()
        finally:
            waiting.clear()
        results = [result for _, result in sorted([done.get() for _ in pieces])]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def spans(length: int, count: int) -> list[slice]:
    """`range(length)` in about `count` even parts, none of them empty."""
    count = min(max(count, 1), length)
    return [slice(length * at // count, length * (at + 1) // count) for at in range(count)]


def set_num_threads(num: int, /) -> None:
    """Let large ops use `num` threads. One is best when other processes keep the cores busy."""
    if operator.index(num) < 1:
        raise RuntimeError(f"set_num_threads expects a positive integer, not {num}")
    if not _numpy_blas():
        errors.warn(
            "set_num_threads cannot reach NumPy's matrix products: set VECLIB_MAXIMUM_THREADS (on a Mac) or "
            "OMP_NUM_THREADS before Python starts"
        )
    with cores.lock:
        cores.count, cores.is_chosen = operator.index(num), True
        cores.tell_blas()


def get_num_threads() -> int:
    """How many threads large ops may use."""
    return cores.current()


def usable() -> int:
    """That number, but no more than there are cores."""
    return min(cores.current(), CORES)


def share_among(processes: int) -> None:
    """Take a fair share of the cores of a machine that runs so many processes, unless the user has chosen a number."""
    if not cores.is_chosen and "OMP_NUM_THREADS" not in os.environ:
        with cores.lock:
            cores.count = min(cores.current(), max(CORES // processes, 1))
            cores.tell_blas()
