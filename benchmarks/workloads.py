"""The training steps that are timed. Each is ordinary PyTorch code, given the library to run under."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

DEVICE = os.environ.get("BENCHMARK_DEVICE", "cpu")  # through the environment, so that worker processes see it
Step = Callable[[], float]


class Workload(NamedTuple):
    """`build(torch)` makes a model and data, and returns a function that takes one step and returns the loss."""

    name: str
    build: Callable[[Any], Step]
    dense: Dense | None = None  # for a plain network, what it takes to write it in JAX or NumPy


class Dense(NamedTuple):
    """Linear layers with relu between them, trained by SGD."""

    widths: tuple[int, ...]
    batch: int
    squashed: bool = False  # a sigmoid comes last
    lr: float = 0.01
    logistic: bool = False  # the loss is the log loss of logits, instead of the squared error


def training_step(model: Any, criterion: Any, optimizer: Any, x: Any, y: Any) -> Step:
    """The article's closure. Its `.item()` waits for a GPU to finish, so the time of a step is its whole time."""
    model, x, y = model.to(DEVICE), x.to(DEVICE), y.to(DEVICE)

    def step() -> float:
        model.train()
        loss = criterion(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def dense_problem(torch: Any, dense: Dense) -> tuple[Any, Any, Any]:
    """A model, inputs and targets."""
    nn = torch.nn
    layers = [layer for pair in itertools.pairwise(dense.widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    model = nn.Sequential(*layers[:-1], *[nn.Sigmoid()] * dense.squashed)
    return model, torch.randn(dense.batch, dense.widths[0]), torch.rand(dense.batch, dense.widths[-1]).round()


def mlp(torch: Any, dense: Dense) -> Step:
    model, x, y = dense_problem(torch, dense)
    criterion = torch.nn.BCEWithLogitsLoss() if dense.logistic else torch.nn.MSELoss()
    return training_step(model, criterion, torch.optim.SGD(model.parameters(), dense.lr), x, y)


def classifier(torch: Any, model: Any, x: Any, classes: int, *target_shape: int) -> Step:
    y = torch.randint(classes, target_shape or (len(x),))
    return training_step(model, torch.nn.CrossEntropyLoss(), torch.optim.Adam(model.parameters()), x, y)


def regularised_mlp(torch: Any, width: int, batch: int) -> Step:
    nn = torch.nn
    blocks = [(nn.Linear(size, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2)) for size in (20, width)]
    return classifier(torch, nn.Sequential(*blocks[0], *blocks[1], nn.Linear(width, 5)), torch.randn(batch, 20), 5)


def loader_epoch(torch: Any, rows: int, batch: int) -> Step:
    dataset = torch.utils.data.TensorDataset(torch.randn(rows, 16), torch.arange(rows))
    loader = torch.utils.data.DataLoader(dataset, batch, shuffle=True)

    def epoch() -> float:
        for _, labels in loader:  # noqa: B007
            pass
        return labels[0].item()

    return epoch


def pinn(torch: Any, width: int, points: int) -> Step:
    nn, grad = torch.nn, torch.autograd.grad
    model = nn.Sequential(nn.Linear(1, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))
    optimizer = torch.optim.Adam(model.to(DEVICE).parameters())
    t = torch.linspace(0, 1, points, device=DEVICE).view(-1, 1).requires_grad_()

    def step() -> float:
        optimizer.zero_grad()
        u = model(t)
        velocity = grad(u, t, torch.ones_like(u), create_graph=True)[0]
        acceleration = grad(velocity, t, torch.ones_like(u), create_graph=True)[0]
        loss = torch.mean((acceleration + 0.4 * velocity + 4 * u) ** 2) + (u[0, 0] - 1) ** 2
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def recurrent(torch: Any, kind: str, width: int, steps: int, batch: int) -> Step:
    class Reader(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = getattr(torch.nn, kind)(width // 2, width, batch_first=True)
            self.head = torch.nn.Linear(width, 5)

        def forward(self, x: Any) -> Any:
            return self.head(self.layer(x)[0][:, -1])

    return classifier(torch, Reader(), torch.randn(batch, steps, width // 2), 5)


def scalar_chain(torch: Any, length: int) -> Step:
    a, b = (torch.tensor(value, requires_grad=True, device=DEVICE) for value in (0.9, 0.1))

    def step() -> float:
        x = a
        for _ in range(length // 4):
            x = (x * a + b).tanh() - 0.01
        a.grad = b.grad = None
        x.backward()
        return x.item()

    return step


def lenet(torch: Any, channels: int, side: int, batch: int) -> Step:
    nn, inner = torch.nn, ((side - 4) // 2 - 4) // 2
    model = nn.Sequential(
        *(nn.Conv2d(channels, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * inner**2, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    return classifier(torch, model, torch.randn(batch, channels, side, side), 10)


def transformer(torch: Any, width: int, tokens: int, batch: int, dropout: float) -> Step:
    nn = torch.nn
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 4, 2 * width, dropout, batch_first=True), 2)
    model = nn.Sequential(nn.Embedding(50, width), encoder, nn.Linear(width, 50), nn.Flatten(0, 1))
    return classifier(torch, model, torch.randint(50, (batch, tokens)), 50, batch * tokens)


def workload(name: str, build: Callable[..., Step], **sizes: Any) -> Workload:
    return Workload(name, functools.partial(build, **sizes), sizes.get("dense"))


WORKLOADS = [
    workload("Article, 1,000 rows", mlp, dense=Dense((2, 1), 1000, True, 0.1)),
    workload("Article, 1 row", mlp, dense=Dense((2, 1), 1, True, 0.1)),
    workload("Logistic, 10 features, 100 rows", mlp, dense=Dense((10, 1), 100, lr=0.1, logistic=True)),
    workload("Logistic, 50 features, 500 rows", mlp, dense=Dense((50, 1), 500, lr=0.1, logistic=True)),
    workload("MLP 16-32-32-1, batch 64", mlp, dense=Dense((16, 32, 32, 1), 64)),
    workload("MLP 8-16-4, batch 16", mlp, dense=Dense((8, 16, 4), 16)),
    workload("MLP 64-64-64-10, batch 64", mlp, dense=Dense((64, 64, 64, 10), 64)),
    workload("Adam, BatchNorm, Dropout, width 32, batch 32", regularised_mlp, width=32, batch=32),
    workload("Adam, BatchNorm, Dropout, width 64, batch 64", regularised_mlp, width=64, batch=64),
    workload("DataLoader epoch, 2,000 rows by 32", loader_epoch, rows=2000, batch=32),
    workload("DataLoader epoch, 20,000 rows by 256", loader_epoch, rows=20000, batch=256),
    workload("PINN, width 32, 100 points", pinn, width=32, points=100),
    workload("PINN, width 20, 50 points", pinn, width=20, points=50),
    workload("GRU, width 64, 32 steps, batch 16", recurrent, kind="GRU", width=64, steps=32, batch=16),
    workload("GRU, width 48, 50 steps, batch 8", recurrent, kind="GRU", width=48, steps=50, batch=8),
    workload("Chain of 400 0-d ops", scalar_chain, length=400),
    workload("LeNet, 1x28x28, batch 64", lenet, channels=1, side=28, batch=64),
    workload("LeNet, 3x32x32, batch 32", lenet, channels=3, side=32, batch=32),
    workload("MLP 784-256-10, batch 128", mlp, dense=Dense((784, 256, 10), 128)),
    workload("LSTM, width 64, 32 steps, batch 16", recurrent, kind="LSTM", width=64, steps=32, batch=16),
    workload("LSTM, width 48, 50 steps, batch 8", recurrent, kind="LSTM", width=48, steps=50, batch=8),
    workload("Transformer, width 64, 32 tokens, batch 16", transformer, width=64, tokens=32, batch=16, dropout=0.0),
    workload("Transformer, width 48, 24 tokens, dropout", transformer, width=48, tokens=24, batch=16, dropout=0.1),
    workload("MLP 1024-1024-1024-10, batch 512", mlp, dense=Dense((1024, 1024, 1024, 10), 512)),
]
GPU_ONLY = [workload("MLP 4096-4096-4096-10, batch 4,096", mlp, dense=Dense((4096, 4096, 4096, 10), 4096))]
