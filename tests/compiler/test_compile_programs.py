"""The whole parity suite, as `python -m microtorch --compile` runs it."""

import re

import pytest
from both import assert_same, load_as, outcome
from compiling import everywhere, noting_paths
from paths import PARITY

import microtorch

pytest.importorskip("numba")
CASES = [
    pytest.param(path, name, id=f"{path.stem}-{name}")
    for path in sorted(PARITY.glob("*.py"))
    for name in re.findall(r"^def (case_\w+)", path.read_text(), re.MULTILINE)
]
MUST_COMPILE = ("linear_regression", "logistic", "batchnorm", "cnn_with", "lstm_forecast", "pinn")


@pytest.mark.parametrize(("path", "name"), CASES)
def test_a_case_gives_what_it_does_eagerly(path, name, monkeypatch):
    monkeypatch.setattr(microtorch.cuda, "is_available", lambda: False)
    plain, followed = load_as(microtorch, path), load_as(microtorch, path)
    want = outcome(microtorch, plain[name])
    with noting_paths() as ends:
        got = everywhere(lambda: outcome(microtorch, followed[name]))
    assert_same(got, want, plain.get("RTOL", 1e-4), plain.get("ATOL", 1e-5))
    if any(part in name for part in MUST_COMPILE) and path.name == "programs.py":
        assert any(ends)
