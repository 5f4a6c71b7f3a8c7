"""Moving between the CPU and the GPU, and what happens when there is none."""

import subprocess
import sys

import numpy as np
import pytest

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


class LastOutput(nn.Module):
    def forward(self, result):
        return result[0][-1]


STEPS = {  # a model, its input's shape, and how many masks it must upload
    "dense": (lambda: [nn.Linear(3, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(), nn.Linear(8, 4)], (5, 3), 1),
    "convolution": (
        lambda: [nn.Conv2d(1, 2, 3), nn.ReLU(True), nn.MaxPool2d(2), nn.AvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)],
        (5, 1, 6, 6),
        0,
    ),
    "recurrent": (lambda: [nn.LSTM(3, 4), LastOutput()], (6, 5, 3), 0),
    "attention": (lambda: [nn.TransformerEncoderLayer(4, 2, 8, 0.0), nn.Flatten()], (5, 1, 4), 0),
}


@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
@pytest.mark.parametrize("name", STEPS)
def test_a_step_waits_for_the_gpu_only_to_check_its_targets_and_return_its_loss(name, optimizer):
    import cupy

    if not getattr(cupy, "IS_STANDIN", False):
        pytest.skip("only the stand-in counts transfers")
    layers, shape, masks = STEPS[name]
    model, x, y = nn.Sequential(*layers()).cuda(), torch.randn(shape).cuda(), torch.randint(4, (5,)).cuda()
    optimizer = getattr(torch.optim, optimizer)(model.parameters())
    for _ in range(2):
        cupy.transfers.reset()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        loss.item()
    assert (cupy.transfers.to_host, cupy.transfers.to_device) == (2, masks)
