"""Peak memory and time of single large jobs beside PyTorch's, at one size and at ten times the work.

python benchmarks/growth.py [TEXT ...]
"""

from __future__ import annotations

import importlib
import multiprocessing
import sys
import time

# For each job: what makes its inputs, the job itself, and its two values of n.
JOBS = {
    "Attention, 16 heads of n tokens, backward": (
        "q, k, v = (torch.randn(1, 16, n, 64, requires_grad=True) for _ in range(3))",
        "F.scaled_dot_product_attention(q, k, v).sum().backward()",
        (2048, 6500),
    ),
    "A causal encoder layer over n tokens, backward": (
        "x, layer = torch.randn(2, n, 256), nn.TransformerEncoderLayer(256, 8, 512, 0.0, batch_first=True)\n"
        "mask = torch.full((n, n), -torch.inf).triu(1)",
        "layer(x, mask, is_causal=True).sum().backward()",
        (1024, 3200),
    ),
    "`max_pool2d(31, 1, 15)` of n by n": ("x = torch.randn(1, 1, n, n)", "F.max_pool2d(x, 31, 1, 15)", (512, 1620)),
    "`avg_pool2d(31, 1, 15)` of n by n": ("x = torch.randn(1, 1, n, n)", "F.avg_pool2d(x, 31, 1, 15)", (512, 1620)),
    "`max_pool1d` over all of n steps, backward": (
        "x = torch.randn(64, 100, n, requires_grad=True)",
        "F.max_pool1d(x, n).sum().backward()",
        (400, 4000),
    ),
    "`conv1d` of n samples by 251 taps, backward": (
        "x, w = torch.randn(1, 1, n), torch.randn(8, 1, 251, requires_grad=True)",
        "F.conv1d(x, w).sum().backward()",
        (300_000, 3_000_000),
    ),
    "`W[512, 512] @ x[n, 512, 4]`, backward": (
        "w, x = torch.randn(512, 512, requires_grad=True), torch.randn(n, 512, 4, requires_grad=True)",
        "(w @ x).sum().backward()",
        (1280, 12_800),
    ),
    "In-place ReLU on a reshaped view of n rows, backward": (
        "x = torch.randn(n, 1000, requires_grad=True)",
        "y = x * 2\ny.view(-1, 10, 100).relu_()\ny.sum().backward()",
        (16_000, 160_000),
    ),
    "In-place ReLU on a slice of a transpose, backward": (
        "x = torch.randn(n, 1000, requires_grad=True)",
        "y = x.T * 2\ny[:900].relu_()\ny.sum().backward()",
        (8000, 80_000),
    ),
    "`randn(n)`": ("", "torch.randn(n)", (50_000_000, 500_000_000)),
    "`nn.Linear(n, 1000)`": ("", "nn.Linear(n, 1000)", (20_000, 200_000)),
    "Dropout of n elements": ("x = torch.ones(n)", "F.dropout(x, 0.1)", (10_000_000, 100_000_000)),
    "The first shuffled batch of n rows": (
        "data = torch.utils.data.TensorDataset(torch.zeros(n))",
        "next(iter(torch.utils.data.DataLoader(data, 64, shuffle=True)))",
        (10_000_000, 100_000_000),
    ),
    "A float16 product of n by n": ("x = torch.randn(n, n).half()", "x @ x", (512, 1100)),
    "An int64 product of n by n": ("x = torch.randint(9, (n, n))", "x @ x", (512, 1100)),
    "Cross-entropy of n rows of 10,000, backward": (
        "x, y = torch.randn(n, 10_000, requires_grad=True), torch.randint(10_000, (n,))",
        "F.cross_entropy(x, y).backward()",
        (1000, 10_000),
    ),
    "Embedding n tokens, backward": (
        "table, x = nn.Embedding(5000, 128), torch.randint(5000, (n,))",
        "table(x).sum().backward()",
        (100_000, 1_000_000),
    ),
    "`erf` of n float64": ("x = torch.randn(n, dtype=torch.float64)", "x.erf()", (2_000_000, 20_000_000)),
}


def measure(library: str, job: str, n: int) -> tuple[float, float]:
    """Megabytes above what the process held before the job, and seconds. It reads the memory from Linux's /proc."""
    torch = importlib.import_module(library)
    scope = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    prepare, run, _ = JOBS[job]
    for scope["n"] in (300, n):  # the first is to load everything
        exec(prepare, scope)
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")  # forget the peak so far
        before, start = kilobytes("VmRSS"), time.perf_counter()
        exec(run, scope)
    seconds = time.perf_counter() - start
    return (kilobytes("VmHWM") - before) / 1024, seconds


def kilobytes(field: str) -> int:
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith(field))


def main() -> None:
    print("| Job | n | MB: ours, PyTorch's | Seconds: ours, PyTorch's |\n|---|--:|--:|--:|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for job, (_, _, sizes) in JOBS.items():
            for n in sizes if not sys.argv[1:] or any(text in job for text in sys.argv[1:]) else ():
                # Each runs twice. A virtual machine is slow to hand out memory for the first time.
                runs = [pool.apply(measure, (library, job, n)) for library in ("microtorch", "torch") for _ in range(2)]
                ours, theirs = (min(pair, key=lambda run: run[1]) for pair in (runs[:2], runs[2:]))
                print(
                    f"| {job} | {n:,} | {ours[0]:,.0f}, {theirs[0]:,.0f} | {ours[1]:.3f}, {theirs[1]:.3f} |", flush=True
                )


if __name__ == "__main__":
    main()
