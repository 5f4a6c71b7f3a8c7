"""`python -m microtorch script.py` runs a PyTorch script unchanged."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import public_api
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
        "torch.sparse", "torch.nn.Conv3d", "torch.nn.functional.grid_sample", "torch.optim.Rprop", "import torch.fx",
        "from torch.nn import Conv3d", "from torch import fft", "torch.jit.script(abs)", "torch.asinh",
        "torch.ones(1).to_sparse()", "torch.cuda.Stream", "torch.nn.ReLU().share_memory()", "torch.zeros(1, layout=0)",
        "torch.tanh(torch.ones(1), names=None)", "torch.nn.LSTM(2, 2, proj_size=1)", "import torchvision.ops",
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
    assert not hasattr(microtorch, "fx")


@pytest.mark.parametrize(
    "use, meant",
    [("torch.nn.Liner", "torch.nn.Linear"), ("torch.nn.Relu", "torch.nn.ReLU"), ("torch.zeroes", "torch.zeros"),
     ("from torch.optim import Adamw", "torch.optim.AdamW"), ("torch.ones(1).unsqeeze", "torch.Tensor.unsqueeze"),
     ("import torch.nn.functionl", "torch.nn.functional")],
)  # fmt: skip
def test_a_typo_gets_its_near_match(tmp_path, use, meant):
    printed = run(tmp_path, f"import torch\n{use}").stderr
    assert f"Did you mean {meant}?" in printed and "not offered" not in printed


def test_the_list_of_names_that_are_left_out_is_current(torch, exact_torch):
    assert public_api.LEFT_OUT.read_text().split() == left_out_afresh().split(), "run tests/support/public_api.py"


def left_out_afresh():
    """In a new process, where other tests have imported no more of PyTorch."""
    code = "import public_api, microtorch, torch; print(public_api.left_out(microtorch, torch))"
    return subprocess.check_output([sys.executable, "-c", code], cwd=Path(public_api.__file__).parent, text=True)


@pytest.mark.parametrize("need", ["import torch.fx", "import torch\ntorch.sparse", "from torch import fft"])
def test_a_package_that_needs_real_pytorch_is_named(tmp_path, need):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "fancy.py").write_text(need)
    printed = run(tmp_path, "import sys\nsys.path.append(sys.argv[1])\nimport fancy", tmp_path / "site-packages").stderr
    assert printed.splitlines()[-1].startswith("The package fancy needs real PyTorch")


@pytest.mark.parametrize("use", ["ours + theirs", "theirs * ours", "microtorch.exp(theirs)", "microtorch.sum(theirs)"])
def test_a_tensor_of_real_pytorch_is_called_that(torch, use):
    with pytest.raises(TypeError, match="tensor of real PyTorch"):
        eval(use, {"microtorch": microtorch, "ours": microtorch.ones(1), "theirs": torch.ones(1)})


def test_the_version_is_that_of_the_pytorch_that_is_followed(tmp_path, torch, exact_torch):
    code = """import torch
v = torch.__version__
print(v.split("+")[0], v > "2.9", v >= (1, 13), v < "2.13.1", v > "2.13.0a0", v == "nightly", torch.version.cuda)"""
    assert run(tmp_path, code).stdout == run(tmp_path, code, runner=()).stdout != ""


PACKAGES = {
    "safetensors": """from safetensors import safe_open, torch as st
data = {"a": torch.randn(2, 3), "b": torch.arange(3), "c": torch.tensor(True), "h": torch.ones(2).half()}
st.save_file(data, path)
print(sorted(st.load_file(path).items()), sorted(st.load(st.save(data)).items()))
st.save_model(model, path)
print(st.load_model(model, path), safe_open(path, "pt").get_slice("0.weight")[:1])""",
    "torchinfo": "import torchinfo\nprint(torchinfo.summary(model, (2, 1, 5, 5), verbose=0))",
    "einops": """import einops
from einops.layers.torch import Rearrange
x = torch.randn(2, 3, 4)
print(einops.reduce(x, "a b c -> a", "max"), einops.repeat(x, "a b c -> c (a b 2)"))
print(Rearrange("a b c -> a (b c)")(x))""",
}


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_works_under_the_runner(tmp_path, package, torch):
    pytest.importorskip(package)
    code = f"""import sys, torch
from torch import nn
torch.manual_seed(0)
model, path = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(18, 3)), sys.argv[1]
{PACKAGES[package]}"""
    ours, theirs = run(tmp_path, code, tmp_path / "a"), run(tmp_path, code, tmp_path / "b", runner=())
    assert (ours.stderr, ours.stdout) == ("", theirs.stdout) and ours.stdout
