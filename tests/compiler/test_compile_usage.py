"""Ordinary programs are compiled, once and with no warning; and odd ones still give what eager gives."""

import contextlib
import copy
import dataclasses
import operator
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from compiling import both_ways

import microtorch as torch
import microtorch.nn.functional as F
from microtorch import nn
from microtorch.utils.data import DataLoader, TensorDataset

pytest.importorskip("numba")


def test_epochs_with_a_short_last_batch_and_evaluation_between_them():
    def scenario(wrap):
        model = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Dropout(0.1), nn.Linear(5, 2))
        optimizer, seen = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
        loader = DataLoader(TensorDataset(torch.randn(22, 3), torch.randint(2, (22,))), 4, shuffle=True)

        @wrap
        def step(x, y):
            model.train()
            optimizer.zero_grad()
            scores = model(x)
            loss = F.cross_entropy(scores, y)
            loss.backward()
            optimizer.step()
            return loss.item(), (scores.argmax(1) == y).sum().item() / len(y)

        for _ in range(25):
            seen += [step(x, y) for x, y in loader]
            seen.append(model.eval()(torch.ones(1, 3)).detach())
        return seen

    report = both_ways(scenario)
    assert report.paths and not report.warnings


@dataclasses.dataclass
class Config:
    width: int = 8
    length: int = 4
    heads: int = 2


class TinyGPT(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, width = config, config.width
        parts = {"tokens": nn.Embedding(7, width), "places": nn.Embedding(config.length, width)}
        self.parts = nn.ModuleDict({**parts, "norm": nn.LayerNorm(width), "qkv": nn.Linear(width, 3 * width)})
        self.head = nn.Linear(width, 7, bias=False)
        self.head.weight = self.parts.tokens.weight
        self.register_buffer("mask", torch.tril(torch.ones(config.length, config.length)))

    def forward(self, tokens):
        rows, length = tokens.size()
        if length > self.config.length:
            raise ValueError(f"{length} is too long")
        x = self.parts.tokens(tokens) + self.parts["places"](torch.arange(length, device=tokens.device))
        parts = self.parts.qkv(self.parts.norm(x)).split(self.config.width, dim=2)
        q, k, v = (part.view(rows, length, self.config.heads, -1).transpose(1, 2) for part in parts)
        scores = (q @ k.transpose(-2, -1)).masked_fill(self.mask[:length, :length] == 0, float("-inf"))
        return self.head(x + F.gelu((scores.softmax(-1) @ v).transpose(1, 2).contiguous().view_as(x)))


@pytest.mark.parametrize("batching", ["index", "slices"])
def test_a_language_model_that_draws_its_own_batch(batching):
    def scenario(wrap):
        model, data, precision = TinyGPT(Config()), torch.randint(7, (500,)), contextlib.nullcontext()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)

        def get_batch():
            starts = torch.randint(len(data) - 5, (3,))
            if batching == "index":
                return data[starts[:, None] + torch.arange(5)]
            return torch.stack([data[start : start + 5] for start in starts])

        @wrap
        def step():
            batch = get_batch()
            with precision:
                loss = F.cross_entropy(model(batch[:, :-1]).view(-1, 7), batch[:, 1:].reshape(-1))
            optimizer.zero_grad(set_to_none=True)
            loss.backward()
            optimizer.step()
            return loss

        return [step().item() for _ in range(8)], model.state_dict()

    report = both_ways(scenario)
    assert report.paths and not report.warnings


def test_a_gan_step():
    def scenario(wrap):
        forger, judge, criterion = nn.Linear(4, 2), nn.Sequential(nn.Linear(2, 1), nn.Sigmoid()), nn.BCELoss()
        forging, judging = (torch.optim.Adam(model.parameters(), 0.01) for model in (forger, judge))

        @wrap
        def step(real):
            fake, label = forger(torch.randn(len(real), 4)), torch.full((len(real), 1), 1.0)
            judge.zero_grad()
            criterion(judge(real), label).backward()
            criterion(judge(fake.detach()), label.fill_(0)).backward()
            judging.step()
            forger.zero_grad()
            loss = criterion(judge(fake), label.fill_(1))
            loss.backward()
            forging.step()
            return {"loss": loss.item(), "fake": fake.detach()}

        return [step(torch.randn(5, 2)) for _ in range(8)], judge.state_dict()

    report = both_ways(scenario)
    assert report.paths and not report.warnings


INDEXING = {
    "read": lambda x, i: (x * 2)[i],
    "read two": lambda x, i: (x * 2)[i, i],
    "write": lambda x, i: (operator.setitem(y := x * 2, i, x[:3]), y),
    "select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(0, i[None]),
    "scatter": lambda x, i: x.scatter(0, i[:, None], x),
    "scatter_add": lambda x, i: x.scatter_add(0, i[:, None], x),
    "embedding": lambda x, i: F.embedding(i, x),
    "one_hot": lambda x, i: F.one_hot(i, 4),
    "divide": lambda x, i: 7 // (i - 4),
    "power": lambda x, i: i**i,
}


@pytest.mark.parametrize("name", INDEXING)
def test_repeated_negative_and_bad_indices(name):
    def attempt(function, index):
        try:
            return function(torch.rand(4, 4), torch.tensor(index))
        except (IndexError, RuntimeError, ValueError, ZeroDivisionError) as error:
            return repr(error)

    def scenario(wrap):
        function = wrap(INDEXING[name])
        return [attempt(function, index) for index in [[0, 1, 2]] * 5 + [[1, 1, 1], [0, -1, 3], [0, 4, 1], [-5, 0, 0]]]

    report = both_ways(scenario)
    assert report.paths and not report.warnings


TWO_TENSORS = {
    "identity": lambda a, b: (a + 1 if a is b else a - b).detach(),
    "set": lambda a, b: a * len({a, b}),
    "gradient": lambda a, b: torch.autograd.grad((a * b).sum(), a),
}


@pytest.mark.parametrize("name", TWO_TENSORS)
def test_two_arguments_that_become_one(name):
    def scenario(wrap):
        function = wrap(TWO_TENSORS[name])
        tensors = [torch.rand(3, requires_grad=name == "gradient") for _ in range(7)]
        return [function(a, b) for a, b in zip(tensors, [*tensors[1:], tensors[-1]])]

    assert both_ways(scenario).paths


NUMBERS = {
    "type": lambda n: 1 if isinstance(n.item(), int) else 2,
    "exact type": lambda n: type(n.item()) is int,
    "abs": lambda n: (abs(n.item()), abs((n * -0.5).item())),
    "overflow": lambda n: n.item() * 2**61 + n.item(),
    "compare": lambda n: n.item() * 2**61 > 0,
    "negate": lambda n: -n.item() - 3,
}


@pytest.mark.parametrize("name", NUMBERS)
def test_an_item_acts_as_a_python_number(name):
    def scenario(wrap):
        function = wrap(NUMBERS[name])
        return [str(function(torch.tensor(n))) for n in (1, 2, 1, 2, 1, 2, 4, 1000, -(2**63))]

    both_ways(scenario)


ONE = torch.ones(1)


class Defaults:
    scale = 1


def settings_hiding(name):
    settings = Defaults()
    setattr(settings, name, 2)
    return settings


# A function, the arguments that it is compiled for, and others that look much the same
LOOKALIKES = {
    "attrgetter": (lambda a: operator.attrgetter("n")(a), [SimpleNamespace(n=1)], [SimpleNamespace(n=2)]),
    "format": (lambda a: "{0.n}".format(a), [SimpleNamespace(n=1)], [SimpleNamespace(n=2)]),  # noqa: UP030, UP032
    "class attribute": (lambda a: a.scale, [settings_hiding("other")], [settings_hiding("scale")]),
    "same list": (lambda a, b: a is b, [[1], [1]], [[1]] * 2),
    "storage": (lambda a, b: a.data_ptr() == b.data_ptr(), [torch.ones(1), torch.ones(1)], [ONE, ONE[:]]),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_arguments_that_differ_in_a_small_way(name):
    def scenario(wrap):
        function, usual, other = LOOKALIKES[name]
        function = wrap(function)
        return [function(*copy.deepcopy(usual)) for _ in range(6)], function(*other)

    both_ways(scenario)


def test_reading_a_numpy_array_after_writing_its_tensor():
    def scenario(wrap):
        array = np.zeros(2, np.float32)
        tensor = torch.from_numpy(array)
        function = wrap(lambda: tensor.add_(1) * array[0].item())
        return [(function(), array.fill(0)) for _ in range(6)]

    both_ways(scenario)


def test_another_tracer_is_left_in_place():
    def tracer(frame, event, argument):
        return tracer

    def scenario(wrap):
        function, earlier = wrap(lambda x: x * 2), sys.gettrace()
        sys.settrace(tracer)
        try:
            return [(function(torch.rand(2)), sys.gettrace() is tracer) for _ in range(5)]
        finally:
            sys.settrace(earlier)

    report = both_ways(scenario)
    assert report.paths and not report.warnings


SCRIPT = """
import torch
scale = 2
times = torch.compile(lambda x: torch.relu(x) * scale)
print([times(torch.tensor(1)).item() for scale in (2, 2, 2, 2, 2)])
scale = 3
print(times(torch.tensor(1)).item(), "def loop" in torch.compiler.source(times))
"""


def test_a_script_that_imports_torch(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    result = subprocess.run([sys.executable, "-m", "microtorch", script], capture_output=True, text=True)
    assert result.stdout == "[2, 2, 2, 2, 2]\n3 True\n" and "eagerly" not in result.stderr
