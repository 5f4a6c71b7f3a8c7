"""The package works away from the checkout, and type checkers can see into it."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_a_wheel_holds_every_module_and_trains_elsewhere(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "microtorch", source / "microtorch", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    shutil.copytree(ROOT / "docs", source / "docs")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = set(wheel.namelist())
    assert {path.relative_to(ROOT).as_posix() for path in ROOT.glob("microtorch/**/*.py")} <= packed
    assert "microtorch/py.typed" in packed
    code = "import microtorch as t; m = t.nn.Linear(2, 1); m(t.ones(2)).backward(); print(t.__file__, m.bias.grad)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "site", text=True)
    assert printed.startswith(str(tmp_path)) and printed.endswith("tensor([1.])\n")


def test_mypy_sees_functions_methods_and_operators(tmp_path):
    api = pytest.importorskip("mypy.api")
    expressions = (
        "torch.tanh(x)",
        "x.tanh()",
        "x.sum(0)",
        "2 * x + x",
        "x[0]",
        "x.add_(1)",
        "x.max(0).values",
        "x.float()",
    )
    program = "import microtorch as torch\nx = torch.ones(2)\n" + "".join(
        f"reveal_type({one})\n" for one in expressions
    )
    report, _, _ = api.run(
        ["--cache-dir", str(tmp_path), "--config-file=", "--follow-imports=silent", "-c", program + "x.tanhh()"]
    )
    assert report.count('Revealed type is "microtorch.tensors.tensor.Tensor"') == len(expressions), report
    assert 'has no attribute "tanhh"' in report
