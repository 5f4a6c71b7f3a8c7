"""One seed gives PyTorch's numbers, through any mix of calls."""

import pytest
from both import assert_same, outcome
from hypothesis import given, settings
from hypothesis import strategies as st

import microtorch

DRAWS = [
    "torch.rand(n, **on)",
    "torch.rand(n, dtype=torch.float64, **on)",
    "torch.rand(n, dtype=torch.float16, **on)",
    "torch.randn(n, **on)",
    "torch.randn(2, n, dtype=torch.float64, **on)",
    "torch.randint(-3, n, (n,), **on)",
    "torch.randint(2**40, (n,), **on)",
    "torch.randperm(n, **on)",
    "torch.empty(n, 2, **on).uniform_(-0.3, 2)",
    "torch.empty(n, 3, **on).T.uniform_()",
    "torch.empty(n, 3, **on).T.normal_(1, 2)",
    "torch.empty(n, 3, **on)[:, 1].normal_()",
    "torch.empty(n, **on).exponential_(2)",
    "torch.empty(n, **on).bernoulli_(0.3)",
    "torch.empty(n, dtype=torch.long, **on).random_()",
    "torch.empty(n, **on).random_(5)",
    "torch.bernoulli(torch.rand(n, 2, **on))",
    "torch.rand_like(torch.empty(n, 2, **on).T)",
    "torch.randn_like(torch.empty(n, 2, **on))",
    "torch.randn_like(torch.empty(n, 2, **on).T)",
    "torch.randint_like(torch.empty(n, **on), 7)",
    "torch.normal(1.0, 2.0, (n,), **on)",
    "torch.normal(torch.arange(n * 1.0, **on), 0.5)",
    "torch.normal(2, torch.ones(n, 2, **on))",
    "torch.normal(torch.ones(n, 2, **on), torch.ones(2, **on) * 3)",
    "torch.multinomial(torch.rand(n + 1, **on), 1)",
    "torch.multinomial(torch.rand(n + 2, 4, **on).T, 1)",
    "torch.multinomial(torch.rand(2, n + 3, **on), 3)",
    "torch.multinomial(torch.rand(2, n + 1, **on), 5, replacement=True)",
    "torch.rand(n, generator=torch.Generator().manual_seed(n), **on)",
    "torch.randn(3, generator=torch.Generator(), **on)",
    "torch.nn.Linear(n + 1, 3, **on).state_dict()",
]
SEEDS = st.sampled_from([0, 1, 42, -7, 2**32 + 5, 2**63 + 1])
SIZES = st.sampled_from([1, 2, 3, 5, 15, 16, 17, 33, 100, 0])


def assert_same_stream(torch, device, seed, calls):
    def run(library, **on):
        library.manual_seed(seed)
        return [eval(code, {"torch": library, "n": n, "on": on}) for code, n in calls], library.rand(2)

    want = outcome(torch, lambda: run(torch))
    assert isinstance(want, list), want
    assert_same(outcome(microtorch, lambda: run(microtorch, device=device)), want, rtol=1e-5, atol=5e-6)


@pytest.mark.parametrize("code", DRAWS)
def test_each_kind_of_draw(code, torch, device):
    assert_same_stream(torch, device, 3, [(code, n) for n in (3, 16, 0, 21, 1)])


@settings(max_examples=100)
@given(SEEDS, st.lists(st.tuples(st.sampled_from(DRAWS), SIZES), max_size=8))
def test_mixed_calls_stay_aligned(torch, seed, calls):
    assert_same_stream(torch, "cpu", seed, calls)


def test_known_values_without_pytorch():
    microtorch.manual_seed(0)
    assert microtorch.rand(2).tolist() == pytest.approx([0.4963, 0.7682], abs=1e-4)
    microtorch.manual_seed(0)
    assert microtorch.randn(2).tolist() == pytest.approx([1.5410, -0.2934], abs=1e-4)
