"""A library that is older than pyproject.toml admits is refused, with a message that says what to install."""

import subprocess
import sys

import pytest

import microtorch as torch
from microtorch.arrays.devices import OLDEST_CUPY, is_older
from microtorch.compiler import CompileWarning
from microtorch.compiler.capture.policy import OLDEST_NUMBA


def test_the_checks_agree_with_pyproject(pytestconfig):
    floors = subprocess.check_output([sys.executable, pytestconfig.rootpath / ".ci" / "floors.py"], text=True).split()
    assert {f"numba=={OLDEST_NUMBA}", f"cupy-cuda12x=={OLDEST_CUPY}", f"cupy-cuda13x=={OLDEST_CUPY}"} <= set(floors)


def test_versions_compare_as_numbers():
    assert all(is_older(version, "0.62") for version in ("0.61.2", "0.9.0", "0.61.0rc2"))
    assert not any(is_older(version, "0.62") for version in ("0.62", "0.62.0", "0.100.0", "1.0.0", "0.63.0dev0+5.g1a"))


def test_with_an_old_numba_a_function_runs_eagerly_and_says_why(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("numba"), "__version__", "0.61.2")
    with pytest.warns(CompileWarning, match=r"needs Numba 0\.62 or later, not 0\.61\.2"):
        assert torch.compile(torch.relu) is torch.relu


def test_an_old_cupy_is_refused_aloud(monkeypatch):
    monkeypatch.setattr("cupy.__version__", "14.0.1")
    message = r"needs CuPy 14\.1 or later, not 14\.0\.1"
    with pytest.warns(UserWarning, match=message):
        assert not torch.cuda.is_available()
    with pytest.warns(UserWarning, match=message), pytest.raises(RuntimeError, match=message):
        torch.zeros(1, device="cuda")
