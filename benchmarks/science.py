"""Time a scientist's work beside PyTorch and JAX.

    python benchmarks/science.py [ode | ops]

ode: a gradient step through 50 steps of a plain Python RK4 loop, and the same as JAX's `lax.scan` under `jit`.
ops: each linear-algebra and special function with its backward pass, small and large, worst gap first.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import multiprocessing
import time
from collections.abc import Callable
from typing import Any

from racing import race

STEP, STEPS, RATE = 0.2, 50, 1e-4
START, GUESS, TRUTH = (1.6, 0.4), (1.0, -0.9, -0.45, 0.3), (1.1, -0.8, -0.5, 0.25)

OF_A_MATRIX = "inv det slogdet cholesky eigh eigvalsh svd svdvals qr pinv norm vector_norm matrix_norm matrix_rank"
EXPRESSIONS = [
    *(f"linalg.{name}(a)" for name in OF_A_MATRIX.split()),
    *("linalg.solve(a, b)", "linalg.solve(a, vector)", "linalg.lstsq(a, b)[0]", "linalg.matrix_power(a, 5)"),
    *("linalg.solve_triangular(lower, b, upper=False)", "linalg.solve_triangular(lower, vector[:, None], upper=False)"),
    *("b.cholesky_solve(lower)", "lower.cholesky_inverse()", "a.logdet()", "linalg.vecdot(a, b)"),
    *("linalg.inv(batch)", "linalg.cholesky(batch)", "linalg.solve_triangular(batch, batch, upper=True)"),
    *("linalg.cross(batch, batch)", "x.lgamma()", "x.digamma()"),
]
SIZES = {"small": (10, 10), "large": (400, 1000)}  # the side of a matrix, and that of an elementwise operand


def rk4(slope: Callable[[Any], Any], state: Any) -> Any:
    k1 = slope(state)
    k2 = slope(state + STEP / 2 * k1)
    k3 = slope(state + STEP / 2 * k2)
    k4 = slope(state + STEP * k3)
    return state + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def python_loop(library: str, **compiling: bool) -> Callable[[], float]:
    """A step of gradient descent on the four rates of a predator-prey model."""
    torch = importlib.import_module(library)
    start, rates = torch.tensor(START), torch.tensor(GUESS, requires_grad=True)

    def solve(rates: Any) -> Any:
        growth, meeting, path = rates[:2], rates[2:], [start]
        for _ in range(STEPS):
            path.append(rk4(lambda logs: growth + meeting * logs.exp().flip(0), path[-1]))
        return torch.stack(path[1:])

    observed, optimizer = solve(torch.tensor(TRUTH)), torch.optim.SGD([rates], RATE)

    def train() -> Any:
        optimizer.zero_grad()
        loss = (solve(rates) - observed).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    step = torch.compile(train, **compiling) if compiling else train
    return lambda: step().item()


def jax_scan() -> Callable[[], float]:
    jax, jnp = importlib.import_module("jax"), importlib.import_module("jax.numpy")

    def solve(rates: Any) -> Any:
        def advance(state: Any, _: None) -> tuple[Any, Any]:
            state = rk4(lambda logs: rates[:2] + rates[2:] * jnp.exp(logs)[::-1], state)
            return state, state

        return jax.lax.scan(advance, jnp.array(START), length=STEPS)[1]

    observed, rates = solve(jnp.array(TRUTH)), jnp.array(GUESS)

    @jax.jit
    def train(rates: Any) -> tuple[Any, Any]:
        loss, gradient = jax.value_and_grad(lambda rates: jnp.square(solve(rates) - observed).mean())(rates)
        return loss, rates - RATE * gradient

    def step() -> float:
        nonlocal rates
        loss, rates = train(rates)
        return float(loss)

    return step


def time_the_loop() -> None:
    rivals: dict[str, Any] = {
        "microtorch": functools.partial(python_loop, "microtorch"),
        "microtorch, compiled": functools.partial(python_loop, "microtorch", pure=False),
        "microtorch, pure=True": functools.partial(python_loop, "microtorch", pure=True),
        "PyTorch": functools.partial(python_loop, "torch"),
        "JAX, scan under jit": jax_scan,
    }
    print(f"A training step through {STEPS} steps of RK4")
    for name, result in race(rivals, rounds=7).items():
        print(f"{result.microseconds:11,.1f} us  {name}")


def best_times(library: str, size: str) -> list[float]:
    """The shortest time of each expression together with its backward pass, in microseconds."""
    torch, (n, side) = importlib.import_module(library), SIZES[size]
    torch.manual_seed(0)
    b, roots = torch.randn(n, n), torch.randn(10 * side if size == "large" else 10, 3, 3)
    a = b @ b.T / n + torch.eye(n) / 4
    leaves = {"a": a, "b": b, "lower": torch.linalg.cholesky(a), "vector": torch.randn(n)}
    leaves |= {"batch": roots @ roots.mT + torch.eye(3), "x": 10 * torch.rand(side, side) + 0.1}
    scope, times = {name: leaf.requires_grad_() for name, leaf in leaves.items()} | {"linalg": torch.linalg}, []
    for expression in EXPRESSIONS:
        function, runs = eval(f"lambda: {expression}", scope), list[float]()
        deadline = time.perf_counter() + 0.03
        while len(runs) < 3 or time.perf_counter() < deadline:
            start, result = time.perf_counter(), function()
            outputs = [out for out in (result if isinstance(result, tuple) else [result]) if out.requires_grad]
            if outputs:
                torch.autograd.backward(outputs, [torch.ones_like(out) for out in outputs])
            runs.append(time.perf_counter() - start)
            for leaf in leaves.values():
                leaf.grad = None
        times.append(min(runs) * 1e6)
    return times


def time_the_ops() -> None:
    for size in SIZES:
        times = []
        for library in ("microtorch", "torch"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                times.append(pool.apply(best_times, (library, size)))
        print(f"\n{size}: our time as a multiple of PyTorch's, then both times")
        rows = [(ours / theirs, ours, theirs, name) for name, ours, theirs in zip(EXPRESSIONS, *times)]
        for ratio, ours, theirs, name in sorted(rows, reverse=True):
            print(f"{ratio:6.2f}  {ours:9,.1f} us  {theirs:9,.1f} us  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["ode", "ops"], help="only this part")
    part = parser.parse_args().part
    if part != "ops":
        time_the_loop()
    if part != "ode":
        time_the_ops()


if __name__ == "__main__":
    main()
