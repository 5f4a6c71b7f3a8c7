"""The cases in parity/ are PyTorch code. Each must give the same result, or refusal, under microtorch."""

import re

import pytest
from both import Raised, assert_same, load_as, outcome
from paths import PARITY

import microtorch

CASES = [
    pytest.param(path, name, device, id=f"{path.stem}-{name}-{device}")
    for path in sorted(PARITY.glob("*.py"))
    for device in (["cpu", "cuda"] if "cuda.is_available()" in path.read_text() else ["cpu"])
    for name in re.findall(r"^def (case_\w+)", path.read_text(), re.MULTILINE)
]


@pytest.mark.parametrize(("path", "name", "device"), CASES)
def test_case_agrees_with_pytorch(path, name, device, torch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(microtorch.cuda, "is_available", lambda: device == "cuda")
    theirs, ours = load_as(torch, path), load_as(microtorch, path)
    want = outcome(torch, theirs[name])
    assert isinstance(want, Raised) == name.startswith("case_refuses_"), want
    assert_same(outcome(microtorch, ours[name]), want, theirs.get("RTOL", 1e-4), theirs.get("ATOL", 1e-5))
