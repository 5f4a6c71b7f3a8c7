"""The compiled matrix product against NumPy's, for each kind of processor."""

import random

import numpy as np
import pytest
from compiling import VECTORS, both_ways

import microtorch as torch
from microtorch.arrays import threads

pytest.importorskip("numba")
from microtorch.compiler.codegen import native, products

SIZES = [1, 2, 5, 8, 13, 16, 31, 33, 48, 64, 70, 100, 257, 300]
LAYOUTS = {
    "plain": lambda shape, dtype: torch.randn(shape, dtype=dtype),
    "transposed": lambda shape, dtype: torch.randn(*shape[:-2], shape[-1], shape[-2], dtype=dtype).mT,
    "a part": lambda shape, dtype: torch.randn(*shape[:-1], shape[-1] + 3, dtype=dtype)[..., 2:-1],
    "every other": lambda shape, dtype: torch.randn(*shape[:-1], 2 * shape[-1], dtype=dtype)[..., ::2],
    "expanded": lambda shape, dtype: torch.randn(shape[-1], dtype=dtype).expand(shape),
}


def check_products(cases, dtype):
    def scenario(wrap):
        multiply = wrap(lambda pairs: [a @ b for a, b in pairs])
        return [
            multiply([[LAYOUTS[layout](shape, dtype) for shape, layout in case] for case in cases]) for _ in range(5)
        ]

    tolerance = 1e-12 if dtype is torch.float64 else 1e-4
    report = both_ways(scenario, rtol=tolerance, atol=tolerance)
    assert report.paths and not report.warnings


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("processor", VECTORS)
def test_any_shape_and_layout_at_each_width(processor, dtype, monkeypatch, many_threads):
    monkeypatch.setattr(native, "vectors", lambda: VECTORS[processor])
    monkeypatch.setattr(products, "_BLOCK", 2**14)
    rng, cases = random.Random(f"{processor}{dtype}"), []
    for _ in range(40):
        rows, terms, columns = rng.choices(SIZES, k=3)
        stacks = rng.choice([((), ()), ((), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2,))])
        shapes = (*stacks[0], rows, terms), (*stacks[1], terms, columns)
        cases.append([(shape, rng.choice(list(LAYOUTS))) for shape in shapes])
    check_products(cases, dtype)


@pytest.mark.parametrize("layout", ["plain", "transposed"])
def test_a_large_matrix_and_a_vector(layout, many_threads):
    matrix = (301, 299), layout
    check_products([[matrix, ((299, 1), "plain")], [((1, 301), "plain"), matrix]], torch.float64)


def test_infinity_stays_in_its_row_and_column():
    def scenario(wrap):
        a, b, multiply = torch.randn(13, 21), torch.randn(19, 21), wrap(lambda a, b: a @ b.T)
        a[0, -1] = b[-1, 0] = torch.inf
        return [multiply(a, b) for _ in range(5)]

    assert both_ways(scenario).paths


def test_apples_matrix_unit_gets_the_large_ones(monkeypatch):
    monkeypatch.setattr(threads, "has_accelerate", lambda: True)
    multiply, a = torch.compile(lambda a: (a @ a, a[:8] @ a)), torch.randn(128, 128)
    for _ in range(5):
        np.testing.assert_allclose(multiply(a)[0], a @ a)
    assert torch.compiler.source(multiply).count("# numpy(") == torch.compiler.source(multiply).count("# product") == 1


def test_the_largest_of_a_row_is_found_with_vectors():
    largest = torch.compile(lambda x: x.amax(1))
    for _ in range(5):
        largest(torch.randn(7, 1000))
    source = torch.compiler.source(largest).replace("def loop0", "def loop")
    assert " x float>" in native._compiled(source, "largest").inspect_llvm()
