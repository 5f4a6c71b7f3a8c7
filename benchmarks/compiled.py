"""Time compiled training against our eager mode, PyTorch's and `jax.jit`.

python benchmarks/compiled.py [TEXT ...] [--only {models,loops,steps,pure,scripts}] [--busy]
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from loops import LOOPS
from models import MODELS
from racing import busy_core, race
from training import peer, under
from workloads import WORKLOADS, Step, Workload

STEPS = [workload for workload in WORKLOADS if "DataLoader" not in workload.name]
# How many rounds each of LOOPS makes as a whole script
ROUNDS = [5000, 5000, 20, 3000, 2000, 5000, 10_000, 2000, 1000, 500]
SCRIPT = """\
import sys
sys.path.insert(0, {folder!r})
import loops, torch
torch.manual_seed(0)
step = loops.LOOPS[{position}].build(torch)
for _ in range({rounds}):
    step()
"""


def compiled(workload: Workload, way: str) -> Step:
    import microtorch
    from microtorch.compiler.capture.entry import follow_this_thread

    warnings.simplefilter("ignore", microtorch.compiler.CompileWarning)
    if way not in ("models", "loops"):
        return microtorch.compile(under("microtorch", workload), pure=way == "pure")
    follow_this_thread("script")  # as `python -m microtorch --compile` does
    return under("microtorch", workload)


def steady_row(workload: Workload, way: str, rounds: int) -> list[str]:
    rivals: dict[str, Callable[[], Step]] = {"compiled": partial(compiled, workload, way)}
    rivals |= {name: partial(under, name, workload) for name in ("microtorch", "torch")}
    if workload.dense:
        rivals["jax"] = partial(peer, "with_jax", workload.dense)
    times = {name: result.microseconds for name, result in race(rivals, rounds).items()}
    if way in ("models", "loops"):
        return [
            f"{times['torch']:,.0f}",
            *(f"{times['torch'] / times[name]:.2f}" for name in ("microtorch", "compiled")),
        ]
    ratios = [
        f"{times[name] / times['compiled']:.1f}x" if name in times else "" for name in ("microtorch", "torch", "jax")
    ]
    return [f"{times['compiled']:,.1f}", *ratios]


def script_row(workload: Workload) -> list[str]:
    position = LOOPS.index(workload)

    def seconds(*options: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-W", "ignore", *options, script], env=environment, check=True)
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        script, environment = Path(folder, "train.py"), os.environ | {"MICROTORCH_CACHE_DIR": f"{folder}/cache"}
        script.write_text(SCRIPT.format(folder=str(Path(__file__).parent), position=position, rounds=ROUNDS[position]))
        ways = [("-m", "microtorch", "--compile"), ("-m", "microtorch"), ()]
        times = [seconds(*ways[0]), *(statistics.median(seconds(*way) for _ in range(3)) for way in ways)]
    return [f"{ROUNDS[position]:,}", *(f"{one:.2f}" for one in times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", nargs="*", help="only the rows whose names hold one of these")
    parser.add_argument("--only", choices=["models", "loops", "steps", "pure", "scripts"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--busy", action="store_true", help="keep one core busy with another process meanwhile")
    args = parser.parse_args()
    steady = ["µs", "Our eager", "PyTorch", "`jax.jit`"]
    tables = {
        "models": (["Model", "PyTorch, µs", "Eager speed-up", "With `--compile`"], MODELS),
        "loops": (["Loop", "PyTorch, µs", "Eager speed-up", "With `--compile`"], LOOPS),
        "steps": (["Step under `@compile`", *steady], STEPS),
        "pure": (["Step with `pure=True`", *steady], [workload for workload in STEPS if workload.dense]),
        "scripts": (["Whole script, in seconds", "Rounds", "Empty cache", "Warm cache", "Our eager", "PyTorch"], LOOPS),
    }
    for way, (heads, workloads) in tables.items():
        if args.only in (None, way):
            print(f"\n| {' | '.join(heads)} |\n|---|{'--:|' * (len(heads) - 1)}")
            for workload in workloads:
                if not args.text or any(text in workload.name for text in args.text):
                    with busy_core(args.busy):
                        cells = script_row(workload) if way == "scripts" else steady_row(workload, way, args.rounds)
                    print(f"| {' | '.join([workload.name, *cells][: len(heads)])} |", flush=True)
    print("\nA ratio is how many times as long the rival takes as microtorch.")


if __name__ == "__main__":
    main()
