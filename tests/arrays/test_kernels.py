"""Array routines give what NumPy's obvious call does, at each size that has a way of its own."""

import platform
import subprocess
import sys

import numpy as np
import pytest

import microtorch
from microtorch.arrays import kernels


@pytest.mark.parametrize("shape", [(3, 5), (40, 7), (2, 3000, 7), (5, 60, 64), (20, 3000)])
@pytest.mark.parametrize("order", "CF")
def test_the_largest_of_each_row(shape, order):
    array = np.random.default_rng(0).standard_normal(shape).copy(order)
    array[..., 0, 2], array[..., 1, :], array[..., 2, 1] = np.nan, -np.inf, np.inf
    np.testing.assert_array_equal(kernels.largest(array, (array.ndim - 1,)), array.max(-1, keepdims=True), strict=True)


@pytest.mark.parametrize("shape", [(3, 5), (3001, 7), (2, 50, 1000)])
def test_a_transposed_copy(shape):
    array = np.random.default_rng(0).standard_normal(shape)
    result = kernels.transposed(array)
    assert result.flags.c_contiguous
    np.testing.assert_array_equal(result, array.swapaxes(-1, -2), strict=True)


@pytest.mark.parametrize("shape, dim", [((2000, 3), 1), ((50, 1100), 0), ((40, 20, 32), 1), ((1, 5000), 0)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "bool"])
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_running_totals_of_large_slices(name, dtype, shape, dim):
    array = np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(dtype)
    is_float = array.dtype.kind == "f"
    want = getattr(array, name)(dim, "float64" if is_float else "int64").astype(dtype if is_float else "int64")
    np.testing.assert_array_equal(getattr(microtorch.tensor(array), name)(dim).numpy(), want, strict=True)


RESIDENT = """
import mmap, microtorch as torch

def megabytes_kept_of(count):
    held = [torch.ones(2**20) for _ in range(count // 4)]
    del held
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE / 2**20

start = megabytes_kept_of(0)
assert megabytes_kept_of(200) < start + 70
torch.nn.Conv2d(8, 8, 3)(torch.ones(8, 8, 32, 32))
assert megabytes_kept_of(200) > start + 150
assert megabytes_kept_of(700) < start + 512
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told what to keep")
def test_freed_memory_is_kept_up_to_a_limit_and_more_of_it_for_convolutions():
    subprocess.run([sys.executable, "-c", RESIDENT], check=True)
