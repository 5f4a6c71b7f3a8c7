"""Distributions: PyTorch's draws, values and errors, and right gradients."""

import math

import pytest
from both import Raised, assert_same, outcome

import microtorch
from microtorch.distributions.categorical import Categorical
from microtorch.distributions.normal import Normal
from microtorch.testing import check_gradients, tensors


def agree(torch, device, run):
    want = outcome(torch, lambda: run(torch, "cpu"))
    assert not isinstance(want, Raised), want
    assert_same(outcome(microtorch, lambda: run(microtorch, device)), want)


@pytest.mark.parametrize("form", ["probs", "logits"])
@pytest.mark.parametrize("shape", [(4,), (1, 2), (5, 3), (2, 3, 4)], ids=str)
@pytest.mark.parametrize("sample_shape", [(), (1,), (2, 3)], ids=str)
def test_categorical(form, shape, sample_shape, torch, device):
    def run(library, device):
        given = library.rand(shape).to(device).requires_grad_()
        policy = library.distributions.Categorical(**{form: given})
        before = repr(policy)
        with library.no_grad():
            action, _ = policy.sample(sample_shape), policy.logits
        values = [policy.log_prob(action), policy.log_prob(action.float()), policy.log_prob(action.new_zeros(()))]
        values += [policy.entropy(), policy.perplexity()]
        sum(value.sum() for value in values).backward()
        facts = policy.probs, policy.logits, policy.mode, policy.batch_shape, policy.event_shape, policy.param_shape
        return action, values, given.grad, facts, before, repr(policy), library.rand(2)

    agree(torch, device, run)


@pytest.mark.parametrize(("form", "values"), [("probs", [0.0, 1.0, 3.0]), ("logits", [-math.inf, 0.0, 1.0])])
def test_impossible_choices(form, values, torch, device):
    def run(library, device):
        given = library.tensor(values, device=device, requires_grad=True)
        policy = library.distributions.Categorical(**{form: given})
        policy.entropy().backward()
        return policy.sample((20,)), policy.entropy(), policy.log_prob(library.arange(3, device=device)), given.grad

    agree(torch, device, run)


@pytest.mark.parametrize("shapes", [((), ()), ((3,), (3,)), ((6, 4), (4,)), ((2, 1), (1, 3))], ids=str)
@pytest.mark.parametrize("sample_shape", [(), (7,)], ids=str)
@pytest.mark.parametrize("dtype", ["float", "double"])
def test_normal(shapes, sample_shape, dtype, torch, device):
    def run(library, device):
        loc, scale = (getattr(library.rand(shape) + 0.5, dtype)().to(device).requires_grad_() for shape in shapes)
        normal = library.distributions.Normal(loc, scale)
        draw = normal.sample(sample_shape)
        values = [normal.rsample(sample_shape), normal.log_prob(draw), normal.entropy(), normal.cdf(draw)]
        sum(value.sum() for value in values).backward()
        facts = normal.mean, normal.mode, normal.stddev, normal.variance, normal.batch_shape, repr(normal)
        return draw, values, loc.grad, scale.grad, facts, library.rand(2)

    agree(torch, device, run)


def test_numbers_integers_and_transposed_parameters(torch, device):
    def run(library, device):
        normal, categorical = library.distributions.Normal, library.distributions.Categorical
        loc, counts = library.rand(5, 4).double().to(device).T, library.tensor([1, 2, 3], device=device)
        made = [normal(0, 1), normal(loc, 2), normal(0.5, loc), normal(loc, loc), categorical(loc[0])]
        made += [categorical(counts), categorical(logits=counts)]
        return [(one.sample(), one.sample([2]), one.entropy(), repr(one)) for one in made]

    agree(torch, device, run)


MISUSE = [
    "Categorical()",
    "Categorical(tensor([1.0]), tensor([1.0]))",
    "Categorical(tensor(1.0))",
    "Categorical(tensor([-1.0, 2.0]))",
    "Categorical(tensor([0.0, 0.0]))",
    "Categorical(tensor([inf, 0.0]))",
    "Categorical(logits=tensor([nan, 0.0]))",
    "Categorical(logits=tensor([inf, 0.0]))",
    "Categorical(logits=tensor([-inf, -inf]))",
    "Categorical(ones(2)).log_prob(1)",
    "Categorical(ones(2)).log_prob(tensor(2))",
    "Categorical(ones(2)).log_prob(tensor(-1))",
    "Categorical(ones(2)).log_prob(tensor(0.5))",
    "Categorical(ones(3, 2)).log_prob(ones(2))",
    "Categorical(ones(2)).rsample()",
    "Categorical(ones(2), validate_args=False).log_prob(tensor(2))",
    "Normal(0, 0)",
    "Normal(nan, 1)",
    "Normal(0, nan)",
    "Normal([0], 1)",
    "Normal(ones(2), ones(3))",
    "Normal(0, 1).log_prob(0.5)",
    "Normal(0, 1).log_prob(tensor(nan))",
    "Normal(ones(2), 1).log_prob(ones(3))",
]


@pytest.mark.parametrize("code", MISUSE)
def test_misuse_raises_as_in_pytorch(code, torch):
    got, want = (
        outcome(library, lambda library=library: eval(code, vars(library.distributions) | vars(library)))
        for library in (microtorch, torch)
    )
    assert isinstance(want, Raised) and got == want


def test_validation_can_be_switched_off():
    assert Normal(0, -1, validate_args=False).entropy().isnan()
    Normal.set_default_validate_args(False)
    try:
        assert Categorical(microtorch.zeros(2)).probs.isnan().all()
    finally:
        Normal.set_default_validate_args(True)


def positive(shape):
    return tensors(shape, low=0.3, high=2)


@pytest.mark.parametrize("form", ["probs", "logits"])
def test_categorical_gradients(form):
    def values(given):
        policy = Categorical(**{form: given})
        return policy.log_prob(microtorch.tensor([[0, 2], [1, 1]])), policy.entropy()

    check_gradients(values, positive((2, 3)), examples=5)


def test_normal_gradients():
    def values(loc, scale, value):
        normal = Normal(loc, scale)
        microtorch.manual_seed(0)
        return normal.log_prob(value), normal.entropy(), normal.cdf(value), normal.rsample()

    check_gradients(values, (2, 3), positive((3,)), (2, 1), examples=5)
