"""Convolutions of any geometry, cut into pieces of any size, against PyTorch's."""

import random

import pytest
from both import assert_same, outcome
from geometries import convolution_and_gradients, geometry

import microtorch
from microtorch.arrays import convolution


@pytest.mark.parametrize("seed", range(120))
def test_any_geometry_in_any_pieces(seed, device, torch, monkeypatch, many_threads):
    for name in ("_LINE", "_AT_ONCE", "_AT_ONCE_ON_GPU"):
        monkeypatch.setattr(convolution, name, random.Random(seed).choice([3, 20, 100, 10_000]))
    got = outcome(microtorch, lambda: convolution_and_gradients(microtorch, geometry(seed), device))
    want = outcome(torch, lambda: convolution_and_gradients(torch, geometry(seed)))
    assert isinstance(want, list)
    assert_same(got, want, rtol=1e-9, atol=1e-10)
