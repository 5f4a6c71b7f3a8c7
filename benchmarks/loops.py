"""Training loops written inline, as tutorials have them. Each yields its loss once a round."""

from __future__ import annotations

import functools
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

from workloads import Workload

Losses = Iterator[float]


def article(torch: Any) -> Losses:
    model = torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.Sigmoid())
    criterion, optimizer = torch.nn.MSELoss(), torch.optim.SGD(model.parameters(), lr=0.1)
    x, y = torch.randn(1000, 2), torch.rand(1000, 1).round()
    while True:
        model.train()
        prediction = model(x)
        loss = criterion(prediction, y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def small_mlp(torch: Any) -> Losses:
    nn = torch.nn
    model = nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 12), nn.ReLU(), nn.Linear(12, 1))
    criterion, optimizer = nn.BCEWithLogitsLoss(), torch.optim.Adam(model.parameters(), lr=0.001)
    x, y = torch.randn(800, 8), torch.rand(800).round()
    for start in itertools.cycle(range(0, 800, 40)):
        logits = model(x[start : start + 40]).squeeze(1)
        loss = criterion(logits, y[start : start + 40])
        value = loss.item()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield value


def tabular_epochs(torch: Any) -> Losses:
    nn, data = torch.nn, torch.utils.data
    hidden = [(nn.Linear(size, 48), nn.BatchNorm1d(48), nn.ReLU(), nn.Dropout(0.1)) for size in (20, 48)]
    model = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(48, 4))
    criterion, optimizer = nn.CrossEntropyLoss(), torch.optim.AdamW(model.parameters(), lr=1e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 50)
    train, test = (data.TensorDataset(torch.randn(rows, 20), torch.randint(4, (rows,))) for rows in (3000, 500))
    train_loader, test_loader = data.DataLoader(train, 32, shuffle=True), data.DataLoader(test, 32)
    while True:
        model.train()
        total = correct = 0
        for x, y in train_loader:
            optimizer.zero_grad()
            loss = criterion(model(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            total += loss.item() * x.size(0)
        scheduler.step()
        model.eval()
        with torch.no_grad():
            for x, y in test_loader:
                correct += (model(x).argmax(1) == y).sum().item()
        yield total / len(train)


def gan(torch: Any) -> Losses:
    nn = torch.nn
    generator = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2))
    discriminator = nn.Sequential(nn.Linear(2, 32), nn.LeakyReLU(0.2), nn.Linear(32, 1), nn.Sigmoid())
    generating, judging = (torch.optim.Adam(one.parameters(), lr=1e-3) for one in (generator, discriminator))
    criterion = nn.BCELoss()
    while True:
        real, fake = torch.randn(64, 2) * 0.5 + 2, generator(torch.randn(64, 8))
        judging.zero_grad()
        real_loss = criterion(discriminator(real), torch.ones(64, 1))
        judge_loss = real_loss + criterion(discriminator(fake.detach()), torch.zeros(64, 1))
        judge_loss.backward()
        judging.step()
        generating.zero_grad()
        loss = criterion(discriminator(fake), torch.ones(64, 1))
        loss.backward()
        generating.step()
        yield loss.item()


def polynomial(torch: Any) -> Losses:
    x = torch.linspace(-3, 3, 2000)
    y = torch.sin(x)
    a, b, c, d = (torch.randn((), requires_grad=True) for _ in range(4))
    while True:
        prediction = a + b * x + c * x**2 + d * x**3
        loss = (prediction - y).pow(2).sum()
        loss.backward()
        with torch.no_grad():
            for weight in (a, b, c, d):
                weight -= 1e-6 * weight.grad
                weight.grad = None
        yield loss.item()


def character_model(torch: Any) -> Losses:
    contexts, targets = torch.randint(27, (50_000, 3)), torch.randint(27, (50_000,))
    shapes = [(27, 10), (30, 200), (200,), (200, 27), (27,)]
    table, w1, b1, w2, b2 = parameters = [(torch.randn(shape) * 0.1).requires_grad_() for shape in shapes]
    while True:
        rows = torch.randint(0, contexts.shape[0], (32,))
        hidden = torch.tanh(table[contexts[rows]].view(-1, 30) @ w1 + b1)
        loss = torch.nn.functional.cross_entropy(hidden @ w2 + b2, targets[rows])
        for parameter in parameters:
            parameter.grad = None
        loss.backward()
        for parameter in parameters:
            parameter.data += -0.1 * parameter.grad
        yield loss.item()


def ragged_sequences(torch: Any) -> Losses:
    nn, lengths = torch.nn, random.Random(0)
    cell, head = nn.Linear(10 + 32, 32), nn.Linear(32, 5)
    optimizer = torch.optim.SGD([*cell.parameters(), *head.parameters()], lr=0.005)
    while True:
        hidden = torch.zeros(1, 32)
        for letter in torch.randn(lengths.randrange(3, 60), 1, 10):
            hidden = cell(torch.cat([letter, hidden], 1)).tanh()
        loss = nn.functional.cross_entropy(head(hidden), torch.tensor([lengths.randrange(5)]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def letters_through_a_cell(torch: Any) -> Losses:
    nn, names = torch.nn, random.Random(0)
    cell, head, letters = nn.RNNCell(57, 128), nn.Linear(128, 18), torch.eye(57)
    parameters = [*cell.parameters(), *head.parameters()]
    while True:
        name, hidden = letters[torch.randint(57, (names.randrange(3, 12), 1))], torch.zeros(1, 128)
        for position in range(name.size(0)):
            hidden = cell(name[position], hidden)
        loss = nn.functional.cross_entropy(head(hidden), torch.randint(18, (1,)))
        loss.backward()
        for parameter in parameters:
            parameter.data.add_(parameter.grad.data, alpha=-0.005)
            parameter.grad.zero_()
        yield loss.item()


def noisy_regression(torch: Any) -> Losses:
    weight, bias = torch.zeros(3, requires_grad=True), torch.zeros(1, requires_grad=True)
    while True:
        x = torch.randn(10, 3)
        y = x[:, 0] * 2 - x[:, 2] + 0.1 * torch.randn(10)
        loss = ((x @ weight + bias - y) ** 2).mean()
        loss.backward()
        for parameter in (weight, bias):
            parameter.data -= 0.01 * parameter.grad.data
            parameter.grad.data.zero_()
        yield loss.item()


def reinforce(torch: Any) -> Losses:
    nn, world = torch.nn, random.Random(0)
    policy = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2), nn.Softmax(-1))
    optimizer = torch.optim.Adam(policy.parameters(), lr=1e-3)
    while True:
        terms = []
        for _ in range(world.randrange(8, 50)):
            chances = policy(torch.tensor([world.random() for _ in range(4)]))
            action = int(world.random() > chances[0].item())
            terms.append(-chances[action].log() * world.random())
        loss = torch.stack(terms).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def rounds_of(loop: Callable[[Any], Losses], torch: Any) -> Callable[[], float]:
    return loop(torch).__next__


LOOPS = [
    Workload(name, functools.partial(rounds_of, loop))
    for name, loop in {
        "The article's loop": article,
        "MLP with Adam, sliced batches, item() before backward()": small_mlp,
        "An epoch with a DataLoader, scheduler, clipping and evaluation": tabular_epochs,
        "GAN": gan,
        "Polynomial, updated by hand": polynomial,
        "Character model, updated by hand": character_model,
        "Regression on fresh noise, updated by hand": noisy_regression,
        "Letters through an RNNCell, updated by hand": letters_through_a_cell,
        "RNN over ragged sequences": ragged_sequences,
        "REINFORCE": reinforce,
    }.items()
]
