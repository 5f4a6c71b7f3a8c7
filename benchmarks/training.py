"""Time the same training steps under microtorch and PyTorch, and the plain networks under JAX and NumPy too.

python benchmarks/training.py [TEXT ...] [--busy] [--threads N] [--chart PICTURE]
"""

from __future__ import annotations

import argparse
import compileall
import importlib
import importlib.util
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from models import MODELS
from racing import busy_core, race
from workloads import GPU_ONLY, WORKLOADS, Step, Workload


def under(library: str, workload: Workload, threads: int | None = None) -> Step:
    """The workload's step, from the same seed whatever the library."""
    torch = importlib.import_module(library)
    if threads:
        torch.set_num_threads(threads)
    if library == "torch":
        torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    return workload.build(torch)


def peer(name: str, *args: object) -> Step:
    """A step from peers.py, which only that peer's process needs to import."""
    return getattr(importlib.import_module("peers"), name)(*args)


def draws_masks(workload: Workload) -> bool:
    return any(word in workload.name.lower() for word in ("dropout", "mnist", "word lstm"))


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


def draw_chart(ratios: dict[str, float], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 1 + 0.27 * len(ratios)), layout="constrained")
    axes, reached = figure.subplots(), ratios.values()
    axes.barh(list(ratios), [ratio - 1 for ratio in reached], left=1, color="#4c9ac9")
    for row, ratio in enumerate(reached):
        axes.text(0.53, row, f"{ratio:.2f}", va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="speed, as a multiple of PyTorch's", ylim=(len(ratios) - 0.4, -0.6))
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", nargs="*", help="only the steps whose names hold one of these")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, help="call set_num_threads in both libraries")
    parser.add_argument("--busy", action="store_true", help="keep one core busy with another process meanwhile")
    parser.add_argument("--no-peers", action="store_true", help="leave out JAX and NumPy")
    parser.add_argument("--chart", metavar="PICTURE")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    on_gpu = args.device == "cuda"
    os.environ["BENCHMARK_DEVICE"] = args.device
    os.environ["CUPY_TF32"] = "0"  # and PyTorch's products are in full precision unless asked otherwise

    print("| Step | microtorch | PyTorch | Speed-up | NumPy by hand | `jax.jit` | Peak MB: ours, PyTorch's |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = {}
    with busy_core(args.busy):
        for workload in WORKLOADS + (MODELS + GPU_ONLY) * on_gpu:
            if args.text and not any(text in workload.name for text in args.text):
                continue
            rivals: dict[str, Callable[[], Step]] = {
                name: partial(under, name, workload, args.threads) for name in ("microtorch", "torch")
            }
            if workload.dense and not args.no_peers and not on_gpu:
                rivals["numpy"] = partial(peer, "by_hand", workload.dense)
                if importlib.util.find_spec("jax"):
                    rivals["jax"] = partial(peer, "with_jax", workload.dense)
            # PyTorch draws dropout masks from another stream on the GPU.
            results = race(rivals, args.rounds, ("torch",) if on_gpu and draws_masks(workload) else ())
            ours, theirs = results["microtorch"], results["torch"]
            ratios[workload.name] = theirs.microseconds / ours.microseconds
            times = [
                f"{results[name].microseconds:,.1f}" if name in results else ""
                for name in ("microtorch", "torch", "numpy", "jax")
            ]
            speed = f"**{ratios[workload.name]:.2f}**"
            cells = [workload.name, *times[:2], speed, *times[2:], f"{ours.megabytes:.0f}, {theirs.megabytes:.0f}"]
            print(f"| {' | '.join(cells)} |", flush=True)
    print("\nTimes are microseconds a step.")
    if not args.text:
        print(f"`import microtorch` takes {import_ratio():.2f} times as long as `import numpy`.")
    if args.chart:
        draw_chart(ratios, args.chart)


if __name__ == "__main__":
    main()
