"""The engine is small, needs nothing but NumPy and `arrays/`, and is enough to train with."""

import ast
import shutil
import subprocess
import sys

from paths import ROOT

ENGINE = ROOT / "microtorch" / "engine"
NEURON = """
import numpy as np
from microtorch.engine.backward import BackwardPass, seed
from microtorch.engine.op import op
from microtorch.engine.tensor import wrap

@op(x=None, w=lambda grad, x: x.T @ grad, b=lambda grad: grad)
def score(x, w, b):
    return x @ w + b

@op(z=lambda grad, out: grad * out * (1 - out))
def sigmoid(z):
    return 1 / (1 + np.exp(-z))

@op(p=lambda grad, p, y: grad * (p - y) / (p * (1 - p)) / len(y), y=None)
def log_loss(p, y):
    return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))

fruit = np.random.default_rng(0).random((200, 2))
is_pear = 1.0 * (fruit[:, 1] < 0.6 * fruit[:, 0] - 0.2)
w, b = wrap(np.zeros(2)).requires_grad_(), wrap(np.zeros(())).requires_grad_()
for _ in range(2000):
    p = sigmoid(score(wrap(fruit), w, b))
    BackwardPass().backward([seed(log_loss(p, wrap(is_pear)))])
    np.testing.assert_allclose(w._grad._array, fruit.T @ (p._array - is_pear) / 200, atol=1e-12)
    for leaf in (w, b):
        leaf._array -= 2 * leaf._grad._array
        leaf._grad = None
print(np.mean(p._array.round() == is_pear))
"""


def test_it_trains_the_fruit_neuron_with_the_rest_of_the_package_removed(tmp_path):
    for folder in ("engine", "arrays"):
        shutil.copytree(ROOT / "microtorch" / folder, tmp_path / "microtorch" / folder)
    (tmp_path / "microtorch" / "__init__.py").write_text("print('alone')")
    (tmp_path / "neuron.py").write_text(NEURON)
    alone, accuracy = subprocess.check_output([sys.executable, "neuron.py"], cwd=tmp_path, text=True).split()
    assert alone == "alone" and float(accuracy) > 0.97


def test_it_imports_nothing_else_even_for_typing():
    nodes = [node for path in ENGINE.glob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    foreign = {name for name in names if name.partition(".")[0] not in {*sys.stdlib_module_names, "numpy"}}
    assert {".".join(name.split(".")[:2]) for name in foreign} == {"microtorch.arrays", "microtorch.engine"}


def test_it_has_at_most_600_lines():
    assert sum(path.read_text().count("\n") for path in ENGINE.rglob("*.py")) <= 600


def test_everything_differentiable_goes_through_apply_and_makes_a_plain_node(monkeypatch):
    import microtorch as torch
    from microtorch.engine.graph import Node, this_thread

    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.detach())

    def note(op, args, kwargs=None):
        if not hasattr(op, "unwrap"):  # a whole function, which goes on to ops
            return op(*args, **kwargs or {})
        seen.append(op.name)
        values, parents = op.unwrap(args)
        return op.record(args, values, parents, op.run(values))

    seen, x, lstm = [], torch.ones(1, 1, 2, requires_grad=True), torch.nn.LSTM(2, 2)
    monkeypatch.setattr(this_thread, "interceptor", note)
    results = [x.exp(), x[0], torch.cat([x, x]), (x * 2).zero_(), (x * 2).relu_(), Twice.apply(x), lstm(x)[0]]
    assert {"exp", "subview", "cat", "write", "relu", "Twice", "lstm"} <= set(seen)
    assert {type(result.grad_fn) for result in results} == {Node}
