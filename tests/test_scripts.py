"""Whole scripts in the style of tutorials print the same numbers under PyTorch, the runner, and `--compile`."""

import subprocess
import sys

import numpy as np
import pytest
from paths import ROOT

# On PyTorch's CPU build, torchvision imports only once these two of its operators have been declared.
UNDER_PYTORCH = """import runpy, sys, torch
for name in ("nms", "qnms"):
    torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
runpy.run_path(sys.argv[1], run_name="__main__")"""


def numbers(script, *options):
    result = subprocess.run([sys.executable, *options, script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-1500:]
    return np.array(result.stdout.split(), float)


@pytest.mark.parametrize("script", sorted((ROOT / "tests/support/scripts").glob("*.py")), ids=lambda path: path.stem)
def test_a_script_prints_pytorchs_numbers(script, torch):
    want = numbers(script, "-c", UNDER_PYTORCH)
    for options in ((), ("--compile",)):
        np.testing.assert_allclose(numbers(script, "-m", "microtorch", *options), want, 5e-4, 2e-5, strict=True)
