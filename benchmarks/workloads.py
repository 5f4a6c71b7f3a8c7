"""The training steps that are timed. Each is ordinary PyTorch code, given the library to run under."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

Step = Callable[[], float]


class Workload(NamedTuple):
    """`build(torch)` makes a model and data, and returns a function that takes one step and returns the loss."""

    name: str
    target: float  # the least speed that we aim for, as a multiple of PyTorch's
    build: Callable[[Any], Step]


def training_step(model: Any, criterion: Any, optimizer: Any, x: Any, y: Any) -> Step:
    """The article's closure."""

    def step() -> float:
        model.train()
        loss = criterion(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def article(torch: Any, rows: int) -> Step:
    x = torch.rand(rows, 2)
    y = (x[:, 1:] < 0.6 * x[:, :1] - 0.2).float()
    model = torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.Sigmoid())
    return training_step(model, torch.nn.MSELoss(), torch.optim.SGD(model.parameters(), lr=0.1), x, y)


def mlp(torch: Any, widths: tuple[int, ...], batch: int) -> Step:
    nn = torch.nn
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    model = nn.Sequential(*layers[:-1])
    x, y = torch.randn(batch, widths[0]), torch.randn(batch, widths[-1])
    return training_step(model, nn.MSELoss(), torch.optim.SGD(model.parameters(), lr=0.01), x, y)


def workload(name: str, target: float, build: Callable[..., Step], **sizes: Any) -> Workload:
    return Workload(name, target, functools.partial(build, **sizes))


WORKLOADS = [
    workload("article, 1,000 rows", 4, article, rows=1000),
    workload("MLP 16-32-32-1, batch 64", 3, mlp, widths=(16, 32, 32, 1), batch=64),
]
