"""Gradient clipping."""

import importlib
import math

import pytest
from both import assert_same, outcome

import microtorch
from microtorch.nn.utils import clip_grad_norm, clip_grad_norm_

CALLS = [
    *[("clip_grad_norm_", (limit, order)) for limit in (0.5, 100) for order in (2, 1, 3.5, math.inf, "inf")],
    ("clip_grad_norm", (0.5,)),
    ("clip_grad_value_", (0.3,)),
]


def clip(library, name):
    return getattr(importlib.import_module(f"{library.__name__}.nn.utils"), name)


@pytest.mark.parametrize(("name", "arguments"), CALLS, ids=str)
@pytest.mark.parametrize("alone", [False, True])
def test_clipping_follows_pytorch(name, arguments, alone, torch, device):
    def run(library, device):
        params = [library.randn(shape).to(device).requires_grad_() for shape in [(3, 4), (), (5,), (2,)]]
        params[2] = params[2].detach().double().requires_grad_()
        sum((param**3).sum() for param in params[:3]).backward()
        norm = clip(library, name)(params[0] if alone else iter(params), *arguments)
        return norm, [param.grad for param in params]

    assert_same(outcome(microtorch, lambda: run(microtorch, device)), outcome(torch, lambda: run(torch, "cpu")))


@pytest.mark.parametrize("value", [None, 0.0, math.inf, math.nan])
@pytest.mark.parametrize("strict", [False, True])
def test_missing_zero_and_nonfinite_gradients(value, strict, torch):
    def run(library):
        param = library.ones(2, requires_grad=True)
        param.grad = None if value is None else library.tensor([value, 0.0])
        return outcome(library, lambda: clip(library, "clip_grad_norm_")([param], 1, 2, strict)), param.grad

    assert_same(outcome(microtorch, lambda: run(microtorch)), outcome(torch, lambda: run(torch)))


def test_warnings():
    with pytest.warns(UserWarning, match="empty generator"):
        clip_grad_norm_(iter([]), 1)
    with pytest.warns(FutureWarning, match="clip_grad_norm_"):
        clip_grad_norm([], 1)
