"""Shared set-up: devices, PyTorch as the reference, and repeatable property tests."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest

import microtorch
from microtorch.arrays import threads

# Tests run in several processes at once, and BLAS or OpenMP threads would spin waiting for busy cores.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
microtorch.set_num_threads(1)
threads.CORES = max(threads.CORES, 3)  # for `many_threads`
os.environ["MICROTORCH_CACHE_DIR"] = str(Path(__file__).parent.parent / ".pytest_cache" / "kernels")

_ASK_CUPY = "import cupy, sys; sys.exit(not cupy.cuda.is_available())"
if sys.platform == "emscripten" or subprocess.run([sys.executable, "-c", _ASK_CUPY], capture_output=True).returncode:
    sys.path.insert(0, str(Path(__file__).parent / "support" / "fake_cupy"))
# Imported before any test file, so that every test gets the CuPy that the header names.
HAS_GPU = not hasattr(importlib.import_module("cupy"), "IS_FAKE")
if os.environ.get("MICROTORCH_REQUIRE_GPU") and not HAS_GPU:
    raise pytest.UsageError("MICROTORCH_REQUIRE_GPU is set, but CuPy is missing or finds no GPU")

hypothesis.settings.register_profile(
    "microtorch",
    max_examples=int(os.environ.get("MICROTORCH_EXAMPLES", "12")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("microtorch")


def pytest_report_header():
    return "cuda: " + ("a real GPU, through CuPy" if HAS_GPU else "the fake CuPy (no GPU)")


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    skipped = [] if reporter is None else reporter.stats.get("skipped", [])
    if count := sum("could not import 'torch'" in str(report.longrepr) for report in skipped):
        reporter.write_line(f"{count:,} tests compare with PyTorch and were skipped: `make reference test` runs them")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def exact_torch(torch):
    """For what changes from one version of PyTorch to the next, such as its signatures and its list of names."""
    if not torch.__version__.startswith("2.13."):
        pytest.skip(f"this needs PyTorch 2.13, not {torch.__version__}")
    return torch


@pytest.fixture
def one_stream(monkeypatch):
    """The GPU draws the CPU's random numbers, so that seeded results can be compared with the CPU's or PyTorch's."""
    monkeypatch.setattr(microtorch.random, "gpu_generator", microtorch.default_generator)


@pytest.fixture(autouse=True)
def _same_start(request):
    if "torch" in request.fixturenames:
        request.getfixturevalue("one_stream")
    microtorch.manual_seed(0)
    yield
    assert microtorch.is_grad_enabled()
    assert microtorch.get_default_dtype() is microtorch.float32


@pytest.fixture
def many_threads(monkeypatch):
    """Three threads, on any machine, and for work of any size."""
    from microtorch.arrays import pieces, products
    from microtorch.compiler.codegen import sharing

    monkeypatch.setattr(threads.cores, "run_products", True)
    monkeypatch.setattr(pieces, "PIECE", 4)
    monkeypatch.setattr(products, "FEW", 8)
    monkeypatch.setattr(products, "_WORTH_A_THREAD", 8)
    monkeypatch.setattr(sharing, "_WORK_OF_A_PIECE", 8)
    monkeypatch.setattr(sharing, "_SHORTEST_RUN", 2)
    microtorch.set_num_threads(3)
    yield
    microtorch.set_num_threads(1)
