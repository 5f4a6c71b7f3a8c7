"""A scientist's everyday programs agree with PyTorch, on both devices and compiled."""

from pathlib import Path

import numpy as np
import pytest
from both import Raised, assert_same, load_as, outcome
from compiling import both_ways

import microtorch
from microtorch import func, linalg
from microtorch.distributions import Gamma, Poisson

SOURCE = Path(__file__).with_name("science_programs.py")
OURS = load_as(microtorch, SOURCE)


@pytest.fixture(scope="module")
def theirs(torch):
    return load_as(torch, SOURCE)


@pytest.mark.parametrize("name", [program.__name__ for program in OURS["PROGRAMS"]])
def test_programs_agree_with_pytorch(name, device, torch, theirs):
    want = outcome(torch, lambda: theirs[name]("cpu"))
    assert not isinstance(want, Raised), want
    assert_same(outcome(microtorch, lambda: OURS[name](device)), want, 1e-8, 1e-10)


@pytest.mark.parametrize("at", range(len(OURS["FAULTS"])))
def test_faults_raise_what_pytorch_raises(at, device, torch, theirs):
    want = outcome(torch, lambda: theirs["FAULTS"][at](theirs["randn"]("cpu", 3, 3)))
    assert isinstance(want, Raised)
    assert outcome(microtorch, lambda: OURS["FAULTS"][at](OURS["randn"](device, 3, 3))) == want


def test_the_determinant_of_a_singular_matrix_has_its_cofactors_for_a_gradient(device):
    singular = microtorch.tensor([[1.0, 2.0], [2.0, 4.0]], device=device)
    np.testing.assert_allclose(func.grad(linalg.det)(singular).cpu(), [[4, -2], [-2, 1]], rtol=1e-6)


def test_one_singular_matrix_leaves_the_gradients_of_the_others_alone():
    batch = microtorch.stack([microtorch.eye(2) * 2, microtorch.zeros(2, 2)])
    gradient = func.grad(lambda a: linalg.slogdet(a).logabsdet[0])(batch)
    assert gradient[0].tolist() == [[0.5, 0], [0, 0.5]]


@pytest.mark.parametrize("shape", [0.02, 0.3, 1.0, 4.0, 60.0, 5000.0])
def test_a_gamma_draw_keeps_its_quantile_to_second_order(shape, device):
    special = pytest.importorskip("scipy.special")
    shapes = microtorch.full((400,), shape, dtype=microtorch.float64, device=device, requires_grad=True)
    draws = Gamma(shapes, 1.0).rsample()
    (first,) = microtorch.autograd.grad(draws.log().sum(), shapes, create_graph=True)
    (second,) = microtorch.autograd.grad(first.sum(), shapes)
    step, quantiles = shape * 3e-4, special.gammainc(shape, draws.numpy(force=True))
    below, at, above = (np.log(special.gammaincinv(shape + side * step, quantiles)) for side in (-1, 0, 1))
    np.testing.assert_allclose(first.numpy(force=True), (above - below) / (2 * step), rtol=1e-6)
    np.testing.assert_allclose(second.numpy(force=True), (above - 2 * at + below) / step**2, rtol=1e-4)


def test_float32_draws_by_rejection_are_pytorchs(torch):
    def draw(library):
        values = library.rand(3000) * 20
        return library.distributions.Gamma(values / 8, 2.0).sample(), library.distributions.Poisson(values).sample()

    assert_same(outcome(microtorch, lambda: draw(microtorch)), outcome(torch, lambda: draw(torch)), 1e-6, 0)


def test_a_compiled_step_raises_when_its_matrix_turns_singular():
    pytest.importorskip("numba")

    def scenario(wrap):
        step = wrap(lambda a: linalg.solve(a, a.sum(0).exp()) * 2)
        found = [step(microtorch.eye(2) + microtorch.rand(2, 2) / 4) for _ in range(8)]
        with pytest.raises(linalg.LinAlgError, match="singular"):
            step(microtorch.zeros(2, 2)).tolist()
        return found

    assert both_ways(scenario).paths


@pytest.mark.parametrize("script", [False, True])
def test_transforms_and_draws_give_the_same_compiled(script):
    pytest.importorskip("numba")
    weight = microtorch.ones(3, requires_grad=True)

    def step(x):
        noisy = x + microtorch.randn(2, 3) + Gamma(x + 1, 1.0).sample() + Poisson(x).sample() + microtorch.rand(3)
        gradients = func.vmap(func.grad(lambda row: (row * weight).sin().sum()))(noisy)
        same = func.vmap(lambda row: row * microtorch.rand(3), randomness="same")(x)
        weight.grad = None
        (gradients + same).sum().backward()
        return gradients, same, weight.grad, func.jacfwd(microtorch.cos)(x)

    def scenario(wrap):
        compiled = wrap(step)
        return [compiled(microtorch.rand(2, 3)) for _ in range(7)]

    both_ways(scenario, script=script)


def test_adagrad_and_a_cycling_momentum_give_the_same_compiled():
    pytest.importorskip("numba")

    def scenario(wrap):
        a, b = (microtorch.randn(3, requires_grad=True) for _ in range(2))
        optimizers = microtorch.optim.Adagrad([a], 0.1, 0.05, 0.1, 0.2), microtorch.optim.Adam([b])
        schedule = microtorch.optim.lr_scheduler.OneCycleLR(optimizers[1], 0.1, 12)

        @wrap
        def step():
            (a * b).sin().sum().backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()

        for _ in range(12):
            step()
            schedule.step()
        return a, b

    both_ways(scenario)
