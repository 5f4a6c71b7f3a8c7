"""The direct kernel against the NumPy routine, for each kind of processor and on one thread or several."""

import random
from types import SimpleNamespace

import pytest
from compiling import VECTORS, both_ways
from geometries import geometry, nearly_spanned

import microtorch as torch
from microtorch.compiler.codegen import convolution, native


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("processor", VECTORS)
def test_any_geometry_at_each_width(processor, seed, monkeypatch, many_threads):
    seed += 1000 * list(VECTORS).index(processor)
    monkeypatch.setattr(native, "vectors", lambda: VECTORS[processor])
    monkeypatch.setattr(convolution, "_SPANS", (random.Random(seed).choice([16, 100, 800]),) * 2)
    check_compiled(geometry(seed), torch.float64 if seed % 3 == 0 else torch.float32)


@pytest.mark.parametrize("seed", range(4))
def test_a_kernel_that_nearly_spans_an_axis(seed):
    check_compiled(nearly_spanned(seed), torch.float64)


@pytest.mark.parametrize("name, stride", [("conv2d", 1), ("conv2d", 2), ("conv_transpose2d", 2)])
def test_small_images_with_many_filters(name, stride):
    shapes, settings = [(3, 64, 2, 3), (64, 64, 3, 2), (64,)], {"stride": stride, "padding": 1}
    check_compiled(SimpleNamespace(name=name, shapes=shapes, settings=settings), torch.float64)


def check_compiled(case, dtype):
    def scenario(wrap):
        @wrap
        def step(*operands):
            out = getattr(torch.nn.functional, case.name)(*operands, **case.settings)
            return out.detach(), *torch.autograd.grad((out * out).mean(), operands)

        return [step(*[torch.randn(shape, dtype=dtype, requires_grad=True) for shape in case.shapes]) for _ in range(6)]

    report = both_ways(scenario)
    assert report.paths and not report.warnings


@pytest.mark.parametrize("stride", [1, 3])
def test_a_long_signal(stride, many_threads):
    def scenario(wrap):
        @wrap
        def step(x, weight):
            out = torch.nn.functional.conv1d(x, weight, stride=stride, padding=2)
            return out.detach(), *torch.autograd.grad((out * out).mean(), (x, weight))

        shapes = (2, 3, 5003), (4, 3, 7)
        return [step(*[torch.randn(shape, requires_grad=True) for shape in shapes]) for _ in range(6)]

    assert both_ways(scenario).paths


def test_long_attention(monkeypatch):
    monkeypatch.setattr("microtorch.nn.functional.attention._MOST_KEPT", 0)

    def scenario(wrap):
        @wrap
        def step(x):
            out = torch.nn.functional.scaled_dot_product_attention(x, x * 2, x, is_causal=True)
            return torch.autograd.grad((out * out).sum(), x)

        return [step(torch.randn(2, 150, 8, requires_grad=True)) for _ in range(6)]

    assert both_ways(scenario, atol=2e-4).paths
