"""Moving between the CPU and the GPU, and what happens when there is none."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from paths import FAKE_CUPY, ROOT

import microtorch as torch
from microtorch import nn


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_and_training_load_nothing_optional():
    code = """
import sys, microtorch as torch
torch.nn.Linear(2, 1)(torch.ones(2)).backward(); torch.optim.SGD; torch.testing.assert_close(1, 1)
print([name for name in ("cupy", "torch", "hypothesis", "numba", "scipy") if name in sys.modules])
"""
    assert run(code).stdout == "[]\n"


def test_cuda_without_cupy_says_what_to_install():
    code = (
        "import sys; sys.modules['cupy'] = None; import microtorch as t; print(t.cuda.is_available()); t.ones(1).cuda()"
    )
    result = run(code)
    assert result.stdout == "False\n"
    assert "AssertionError: CUDA needs CuPy" in result.stderr and "cuda12" in result.stderr


def test_cuda_without_a_driver_says_so(monkeypatch):
    import cupy

    monkeypatch.setattr(cupy.cuda, "is_available", lambda: False)
    assert not torch.cuda.is_available()
    with pytest.raises(RuntimeError, match="driver"):
        torch.zeros(1, device="cuda")


def test_where_there_is_a_gpu_the_suite_does_not_use_the_fake(tmp_path):
    tests = Path(__file__).parent
    disguised = shutil.copytree(FAKE_CUPY / "cupy", tmp_path / "cupy") / "__init__.py"
    disguised.write_text(disguised.read_text().replace("IS_FAKE = True", ""))
    # The chosen test skips unless it is given the fake CuPy.
    command = [sys.executable, "-m", "pytest", tests / "test_fake_cupy.py", "-k", "counts_transfers"]
    settings = {"MICROTORCH_REQUIRE_GPU": "1", "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    printed = subprocess.check_output(command, text=True, env=os.environ | settings)
    assert "a real GPU" in printed and "skipped" in printed and "passed" not in printed


def test_every_way_to_the_gpu_and_back():
    x = torch.arange(3.0)
    moved = [x.cuda(), x.to("cuda"), x.to(torch.device("cuda:0")), x.to(0), torch.tensor([0.0, 1, 2], device="cuda")]
    for one in (*moved, x.to(moved[0]), torch.arange(3.0, device="cuda"), torch.tensor(moved[0])):
        assert one.is_cuda and one.device == torch.device("cuda", 0) and one.cuda() is one
        assert torch.equal(one.cpu(), x) and one.tolist() == [0, 1, 2]
    assert repr(moved[0]) == "tensor([0., 1., 2.], device='cuda:0')"
    with pytest.raises(TypeError, match=r"\.cpu\(\)"):
        np.asarray(moved[0])
    with pytest.raises(RuntimeError, match="CUDA_VISIBLE_DEVICES"):
        x.to("cuda:1")


def test_a_program_may_ask_about_its_gpu():
    import cupy

    torch.cuda.set_device(torch.cuda.current_device())
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    assert torch.cuda.get_device_name() == torch.cuda.get_device_name(torch.device("cuda:0")) == name
    with pytest.raises(RuntimeError, match="CUDA_VISIBLE_DEVICES"):
        torch.cuda.set_device(1)
    with pytest.raises(ValueError, match="cuda device"):
        torch.cuda.get_device_name("cpu")


def test_the_peak_of_gpu_memory_outlasts_the_cache():
    size = 2**26
    torch.empty(size, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_reserved() >= size
    torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() <= torch.cuda.memory_reserved() < size <= torch.cuda.max_memory_allocated()


@pytest.mark.parametrize(
    "mix",
    [
        lambda cpu, gpu: cpu + gpu,
        lambda cpu, gpu: gpu @ cpu,
        lambda cpu, gpu: gpu.add_(cpu),
        lambda cpu, gpu: cpu.sum().add_(gpu.sum()),
        lambda cpu, gpu: torch.cat([cpu, gpu]),
        lambda cpu, gpu: cpu[gpu.long()],
        lambda cpu, gpu: gpu.gather(0, cpu.long()),
        lambda cpu, gpu: nn.Linear(2, 1)(gpu),
        lambda cpu, gpu: nn.MSELoss()(gpu, cpu),
        lambda cpu, gpu: gpu.requires_grad_().backward(cpu),
    ],
)
def test_mixing_devices_names_both(mix):
    with pytest.raises(RuntimeError, match=r"cuda:0 and cpu.*\.to\(device\)"):
        mix(torch.ones(2), torch.ones(2, device="cuda"))


def test_scalars_indices_and_copies_may_cross_devices():
    scale, x = torch.tensor(2.0, requires_grad=True), torch.ones(3, device="cuda", requires_grad=True)
    (x * scale)[torch.tensor([0, 0, 2])].sum().backward()
    assert (scale.grad.device.type, scale.grad.item(), x.grad.tolist()) == ("cpu", 3, [4, 0, 2])
    assert torch.zeros(3).copy_(x).tolist() == [1, 1, 1]


def test_out_of_range_indices_raise(device):
    x, index = torch.ones(2, 3, device=device), torch.tensor([0, 3], device=device)
    attempts = (lambda: x[index], lambda: x[..., index], lambda: x[0, -1 - index], lambda: x.__setitem__((0, index), 5))
    for attempt in (
        *attempts,
        lambda: nn.functional.embedding(index, x),
        lambda: nn.functional.cross_entropy(x, index),
    ):
        with pytest.raises(IndexError):
            attempt()
    assert x.sum().item() == 6


def test_a_module_moves_in_place_with_its_gradients_and_keeps_training(device):
    model = nn.Linear(2, 1)
    model.register_buffer("count", torch.tensor(3))
    weight, optimizer = model.weight, torch.optim.SGD(model.parameters(), lr=0.5)
    start = weight.tolist()[0]
    model(torch.ones(2)).backward()
    model.to(device).double()
    model(torch.ones(2, device=device).double()).backward()
    optimizer.step()
    assert model.weight is weight and weight.grad.device.type == model.count.device.type == device
    assert (weight.dtype, model.count.dtype) == (torch.float64, torch.int64)
    assert weight.tolist()[0] == pytest.approx([value - 1 for value in start])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floor_division_and_remainder_of_floats_are_exact(dtype, device):
    values = np.array([1, -1, 0.1, -0.1, 0, 6, -7.5, 1000, math.inf, -math.inf, math.nan], dtype)
    x = torch.tensor(values, device=device)
    for function in (lambda a, b: a // b, lambda a, b: a % b):
        for pick in (lambda v: (v[:, None], v), lambda v: (v, 0.1), lambda v: (-1, v)):
            with np.errstate(all="ignore"):
                expected = function(*pick(values))
            np.testing.assert_array_equal(function(*pick(x)).cpu().numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int16])
def test_narrow_dtypes_can_be_added_at_indices(dtype, device):
    ones, index = torch.ones(3, dtype=dtype, device=device), torch.tensor([0, 0, 2], device=device)
    expected = torch.tensor([2, 0, 1]).to(dtype)
    for added in (torch.zeros_like(ones).scatter_add(0, index, ones), torch.zeros_like(ones).index_add(0, index, ones)):
        assert added.dtype is dtype and torch.equal(added.cpu(), expected)
    assert torch.equal(ones.diag().cpu(), torch.eye(3, dtype=dtype))


def test_a_write_may_overlap_its_source(device):
    x = torch.arange(4.0, device=device)
    x[1:] = x.data[:-1]
    assert x.tolist() == [0, 0, 1, 2]
    x[[3, 2, 1, 0]] = x
    assert x.tolist() == [2, 1, 0, 0]
    assert x.scatter_(0, torch.tensor([1, 2, 3, 0], device=device), x).tolist() == [0, 2, 1, 0]


def test_topk_and_median_rank_nan_highest(device):
    x = torch.arange(200.0, device=device).view(2, 100)
    x[0, 1] = math.nan
    assert x.topk(2).indices.tolist() == [[1, 99], [99, 98]]
    assert x.topk(2, largest=False).indices.tolist() == [[0, 2], [0, 1]]
    assert x.median(1).indices.tolist() == [1, 49]


def test_random_tensors_like_a_permuted_one_are_the_same_on_both_devices(one_stream):
    drawn = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        drawn.append(torch.rand_like(torch.zeros(2, 3, 4, device=device).permute(1, 2, 0)))
    assert drawn[0].stride() == drawn[1].stride() and drawn[0].tolist() == drawn[1].tolist()


def test_a_tensor_can_be_copied_from_any_gpu_array_of_a_known_dtype():
    import cupy

    array = cupy.arange(3)
    foreign = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
    copies = [torch.tensor(array), torch.tensor(foreign)]
    array.fill(7)
    assert all(copy.is_cuda and copy.tolist() == [0, 1, 2] for copy in copies)
    with pytest.raises(TypeError, match="complex64"):
        torch.tensor(array.astype("complex64"))


@pytest.fixture
def transfers():
    import cupy

    if not getattr(cupy, "IS_FAKE", False):
        pytest.skip("only the fake CuPy counts transfers")
    return cupy.transfers


def test_host_indices_and_erf_do_not_wait_for_the_gpu(transfers):
    x = torch.ones(3, 2, dtype=torch.float64, device="cuda")
    transfers.reset()
    picked = x[torch.tensor([2, 0]), [1, -1]].erf()
    assert (transfers.to_host, transfers.to_device) == (0, 2)
    assert picked.tolist() == [math.erf(1)] * 2
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        x[[0, 3]]


def test_a_mask_is_counted_once_to_read_and_never_to_fill(transfers):
    x = torch.arange(6.0, device="cuda").view(2, 3).requires_grad_()
    y = x * 1
    transfers.reset()
    y[y > 4] = -1
    y[y[:, 0] < 1] = 2
    assert transfers.to_host == 0
    y[y > 0].sum().backward()
    assert transfers.to_host == 1
    assert (y.tolist(), x.grad.tolist()) == ([[2, 2, 2], [3, 4, -1]], [[0, 0, 0], [1, 1, 0]])


class LastOutput(nn.Module):
    def forward(self, result):
        return result[0][-1]


STEPS = {  # a model, and its input's shape
    "dense": (lambda: [nn.Linear(3, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(), nn.Linear(8, 4)], (5, 3)),
    "convolution": (
        lambda: [nn.Conv2d(1, 2, 3), nn.ReLU(True), nn.MaxPool2d(2), nn.AvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)],
        (5, 1, 6, 6),
    ),
    "recurrent": (lambda: [nn.LSTM(3, 4), LastOutput()], (6, 5, 3)),
    "attention": (lambda: [nn.TransformerEncoderLayer(4, 2, 8, 0.0), nn.Flatten()], (5, 1, 4)),
}


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW", "RMSprop", "Adadelta"])
@pytest.mark.parametrize("name", STEPS)
def test_a_step_waits_for_the_gpu_only_to_check_its_targets_and_return_its_loss(name, optimizer, transfers):
    layers, shape = STEPS[name]
    model, x, y = nn.Sequential(*layers()).cuda(), torch.randn(shape).cuda(), torch.randint(4, (5,)).cuda()
    # To join over 8 arrays, CuPy uploads a table of pointers. Clipping joins norms, and packs gradients or values.
    tables = {"SGD": 1, "AdamW": 3}.get(optimizer, 2) if len(list(model.parameters())) > 8 else 0
    optimizer = getattr(torch.optim, optimizer)(model.parameters())
    for _ in range(2):
        transfers.reset()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        loss.item()
    assert (transfers.to_host, transfers.to_device) == (2, tables)
