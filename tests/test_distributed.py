"""Two MPI ranks on this machine."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cupy
import pytest

import microtorch

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
needs_mpi = pytest.mark.skipif(not MPIEXEC or not microtorch.distributed.is_available(), reason="MPI is not installed")
# The ranks must find the CuPy that this process has, which may be the fake CuPy.
PATH = [os.environ.get("PYTHONPATH"), str(Path(cupy.__file__).parents[1])]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, PATH))}
START = """
import sys, torch, torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
dist.init_process_group("gloo")
rank, size, device = dist.get_rank(), dist.get_world_size(), sys.argv[2]
"""


def launch(ranks, *command):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *command]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=ENVIRONMENT)


def run(tmp_path, code, ranks=2, device="cpu"):
    (tmp_path / "script.py").write_text(START + code)
    return launch(ranks, "-m", "microtorch", tmp_path / "script.py", tmp_path, device)


TRAINING = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.unused = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1)), nn.Linear(1, 1)

    def forward(self, x):
        return self.body(x)

torch.manual_seed(rank)  # the ranks must end up with the first one's start
model = DistributedDataParallel(Net().to(device))
torch.manual_seed(9)
data = torch.utils.data.TensorDataset(torch.randn(32, 3), torch.randn(32, 1))
sampler, optimizer = torch.utils.data.DistributedSampler(data), torch.optim.AdamW(model.parameters(), 0.01)
before = dist._world.finished
for epoch in range(3):
    sampler.set_epoch(epoch)
    for x, y in torch.utils.data.DataLoader(data, 8 // size, sampler=sampler):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x.to(device)), y.to(device)).backward()
        optimizer.step()
assert dist._world.finished - before == 2 * 12  # one check and one reduction a step
assert model.module.unused.weight.grad is None
torch.save(model.state_dict(), f"{sys.argv[1]}/{rank} of {size}.pt")
"""


@needs_mpi
def test_two_ranks_reach_the_weights_of_one_process_on_the_whole_batch(tmp_path, device):
    for ranks in (1, 2):
        result = run(tmp_path, TRAINING, ranks, device)
        assert (result.returncode, result.stderr) == (0, "")
    alone, first, second = (microtorch.load(tmp_path / f"{name}.pt") for name in ("0 of 1", "0 of 2", "1 of 2"))
    microtorch.testing.assert_close(first, second, rtol=0, atol=0)
    microtorch.testing.assert_close(first, alone)
    assert all(value.device.type == device for value in first.values())
    microtorch.manual_seed(0)
    assert not microtorch.allclose(alone["module.body.0.weight"].cpu(), microtorch.nn.Linear(3, 5).weight, atol=0.01)


@needs_mpi
def test_collectives(tmp_path, device):
    code = """
for dtype in (torch.float16, torch.float32, torch.int64):
    for op, want in {"SUM": 5, "PRODUCT": 6, "MIN": 2, "MAX": 3}.items():
        x = torch.full((2, 3), rank + 2, dtype=dtype, device=device).T
        dist.all_reduce(x, op=getattr(dist.ReduceOp, op))
        assert (x == want).all() and x.dtype is dtype
flag = torch.tensor(rank == 1, device=device)
dist.broadcast(flag, src=1)
dist.barrier()
norm = DistributedDataParallel(nn.BatchNorm1d(1).to(device))
for _ in range(2):
    norm(torch.tensor([[0.0], [2.0 + 2 * rank]], device=device)).sum().backward()
assert flag and abs(norm.module.running_mean.item() - (0.19 + 0.1 * rank)) < 1e-6
dist.destroy_process_group()
assert not dist.is_initialized()
"""
    result = run(tmp_path, code, device=device)
    assert (result.returncode, result.stderr) == (0, "")


@needs_mpi
@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("if rank: raise KeyError('only here')\ndist.barrier()", "KeyError: 'only here'"),
        ("try:\n    1 / rank\n    dist.barrier()\nfinally:\n    dist.destroy_process_group()", "ZeroDivisionError"),
        ("if rank: sys.exit(3)\ndist.all_reduce(torch.ones(1))", "rank 1 has exited"),
        ("from mpi4py import MPI\nMPI.Finalize() if rank else dist.barrier()", "rank 1 has exited"),
        ("DistributedDataParallel(nn.Linear(2, 1 + rank))", "models differ"),
    ],
)
def test_trouble_on_one_rank_ends_the_job(tmp_path, code, words):
    result = run(tmp_path, code)
    assert result.returncode != 0 and words in result.stderr


@needs_mpi
def test_mismatched_calls_raise_on_every_rank_and_change_nothing(tmp_path):
    code = """
odd, x = rank == 2, torch.full((4,), rank + 1.0)
twins = [DistributedDataParallel(nn.Linear(2, 1)) for _ in range(2)]
for call in [
    "dist.barrier() if odd else dist.all_reduce(x)",
    "dist.broadcast(x, 0) if odd else dist.all_reduce(x)",
    "dist.all_reduce(x, dist.ReduceOp.AVG if odd else dist.ReduceOp.SUM)",
    "dist.all_reduce(x.int() if odd else x)",
    "dist.all_reduce(x.int() if odd else x, dist.ReduceOp.AVG)",
    "dist.all_reduce(x[:3] if odd else x)",
    "dist.broadcast(x, int(odd))",
    "dist.broadcast(x, 7 * odd)",
    "dist.broadcast(x.int() if odd else x, 0)",
    "twins[odd](x[:2]).backward()",
    "dist.all_reduce(torch.ones(5), dist.ReduceOp.AVG) if odd else twins[0](x[:2]).backward()",
]:
    try:
        eval(call)
    except RuntimeError as error:
        assert "do not match" in str(error) and "rank 2 is at" in str(error), error
    else:
        raise AssertionError(call)
dist.all_reduce(x)
assert (x == 6).all() and twins[0].module.weight.grad is None
"""
    result = run(tmp_path, code, ranks=3)
    assert (result.returncode, result.stderr) == (0, "")


@needs_mpi
def test_a_script_may_finalize_mpi_itself(tmp_path):
    code = """
from mpi4py import MPI
dist.barrier()
MPI.Finalize()
try:
    dist.barrier()
except RuntimeError as error:
    print(dist.get_rank(), error)
dist.destroy_process_group()
"""
    result = run(tmp_path, code)
    assert (result.returncode, result.stderr, result.stdout.count("MPI is not running")) == (0, "", 2)


@needs_mpi
def test_launchers_that_mpi_does_not_know_are_refused(tmp_path):
    code = """
import os
dist.destroy_process_group()
for name in ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"):
    os.environ[name] = "2"
    try:
        dist.init_process_group("gloo")
    except RuntimeError as error:
        assert name in str(error) and "mpiexec" in str(error)
    assert not dist.is_initialized()
    dist.init_process_group("gloo", world_size=1, rank=0)  # alone on purpose
    dist.destroy_process_group()
    os.environ[name] = "1"
dist.init_process_group("gloo")
"""
    result = run(tmp_path, code, ranks=1)
    assert (result.returncode, result.stderr) == (0, "")


@needs_mpi
def test_the_example_gives_the_same_losses_on_one_process_and_two():
    example = Path(__file__).parent.parent / "examples" / "data_parallel.py"
    one, two = (launch(ranks, example, "--epochs", "2").stdout.splitlines() for ranks in (1, 2))
    losses = [[float(line.split()[-1]) for line in lines[:2]] for lines in (one, two)]
    assert losses[0] == pytest.approx(losses[1], abs=2e-4) and losses[0][1] < losses[0][0]


def test_without_a_group_or_without_mpi_it_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ValueError, match="init_process_group"):
        microtorch.distributed.get_rank()
    with pytest.raises(RuntimeError, match="pip install mpi4py"):
        microtorch.distributed.init_process_group()


def test_the_sampler_shares_indices_out_as_pytorchs_does(torch):
    for size, ranks, shuffle, drop_last in itertools.product((1, 7, 8), (1, 3, 4), (True, False), (True, False)):
        ours, theirs = (
            lib.utils.data.DistributedSampler(range(size), ranks, ranks - 1, shuffle, 5, drop_last)
            for lib in (microtorch, torch)
        )
        for sampler in (ours, theirs):
            sampler.set_epoch(2)
        assert (list(ours), len(ours)) == (list(theirs), len(theirs))
