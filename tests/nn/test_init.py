"""Initialisers draw what PyTorch's draw."""

import importlib
import math

import pytest
from both import assert_same, outcome

import microtorch
from microtorch.nn import init

RANDOM = [
    ("uniform_", {}),
    ("uniform_", {"a": -0.3, "b": 0.1}),
    ("normal_", {"mean": 1.0, "std": 0.02}),
    ("trunc_normal_", {}),
    ("trunc_normal_", {"mean": 0.2, "std": 0.5, "a": -0.1, "b": 0.6}),
    ("trunc_normal_", {"a": 1.0, "b": 3.0}),
    ("xavier_uniform_", {"gain": 2.0}),
    ("xavier_normal_", {}),
    ("kaiming_uniform_", {"a": math.sqrt(5)}),
    ("kaiming_normal_", {"mode": "FAN_OUT", "nonlinearity": "relu"}),
    ("orthogonal_", {"gain": 0.5}),
]
FIXED = [("zeros_", {}), ("ones_", {}), ("constant_", {"val": 0.3}), ("eye_", {})]
REFUSED = [("kaiming_normal_", {"mode": "both"}), ("uniform_", {"a": 1, "b": 0}), ("trunc_normal_", {"a": 1, "b": 0})]


def initialiser(library, name):
    return getattr(importlib.import_module(f"{library.__name__}.nn.init"), name)


@pytest.mark.parametrize(("name", "settings"), RANDOM + FIXED, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_and_the_stream_follow_pytorch(name, settings, dtype, torch, device):
    def fill(library, device, shape):
        weight = library.zeros(shape, dtype=getattr(library, dtype), device=device, requires_grad=True)
        return initialiser(library, name)(weight, **settings) is weight, weight, weight.is_leaf, library.rand(2)

    for shape in [(5,), (2, 3), (9, 4), (4, 3, 2, 2), (0, 3)]:
        got = outcome(microtorch, lambda shape=shape: fill(microtorch, device, shape))
        assert_same(got, outcome(torch, lambda shape=shape: fill(torch, "cpu", shape)), where=str(shape))


@pytest.mark.parametrize(("name", "settings"), RANDOM, ids=str)
def test_a_generator_and_a_transposed_tensor(name, settings, torch):
    def fill(library):
        weight, generator = library.zeros(6, 4).T, library.Generator().manual_seed(7)
        return initialiser(library, name)(weight, **settings, generator=generator), library.rand(2)

    assert_same(outcome(microtorch, lambda: fill(microtorch)), outcome(torch, lambda: fill(torch)))


@pytest.mark.parametrize(("name", "settings"), REFUSED, ids=str)
def test_bad_settings_raise_as_in_pytorch_and_change_nothing(name, settings, torch):
    weight = microtorch.ones(2, 2)
    got = outcome(microtorch, lambda: getattr(init, name)(weight, **settings))
    assert got == outcome(torch, lambda: initialiser(torch, name)(torch.ones(2, 2), **settings))
    assert (weight == 1).all()


@pytest.mark.parametrize("name", ["linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu", "gelu"])
@pytest.mark.parametrize("param", [None, 0.2, 1, True, "steep"])
def test_gains(name, param, torch):
    got = outcome(microtorch, lambda: init.calculate_gain(name, param))
    assert got == outcome(torch, lambda: torch.nn.init.calculate_gain(name, param))


def test_initialising_a_weight_that_a_graph_needs_is_noticed():
    weight = microtorch.ones(2, 2, requires_grad=True)
    loss = (weight * weight).sum()
    init.orthogonal_(weight)
    with pytest.raises(RuntimeError, match=r"in-?place"):
        loss.backward()
