"""Check that ten times the work takes about ten times as long, on the patterns that tend to go quadratic.

python benchmarks/scaling.py
"""

from __future__ import annotations

import timeit
from collections.abc import Callable
from typing import Any

import workloads

import microtorch as torch


def reading_rows(n: int) -> Callable[[], Any]:
    x = torch.randn(n, 256, requires_grad=True)
    return lambda: torch.stack([x[t].sum() for t in range(n)]).sum().backward()


def filling_rows(n: int) -> Callable[[], Any]:
    row = torch.randn(256, requires_grad=True)

    def step() -> None:
        out = torch.zeros(n, 256)
        for t in range(n):
            out[t] = row * t
            out[t] += row
        out.sum().backward()

    return step


def embedding_step_by_step(n: int) -> Callable[[], Any]:
    table, tokens = torch.nn.Embedding(20 * n, 64), torch.randint(20 * n, (n, 8))
    return lambda: torch.stack([table(token).sum() for token in tokens]).sum().backward()


CASES: dict[str, tuple[Callable[[int], Callable[[], Any]], int]] = {
    "batch": (lambda n: workloads.mlp(torch, workloads.Dense((64, 64, 10), n)), 500),
    "convolution batch": (lambda n: workloads.lenet(torch, 1, 28, n), 32),
    "depth": (lambda n: workloads.mlp(torch, workloads.Dense((32,) * n, 32)), 50),
    "chain length": (lambda n: workloads.scalar_chain(torch, n), 10_000),
    "sequence length": (lambda n: workloads.recurrent(torch, "LSTM", 64, n, 16), 50),
    "data set": (lambda n: workloads.loader_epoch(torch, n, 32), 10_000),
    "`x[t]` in a loop": (reading_rows, 500),
    "filling row by row": (filling_rows, 500),
    "embedding table and steps": (embedding_step_by_step, 200),
}


def main() -> None:
    print("| Ten times the | From | Takes this many times as long |\n|---|--:|--:|")
    for name, (build, size) in CASES.items():
        small, large = (
            min(timeit.repeat(build(n), "import gc; gc.enable()", number=1, repeat=7)) for n in (size, 10 * size)
        )
        print(f"| {name} | {size:,} | {large / small:.1f} |")


if __name__ == "__main__":
    main()
