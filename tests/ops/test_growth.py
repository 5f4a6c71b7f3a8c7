"""Large jobs take memory in proportion to their inputs and results, and still give PyTorch's values."""

import math
import tracemalloc

import numpy as np
import pytest
from both import assert_same, outcome

import microtorch
from microtorch.nn.functional import attention

# Each with the megabytes that it may take. `x(...)` makes an input, whose gradient is counted too.
JOBS = {
    "F.scaled_dot_product_attention(x(1, 4, 2048, 16), x(1, 4, 2048, 16), x(1, 4, 2048, 16))": 32,
    "torch.nn.TransformerEncoderLayer(32, 4, 32, 0.0)(x(2048, 1, 32))": 36,
    "F.max_pool2d(x(1, 1, 512, 512), 31, 1, 15)": 12,
    "x(512, 512) @ x(200, 512, 4)": 16,
    "x(3, 1, 256, 256) @ x(3, 100, 256, 4)": 16,
    "(x(1000, 1000) * 2).view(-1, 10, 100).relu_()": 30,
    "(x(1000, 1000).T * 2)[:900].relu_()": 30,
    "F.conv1d(x(1, 1, 200_000), x(2, 1, 251))": 24,
    "F.embedding(torch.arange(20_000) % 50, x(50, 100))": 20,
    "x(4_000_000)[:1]": 34,
    "x(1) * torch.randperm(1_000_000)[0]": 12,
}


@pytest.mark.parametrize("job", JOBS)
def test_peak_memory(job):
    scope = {"torch": microtorch, "F": microtorch.nn.functional}
    tracemalloc.start()
    try:
        eval(job, scope | {"x": lambda *shape: microtorch.randn(shape, requires_grad=True)}).sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < JOBS[job] * 2**20


DRAWS = """torch.randn(200_003); torch.randn(2**17, dtype=torch.float64); torch.rand(100_001); torch.randperm(150_001)
torch.randint(-5, 2**40, (70_000,)); torch.empty(300, 301).normal_(1, 2); torch.empty(301, 300).T.normal_()
torch.empty(70_001).uniform_(-1, 3); torch.empty(70_001).exponential_(); torch.dropout(torch.ones(70_001), 0.3, True)
torch.empty(70_001).bernoulli_(0.2); torch.randn(70_001, dtype=torch.float16).float()"""


@pytest.mark.parametrize(
    "draw", DRAWS.replace("torch.dropout", "torch.nn.functional.dropout").replace("\n", "; ").split("; ")
)
def test_long_draws_are_pytorchs(draw, torch):
    got, want = (outcome(one, lambda one=one: (eval(draw, {"torch": one}), one.rand(3))) for one in (microtorch, torch))
    assert isinstance(want, list)
    assert_same(got, want, rtol=2e-3 if "float16" in draw else 1e-5, atol=1e-5)


@pytest.mark.parametrize("keys", [7, 11, 14])
@pytest.mark.parametrize("masking", ["none", "causal", "boolean", "padding"])
def test_attention_in_blocks(masking, keys, device, torch, monkeypatch):
    for name, value in {"_BLOCK": 4, "_MOST_KEPT": 0, "_MOST_KEPT_ON_GPU": 0}.items():
        monkeypatch.setattr(attention, name, value)

    def run(library, device="cpu"):
        shapes = [(2, 3, 11, 5), (2, 1, keys, 5), (3, keys, 4)]
        operands = [library.randn(shape, dtype=library.float64).to(device).requires_grad_() for shape in shapes]
        masks = {
            "boolean": library.rand(11, keys) > 0.8,
            "padding": library.randn(2, 1, 1, keys, dtype=library.float64),
        }
        mask = masks[masking].to(device) if masking in masks else None
        out = library.nn.functional.scaled_dot_product_attention(*operands, mask, is_causal=masking == "causal")
        assert library is torch or "Flash" in out.grad_fn.name() or masking in masks
        first = library.autograd.grad((out * out).sum(), operands, retain_graph=True)
        again = library.autograd.grad((out * out).sum(), operands, create_graph=True)
        return out.detach(), first, library.autograd.grad(sum(one.square().sum() for one in again), operands)

    got, want = outcome(microtorch, lambda: run(microtorch, device)), outcome(torch, lambda: run(torch))
    assert isinstance(want, list)
    assert_same(got, want, rtol=1e-8, atol=1e-10)


def test_erf_of_many_float64_is_as_exact_as_of_one():
    values = np.concatenate([np.linspace(-7, 7, 20_001), np.logspace(-300, 0, 300), [0, -0.0, np.inf, -np.inf, np.nan]])
    np.testing.assert_allclose(microtorch.tensor(values).erf().numpy(), list(map(math.erf, values)), rtol=1e-15)
