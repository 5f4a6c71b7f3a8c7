"""What a notebook's user does first. `.ci/pyodide` runs this in Pyodide too, where there is no Graphviz."""

import doctest
import re
import sys

import pytest
from paths import ROOT

import microtorch as torch
from microtorch import viz

in_pyodide = pytest.mark.skipif(sys.platform != "emscripten", reason="test_docs.py runs these with Graphviz")


@in_pyodide
@pytest.mark.parametrize("page", ["README.md", "docs/tour.md", "docs/notebooks.md"])
def test_the_pages_run(page, monkeypatch):
    draw, scope = viz.draw, {"__name__": "__main__"}
    monkeypatch.setattr(viz, "draw", lambda tensor, names, path=None: draw(tensor, names))
    blocks = re.findall(r"(?ms)(?<!-->\n)^```(python|pycon)\n(.*?)^```", (ROOT / page).read_text())
    assert blocks
    for kind, code in (block for block in blocks if "torch.compile" not in block[1]):  # there is no Numba
        if kind == "python":
            exec(code, scope)
        else:
            test = doctest.DocTestParser().get_doctest(code, scope, page, page, 0)
            assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False).failed
            scope = test.globs


def test_a_cnn_learns_from_a_loader_and_is_saved(tmp_path):
    nn, images = torch.nn, torch.randn(256, 1, 28, 28)
    labels = torch.tensor([row % 2 for row in range(256)])
    images += labels[:, None, None, None]
    layers = nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(16 * 13 * 13, 2))
    optimizer = torch.optim.Adam(model.parameters())
    for batch, wanted in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, labels), 16, shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), wanted).backward()
        optimizer.step()
    torch.save(model, tmp_path / "model.pt")
    assert (torch.load(tmp_path / "model.pt", weights_only=False)(images).argmax(1) == labels).float().mean() > 0.95


def test_a_deep_graph_may_be_dropped_without_a_backward_pass():
    x = y = torch.ones((), requires_grad=True)
    for _ in range(50_000):
        y = y * x
    assert y.item() == 1
    del y
