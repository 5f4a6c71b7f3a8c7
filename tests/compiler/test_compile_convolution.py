"""The direct kernel against the NumPy routine, for each kind of processor and on one thread or several."""

import random

import pytest
from compiling import both_ways
from geometries import geometry

import microtorch as torch
from microtorch.compiler.codegen import convolution, native

VECTORS = {"AVX-512": (64, 32), "AVX2": (32, 16), "NEON": (16, 32)}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("processor", VECTORS)
def test_any_geometry_at_each_width(processor, seed, monkeypatch, many_threads):
    seed += 1000 * list(VECTORS).index(processor)
    monkeypatch.setattr(native, "vectors", lambda: VECTORS[processor])
    monkeypatch.setattr(convolution, "_SPANS", (random.Random(seed).choice([16, 100, 800]),) * 2)
    case, dtype = geometry(seed), torch.float64 if seed % 3 == 0 else torch.float32

    def scenario(wrap):
        @wrap
        def step(*operands):
            out = getattr(torch.nn.functional, case.name)(*operands, **case.settings)
            return out.detach(), *torch.autograd.grad((out * out).mean(), operands)

        return [step(*[torch.randn(shape, dtype=dtype, requires_grad=True) for shape in case.shapes]) for _ in range(6)]

    report = both_ways(scenario)
    assert report.paths and not report.warnings
