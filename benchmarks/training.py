"""Time the same training steps under microtorch and PyTorch.

    python benchmarks/training.py [TEXT ...]

Each library runs in its own process. They take turns, and each time is the median over the rounds.
"""

from __future__ import annotations

import argparse
import compileall
import importlib
import math
import multiprocessing
import statistics
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

from workloads import WORKLOADS, Workload

CHECKED_STEPS = 5


def serve(pipe: Connection, library: str, workload: Workload) -> None:
    """Build the step, report its first losses, and then time it on request."""
    torch = importlib.import_module(library)
    torch.manual_seed(0)
    step = workload.build(torch)
    pipe.send([step() for _ in range(CHECKED_STEPS)])
    while seconds := pipe.recv():
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            step()
            count += 1
        pipe.send(elapsed / count)


def race(workload: Workload, libraries: list[str], rounds: int) -> dict[str, float]:
    """Seconds per step for each library."""
    context, pipes = multiprocessing.get_context("spawn"), {}
    for library in libraries:
        pipes[library], far_end = context.Pipe()
        context.Process(target=serve, args=(far_end, library, workload), daemon=True).start()
        far_end.close()
    losses = {library: pipe.recv() for library, pipe in pipes.items()}
    if not all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(*losses.values())):
        raise SystemExit(f"{workload.name}: the losses differ: {losses}")
    times: dict[str, list[float]] = {library: [] for library in libraries}
    for _ in range(rounds):
        for library, pipe in pipes.items():
            time.sleep(0.05)  # lets the other process's worker threads stop spinning
            pipe.send(0.2)
            times[library].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(0)
    return {library: statistics.median(found) for library, found in times.items()}


def import_ratio(rounds: int = 15) -> float:
    """The time of `import microtorch` over that of `import numpy`, each in fresh processes."""
    import microtorch

    compileall.compile_dir(Path(microtorch.__file__).parent, quiet=1)  # as installing does, and did for NumPy
    code = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
    runs = [
        [float(subprocess.check_output([sys.executable, "-c", code.format(name)])) for name in ("microtorch", "numpy")]
        for _ in range(rounds)
    ]
    ours, numpy = (statistics.median(column) for column in zip(*runs))
    return ours / numpy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", nargs="*", help="only the steps whose names hold one of these")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print("| Step | microtorch, us | PyTorch, us | Speed-up | Target |\n|---|--:|--:|--:|--:|")
    for workload in WORKLOADS:
        if not args.text or any(text in workload.name for text in args.text):
            ours, theirs = race(workload, ["microtorch", "torch"], args.rounds).values()
            times = f"{ours * 1e6:,.1f} | {theirs * 1e6:,.1f}"
            print(f"| {workload.name} | {times} | {theirs / ours:.2f} | {workload.target} |")
    print(f"\n`import microtorch` takes {import_ratio():.2f} times as long as `import numpy`.")


if __name__ == "__main__":
    main()
