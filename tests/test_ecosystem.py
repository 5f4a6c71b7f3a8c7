"""Tensors in other libraries. Each use gives what it gives with PyTorch's tensors, or fails as it does there."""

import copy
import io
import math
import pickle
import statistics

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

import microtorch as mt

USES = [
    "np.asarray(x)", "np.array(m)", "np.asarray(x, dtype=np.float64)", "np.asarray(s)", "np.asarray(m.t())",
    "np.array([x, x])", "np.array([s, s])", "np.array([y[0], y[1]])", "np.asarray(g)", "np.asarray(g.detach())",
    "np.shares_memory(np.asarray(x), x.numpy())", "np.shares_memory(np.array(x), x.numpy())",
    "np.exp(x)", "np.sqrt(s)", "np.isnan(x)", "np.maximum(x, 0.5)", "np.stack([x, x])", "np.concatenate([x, x])",
    "np.argmax(m)", "np.argmax(m, axis=1)", "np.argsort(x)", "np.transpose(m)", "np.transpose(m, (1, 0))",
    "np.transpose(m[None], (1, 2, 0))", "np.reshape(m, (4,))", "np.squeeze(m[None])", "np.clip(x, 0.2, 0.5)",
    "np.round(x, 1)", "np.cumsum(x)", "np.unique(y)", "np.bincount(y)", "np.where(x > 0.3)", "np.median(x)",
    "np.allclose(x, x)", "np.array_equal(y, y)", "np.dot(x, x)", "np.linalg.norm(x)", "np.shape(m)", "np.ndim(m)",
    "np.histogram(x, 2)", "np.percentile(x, 50)", "np.zeros_like(x)", "np.arange(10)[y]", "np.arange(10)[y[1]]",
    "np.arange(4)[x > 0.3]", "np.float32(2) * x", "np.float64(s)", "x * np.ones(4)", "np.ones(4) * x",
    "np.ones(4) + x", "np.ones(4) - x", "np.ones(4) == x", "np.mean([s, s])",
    "np.from_dlpack(m.t())", "np.from_dlpack(y > 0)", "np.from_dlpack(g)", "lib.from_dlpack(np.arange(3))",
    "np.shares_memory(np.from_dlpack(x), x.numpy())", "lib.from_dlpack(m.t()).stride()",
    "pd.Series(x)", "pd.Series(y)", "pd.DataFrame(m)", "pd.DataFrame({'x': x, 'y': y})",
    "pd.DataFrame([{'loss': s}]).astype(float)", "pd.DataFrame({'a': range(4)}).assign(b=x)", "pd.crosstab(y, p)",
    "pd.Series(range(4)).iloc[y]", "lib.tensor(pd.Series([1.5, 2]))", "lib.tensor(pd.DataFrame([[1, 2]]).values)",
    "metrics.accuracy_score(y, p)", "metrics.confusion_matrix(y, p)", "metrics.f1_score(y, p)",
    "metrics.roc_auc_score(y, x)", "metrics.roc_curve(y, x)", "metrics.mean_squared_error(x, y)",
    "metrics.r2_score(m, m.t())", "metrics.classification_report(y, p)", "metrics.log_loss(y, x)",
    "metrics.accuracy_score(list(y), list(p))",
    "math.exp(s)", "complex(s)", "'abc'[y[1]]", "f'{s:.2f}'", "sum([s, s])", "sorted(x)", "statistics.fmean(x)",
    "pickle.loads(pickle.dumps(g))", "pickle.loads(pickle.dumps(g * 2)).is_leaf", "pickle.loads(pickle.dumps(s))",
    "pickle.loads(pickle.dumps([m.shape, m.dtype, m.device]))", "copy.deepcopy([m.shape, m.dtype, m.device])",
    "pickle.loads(pickle.dumps(lib.nn.Parameter(x), 5))", "pickle.loads(pickle.dumps(x.expand(2, 4), 5)).add(1)",
    "copy.deepcopy(g)", "copy.deepcopy(g * 2)", "copy.deepcopy(lib.nn.Parameter(x, False))", "copy.deepcopy(x.sum())",
    "copy.deepcopy(m.t()).stride()", "copy.copy(x).data_ptr() == x.data_ptr()", "copy.copy(g)",
]  # fmt: skip

PLOTS = [
    "plot(x)", "plot(x, y)", "plot(m)", "plot([s, s * 2])", "scatter(x, y, c=p, s=x * 50)", "bar(y, x)", "hist(x)",
    "imshow(m)", "imshow(m.expand(3, 2, 2).permute(1, 2, 0))", "contourf(m)", "fill_between(x, y, p)", "axhline(s)",
    "errorbar(x, y, yerr=x)", "set_xlim(x.min(), x.max())", "text(s, s, y[0])",
]  # fmt: skip


def names(lib):
    x = lib.tensor([0.125, 0.75, 0.5, 0.25])
    tensors = {"x": x, "m": x.reshape(2, 2), "s": lib.tensor(0.25), "g": lib.ones(2, requires_grad=True)}
    modules = {"copy": copy, "math": math, "metrics": metrics, "statistics": statistics, "pd": pd, "lib": lib}
    return tensors | modules | {"y": lib.tensor([0, 1, 1, 0]), "p": lib.tensor([0, 1, 0, 0])}


def outcome(use, lib):
    try:
        result = eval(use, globals() | names(lib))
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        return type(error)
    return type(result).__name__, repr(result), str(getattr(result, "dtypes", None))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # NumPy's, about PyTorch's older hooks
@pytest.mark.parametrize("use", USES)
def test_use(torch, use):
    assert outcome(use, mt) == outcome(use, torch)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("plot", PLOTS)
def test_plot(torch, plot):
    def pixels(lib):
        figure, picture = Figure((1, 1), dpi=40), io.BytesIO()
        eval(f"axes.{plot}", names(lib) | {"axes": figure.add_subplot()})
        figure.savefig(picture, format="raw")
        return picture.getvalue()

    assert pixels(mt) == pixels(torch)


def test_dlpack_shares_memory_with_pytorch(torch):
    ours, theirs = mt.zeros(2, 3).t(), torch.zeros(2, 3).t()
    torch.from_dlpack(ours)[2, 0] = 1
    mt.from_dlpack(theirs)[2, 0] = 1
    assert ours.tolist() == theirs.tolist() == [[0, 0], [0, 0], [1, 0]]


def test_dlpack_stays_on_the_device(device):
    x = mt.zeros(2, device=device)
    mt.from_dlpack(x).add_(1)
    assert x.tolist() == [1, 1]


def test_deepcopy_keeps_views_sharing_memory(device):
    grid = mt.arange(6.0, device=device).reshape(2, 3)
    column, twin, tied = copy.deepcopy([grid[:, 1], grid, grid.detach()])
    twin += 1
    assert column.tolist() == [2, 5] and mt.equal(tied, twin) and grid[0, 0] == 0
    assert column.stride() == (3,) and column.device.type == device


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda obj: pickle.loads(pickle.dumps(obj, 5))])
def test_a_duplicate_model_and_optimizer_train_on_their_own(device, duplicate):
    model, x = mt.nn.Linear(2, 1).to(device), mt.ones(2, device=device)
    model.weight.note = ["kept"]
    before = model(x).item()
    twin, optimizer = duplicate((model, mt.optim.SGD(model.parameters(), lr=0.5)))
    twin(x).backward()
    optimizer.step()
    assert model(x).item() == before and twin(x).item() == pytest.approx(before - 1.5)
    assert twin.weight.note == ["kept"] and twin.weight.note is not model.weight.note


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda obj: pickle.loads(pickle.dumps(obj, 5))])
def test_a_duplicate_of_read_only_memory_is_writable(duplicate):
    assert duplicate(mt.from_numpy(np.frombuffer(bytes(16)))).add_(1).tolist() == [1, 1]
