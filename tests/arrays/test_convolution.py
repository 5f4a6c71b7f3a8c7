"""Convolutions of any geometry, cut into pieces of any size, against PyTorch's."""

import random

import pytest
from both import assert_same, outcome
from geometries import convolution_and_gradients, geometry, nearly_spanned

import microtorch
from microtorch.arrays import convolution, im2col


@pytest.mark.parametrize("seed", range(120))
def test_any_geometry_in_any_pieces(seed, device, torch, monkeypatch, many_threads):
    for name in ("_LINE", "_AT_ONCE", "_AT_ONCE_ON_GPU"):
        monkeypatch.setattr(convolution, name, random.Random(seed).choice([3, 20, 100, 10_000]))
    got = outcome(microtorch, lambda: convolution_and_gradients(microtorch, geometry(seed), device))
    want = outcome(torch, lambda: convolution_and_gradients(torch, geometry(seed)))
    assert isinstance(want, list)
    assert_same(got, want, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("seed", range(60))
def test_a_kernel_that_nearly_spans_an_axis(seed, device, torch):
    got = outcome(microtorch, lambda: convolution_and_gradients(microtorch, nearly_spanned(seed), device))
    want = outcome(torch, lambda: convolution_and_gradients(torch, nearly_spanned(seed)))
    assert isinstance(want, list)
    assert_same(got, want, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", range(80))
def test_any_geometry_as_columns(seed, device, torch, monkeypatch):
    monkeypatch.setattr(im2col, "_FEWEST_FILTERS", 1)
    monkeypatch.setattr(im2col, "_WINDOWS_A_FILTER", 10**6)
    got = outcome(microtorch, lambda: convolution_and_gradients(microtorch, geometry(seed), device))
    want = outcome(torch, lambda: convolution_and_gradients(torch, geometry(seed)))
    assert isinstance(want, list)
    assert_same(got, want, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("width", [100, 103])
def test_the_gradients_of_a_text_cnn_multiply_little_padding(width, monkeypatch):
    strips, sizes = convolution._strips, []

    def counted(*args):
        made = strips(*args)
        sizes.append(made[0].size)
        return made

    monkeypatch.setattr(convolution, "_strips", counted)
    text = microtorch.randn(8, 1, 40, width, requires_grad=True)
    microtorch.nn.Conv2d(1, 100, (3, 100))(text).sum().backward()
    assert 0 < sum(sizes) <= 3 * 3 * (width - 99) * text.numel()  # for three products, each with three taps
