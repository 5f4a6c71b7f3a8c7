"""`python -m microtorch script.py` runs a PyTorch script unchanged."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import microtorch

SCRIPT = """
import sys
import torch
import torch.backends.cudnn as cudnn
import torch.nn.functional as F
from torch import nn, optim
from torch.distributions.normal import Normal
from torch.utils.data.dataloader import DataLoader
from neighbour import WIDTH

if __name__ == "__main__":
    cudnn.benchmark = torch.backends.cudnn.deterministic = True
    torch.random.manual_seed(3)
    model = nn.Linear(WIDTH, 1)
    optimizer = optim.Adam(model.parameters())
    for batch in DataLoader(Normal(0.0, 1.0).sample((4, WIDTH)), 2, shuffle=True):
        F.mse_loss(model(batch), batch[:, :1]).backward()
        optimizer.step()
    print(model, model.weight, sys.argv[1:], torch.backends.mps.is_available())
    print(torch.Tensor.__module__, file=sys.stderr)
    sys.exit(7)
"""


def run(tmp_path, code, *args, runner=("-m", "microtorch")):
    (tmp_path / "script.py").write_text(code)
    (tmp_path / "neighbour.py").write_text("import torch\nWIDTH = len(torch.ones(3))")
    return subprocess.run([sys.executable, *runner, tmp_path / "script.py", *args], capture_output=True, text=True)


def test_a_script_prints_what_it_does_under_pytorch(tmp_path, torch):
    ours, theirs = run(tmp_path, SCRIPT, "-h", "a b"), run(tmp_path, SCRIPT, "-h", "a b", runner=())
    assert (ours.returncode, ours.stdout) == (7, theirs.stdout)
    assert ours.stderr == "microtorch.tensors.tensor\n"


FAMILY = """
import multiprocessing, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
import torch.nn.functional as F
import torch

def work():
    return torch.__name__, F.relu(torch.ones(1))

def in_pool(method, function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(function, *args).result()

if __name__ == "__main__":
    print(%s)
"""
CHILDREN = {
    "grandchild": "in_pool('spawn', in_pool, 'spawn', work)",
    "forkserver": "multiprocessing.set_forkserver_preload(['torch']) or in_pool('forkserver', work)",
    "joblib": "(joblib := __import__('joblib')).Parallel(2)([joblib.delayed(work)()])[0]",
    "subprocess": "subprocess.check_output([sys.executable, '-c', 'import script; print(script.work())'], "
    "cwd=sys.argv[1], text=True).strip()",
}


@pytest.mark.parametrize("kind", CHILDREN)
def test_child_processes_get_microtorch_too(tmp_path, kind):
    if kind == "forkserver" and kind not in multiprocessing.get_all_start_methods():
        pytest.skip("there is no fork server on this system")
    if kind == "joblib":
        pytest.importorskip(kind)
    result = run(tmp_path, FAMILY % CHILDREN[kind], tmp_path)
    assert (result.stdout, result.stderr) == ("('microtorch', tensor([1.]))\n", "")


def test_children_find_a_microtorch_that_is_not_installed(tmp_path):
    (tmp_path / "script.py").write_text(FAMILY % "in_pool('spawn', work)")
    # -S leaves out whatever has been installed, so only NumPy's folder is put back.
    command = [sys.executable, "-S", "-m", "microtorch", tmp_path / "script.py"]
    environment = os.environ | {"PYTHONPATH": str(Path(np.__file__).parents[1])}
    printed = subprocess.check_output(command, cwd=Path(microtorch.__file__).parents[1], env=environment, text=True)
    assert printed == "('microtorch', tensor([1.]))\n"


def test_the_script_is_still_main_after_its_last_line(tmp_path):
    code = "import atexit, pickle\ndef work(): pass\natexit.register(lambda: print(pickle.loads(pickle.dumps(work))))"
    assert run(tmp_path, code).stdout.startswith("<function work")


@pytest.mark.parametrize(
    "use",
    [
        "torch.linalg", "torch.nn.Conv3d", "torch.nn.functional.grid_sample", "torch.optim.Adagrad", "import torch.jit",
        "from torch.nn import Conv3d", "from torch import fft", "from torch.cuda.amp import autocast",
        "torch.ones(1).to_sparse()", "torch.cuda.Stream", "torch.nn.ReLU().share_memory()", "torch.zeros(1, layout=0)",
        "torch.tanh(torch.ones(1), out=None)", "torch.nn.LSTM(2, 2, proj_size=1)",
    ],
)  # fmt: skip
def test_what_is_not_offered_points_to_the_compatibility_page(tmp_path, use):
    result = run(tmp_path, f"import torch\n{use}")
    assert result.returncode == 1 and "docs/compatibility.md" in result.stderr
    assert "script.py" in result.stderr.splitlines()[1] and "runpy" not in result.stderr


def test_the_scripts_own_mistakes_are_not_blamed_on_microtorch(tmp_path):
    assert "compatibility" not in run(tmp_path, "import torch\n[].shape").stderr


def test_a_missing_script_gets_one_line():
    result = subprocess.run([sys.executable, "-m", "microtorch", "absent.py"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "microtorch: cannot run 'absent.py': there is no such file\n")


def test_a_missing_name_says_so_on_a_plain_import_too():
    with pytest.raises(AttributeError, match=r"microtorch.nn.Conv3d is not offered.*compatibility"):
        _ = microtorch.nn.Conv3d
    assert not hasattr(microtorch, "jit")
