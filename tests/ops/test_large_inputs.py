"""Array routines switch method with size. Every op must agree with PyTorch on inputs past those thresholds too."""

import sys

import pytest
from both import assert_same, outcome
from paths import ROOT

import microtorch

sys.path.insert(0, str(ROOT / "benchmarks"))
import ops as sweep

EXTRA = """F.conv2d(image, kernel[:, :2], stride=2, groups=4); F.conv2d(image, kernel, row[:8], dilation=2)
x[:, :20].softmax(1); F.embedding(index[:9], x.repeat(1, 4)); x[index - n, -1 - index]; x.sum(0); x.T.mean(1)
image.sum((0, 2, 3)); F.batch_norm(image, None, None, row[:8], row[:8], True); x.repeat(40, 1).mean(0)"""


@pytest.mark.parametrize("expression", sweep.EXPRESSIONS + EXTRA.replace("\n", "; ").split("; "))
def test_value_and_gradients(expression, device, torch, monkeypatch):
    monkeypatch.setitem(sweep.SIZES, "medium", (140, (37, 8, 20, 66), 0))

    def run(library, device="cpu"):
        scope = sweep.operands(library.__name__, "medium")
        scope |= {name: value.to(device) for name, value in scope.items() if library.is_tensor(value)}
        leaves = {name: scope[name].detach().double().requires_grad_() for name in ("x", "y", "row", "image", "kernel")}
        with library.no_grad():
            leaves["x"] += library.rand(140, 140, dtype=library.float64, device=device) * 1e-4  # no ties
        result = eval(expression, scope | leaves)
        out = result[0] if isinstance(result, tuple) else result
        if getattr(out, "requires_grad", False):
            out.backward(library.rand(out.shape, dtype=out.dtype, device=device))
        return result, [leaf.detach() * 0 if leaf.grad is None else leaf.grad for leaf in leaves.values()]

    got, want = outcome(microtorch, lambda: run(microtorch, device)), outcome(torch, lambda: run(torch))
    assert_same(got, want, rtol=1e-7, atol=1e-9)
