"""Time `microtorch.compile` of each training step, called from a Python loop, guards included.

python benchmarks/compiled.py [TEXT ...]
"""

from __future__ import annotations

import argparse
import os
import tempfile
import warnings
from collections.abc import Callable
from functools import partial

from racing import race
from training import peer, under
from workloads import STEPS_IN_A_SCAN, WORKLOADS, Step, Workload

# By the start of a step's name: the least speed that we aim for, as a multiple of whose
TARGETS = {
    "Article": "5x JAX", "Logistic": "5x JAX", "MLP 784": "1x JAX", "MLP 1024": "1x JAX", "MLP": "2x JAX",
    "Adam": "8x PyTorch", "PINN": "8x PyTorch", "GRU": "2x PyTorch", "LeNet": "2x PyTorch", "LSTM": "2x PyTorch",
    "Transformer": "2x PyTorch",
}  # fmt: skip


def compiled(workload: Workload, cache: str) -> Step:
    os.environ["MICROTORCH_CACHE_DIR"] = cache
    import microtorch

    warnings.filterwarnings("error", ".*runs eagerly")
    return microtorch.compile(under("microtorch", workload))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", nargs="*", help="only the steps whose names hold one of these")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print(
        "| Step | Compiled | Our eager | PyTorch | `jax.jit` | `lax.scan` | Target | Cold s | Cached s | Pays after |"
    )
    print("|---|--:|--:|--:|--:|--:|---|--:|--:|--:|")
    for workload in WORKLOADS:
        target = next((target for start, target in TARGETS.items() if workload.name.startswith(start)), None)
        if target is None or (args.text and not any(text in workload.name for text in args.text)):
            continue
        with tempfile.TemporaryDirectory() as cache:
            rivals: dict[str, Callable[[], Step]] = {"compiled": partial(compiled, workload, cache)}
            rivals |= {name: partial(under, name, workload) for name in ("microtorch", "torch")}
            if workload.dense:
                rivals["jax"] = partial(peer, "with_jax", workload.dense)
                if "Article" in workload.name:
                    rivals["scan"] = partial(peer, "with_jax", workload.dense, True)
            results = race(rivals, args.rounds, unchecked=("scan",))
            cached = race({"compiled": rivals["compiled"]}, 1)["compiled"].startup_seconds
        times = {
            name: result.microseconds / (STEPS_IN_A_SCAN if name == "scan" else 1) for name, result in results.items()
        }
        ours, cold = times.pop("compiled"), results["compiled"].startup_seconds
        ratios = [
            f"{times[name] / ours:.1f}x" if name in times else "" for name in ("microtorch", "torch", "jax", "scan")
        ]
        saved = times["microtorch"] - ours
        pays = f"{float(f'{cold * 1e6 / saved:.2g}'):,.0f}" if saved > 0.03 * ours else "never"
        print(
            f"| {' | '.join([workload.name, f'{ours:,.1f}', *ratios, target, f'{cold:.1f}', f'{cached:.1f}', pays])} |",
            flush=True,
        )
    print("\nCompiled is microseconds a step. The next columns are how many times as long the others take.")


if __name__ == "__main__":
    main()
