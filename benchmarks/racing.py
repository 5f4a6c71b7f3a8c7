"""Timing rivals fairly: each in a process of its own, taking turns, after checking that their losses agree."""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from workloads import Step

CHECKED_STEPS = 5
SECONDS_A_ROUND = 0.15


class Result(NamedTuple):
    """The median time of a step, and the process's peak memory."""

    microseconds: float
    megabytes: float


def _serve(pipe: Connection, build: Callable[[], Step]) -> None:
    step = build()
    pipe.send(None)
    pipe.recv()
    pipe.send([step() for _ in range(CHECKED_STEPS)])
    while pipe.recv():
        count, batch, start = 0, 1, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < SECONDS_A_ROUND:
            for _ in range(batch):
                step()
            count, batch = count + batch, batch * (2 if elapsed < SECONDS_A_ROUND / 50 else 1)
        pipe.send(elapsed / count * 1e6)
    pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


@contextlib.contextmanager
def busy_core(wanted: bool) -> Iterator[None]:
    """Keep one core busy with another process, if that is `wanted`."""
    hog = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if wanted else None
    try:
        yield
    finally:
        if hog:
            hog.kill()


def race(rivals: dict[str, Callable[[], Step]], rounds: int, unchecked: tuple[str, ...] = ()) -> dict[str, Result]:
    """Time the step that each rival builds."""
    context, pipes, workers = multiprocessing.get_context("spawn"), {}, []
    for name, build in rivals.items():
        pipes[name], far_end = context.Pipe()
        workers.append(context.Process(target=_serve, args=(far_end, build), daemon=True))
        workers[-1].start()
        far_end.close()
    for pipe in pipes.values():
        pipe.recv()

    def ask(pipe: Connection, go_on: bool = True) -> Any:
        time.sleep(0.11)  # lets the last process's worker threads stop spinning
        pipe.send(go_on)
        return pipe.recv()

    firsts = {name: ask(pipe) for name, pipe in pipes.items()}
    losses = {name: found for name, found in firsts.items() if name not in unchecked}
    if not all(math.isclose(min(same), max(same), rel_tol=2e-3) for same in zip(*losses.values())):
        raise SystemExit(f"the losses differ: {losses}")
    times = [[ask(pipe) for pipe in pipes.values()] for _ in range(rounds)]
    results = {
        name: Result(statistics.median(found), ask(pipe, False))
        for (name, pipe), found in zip(pipes.items(), zip(*times))
    }
    for worker in workers:
        worker.join()
    return results
