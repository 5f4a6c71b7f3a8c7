"""Names around the ops and layers: lazy layers, backward hooks, `out=`, layouts, and what programs only mention."""

import pytest
from both import assert_same, outcome

import microtorch

SETUP = """
import copy, importlib, io, pickle, warnings
nn, F = torch.nn, torch.nn.functional
x, images = torch.randn(4, 3), torch.randn(2, 3, 4, 5)
lazy = lambda: nn.Sequential(nn.LazyConv2d(4, 2), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(2))
imported = lambda name: importlib.import_module(torch.__name__ + "." + name)
"""
CASES = """
m = lazy(); before = repr(m); m(images); result = before, repr(m), m.state_dict(), type(m[0]) is nn.Conv2d

m = lazy(); o = torch.optim.SGD(m.parameters(), 0.1); m(images).sum().backward(); o.step(); result = m.state_dict()

m, n = lazy(), lazy(); m(images); n.load_state_dict(m.state_dict()); result = n.eval()(images), n.state_dict()

m = lazy().double(); result = m(images.double())

result = sum(p.numel() for p in lazy().parameters())

m = nn.Sequential(nn.Linear(3, 2), nn.ReLU(), nn.Linear(2, 1)); result = []
for layer in m: layer.register_full_backward_hook(lambda _, into, out: result.append((into, out)))
m(x).sum().backward()

m = nn.Linear(3, 2); m.register_full_backward_pre_hook(lambda _, out: (out[0] * 2,)); x.requires_grad_()
handle = m.register_full_backward_hook(lambda _, into, out: (into[0].clamp(min=0),))
m(x).sum().backward(); first = x.grad.clone(); handle.remove(); m(x).sum().backward(); result = first, x.grad

m = nn.ReLU(); result = []; m.register_backward_hook(lambda _, into, out: result.append((into, out)))
m(x.requires_grad_() * 2).square().sum().backward()

m = nn.LSTMCell(3, 2); result = []; m.register_full_backward_hook(lambda _, into, out: result.append((into, out)))
m(x.requires_grad_())[0].sum().backward()

m = nn.Sequential(nn.Sequential(nn.BatchNorm1d(3))); first = m.get_submodule("0.0")
result = m.get_submodule("") is m, m.get_parameter("0.0.bias") is first.bias, m.get_buffer("0.0.running_var")

nn.Sequential(nn.Linear(1, 1)).get_submodule("0.weight")

result = [str(one.dtype) for one in nn.BatchNorm1d(2).type(torch.DoubleTensor).state_dict().values()]

m, state = nn.BatchNorm1d(3), nn.BatchNorm1d(3).double().state_dict(); m.bias.requires_grad_(False)
m.load_state_dict(state, assign=True); state["weight"].mul_(2)
result = m.weight, m.bias, type(m.weight) is nn.Parameter

out = torch.empty(0); result = torch.add(x, 1, out=out) is out, out, torch.matmul(x, x.T, out=torch.empty(4, 4))

values, places = torch.empty(0), torch.empty(0, dtype=torch.long); torch.max(x, 1, out=(values, places))
result = values, places, torch.cat([x, x], out=torch.empty(0)), torch.arange(3, out=torch.empty(0))

torch.mul(x, x, out=x[:]); torch.randn(4, 3, out=(noise := torch.empty(0, dtype=torch.float64))); result = x, noise

torch.exp(x.requires_grad_(), out=torch.empty(4, 3))

torch.sin(x, out=torch.empty(4, 3, dtype=torch.long))

last = images.to(memory_format=torch.channels_last); kept = torch.preserve_format
made = last.clone(memory_format=kept), last.contiguous(), torch.zeros_like(last, memory_format=torch.contiguous_format)
result = [(one.stride(), one.is_contiguous(memory_format=torch.channels_last)) for one in (last, *made)], last

m = nn.Conv2d(3, 2, 2).to(memory_format=torch.channels_last); result = m.weight.stride(), m(images)

result = x[1:, 2].storage_offset(), x.T[1].data.storage_offset(), x[2].untyped_storage().nbytes()
result += (x.layout == torch.strided,)

y = x.requires_grad_() * 1; w = y.unfold(0, 2, 1); y[1] *= 3; (w * w).sum().backward(); result = w, x.grad

y = (x.requires_grad_() * 2 + torch.ones(3)).mean(); nodes = y.grad_fn, y.grad_fn.next_functions[0][0]
result = [[one and one.name() for one, _ in node.next_functions] for node in nodes]

m = nn.Linear(3, 1); o = torch.optim.SGD(m.parameters(), 0.1); scaler = torch.amp.GradScaler("cpu", enabled=False)
with torch.autocast("cpu", torch.bfloat16, enabled=False), imported("cuda.amp").autocast(False): loss = m(x).sum()
scaler.scale(loss).backward(); scaler.unscale_(o); scaler.step(o); scaler.update()
result = m.weight, scaler.get_scale()

with torch.autograd.profiler.profile(enabled=False), torch.autograd.profiler.record_function("f"): result = x + 1

result = repr(torch.bfloat16), x.dtype == torch.bfloat16, torch.jit.is_scripting(), imported("onnx").is_in_onnx_export()

loss, norm, helpers = (imported("nn.modules." + name) for name in ("loss", "batchnorm", "utils"))
result = isinstance(nn.MSELoss(), loss._Loss), isinstance(nn.BatchNorm2d(1), norm._BatchNorm), helpers._pair(3)
result += nn.modules.conv.Conv2d is nn.Conv2d, nn.modules.Module is nn.Module, imported("functional").F is F

result = pickle.loads(pickle.dumps([torch.tanh, torch.bfloat16])) == [torch.tanh, torch.bfloat16]

result = nn.Transformer.generate_square_subsequent_mask(3), torch.get_default_device().type
""".strip().split("\n\n")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[:60])
def test_it_does_what_pytorch_does(case, torch):
    def run(library):
        exec(SETUP + case, scope := {"torch": library})
        return scope.get("result")

    assert_same(*(outcome(one, lambda one=one: run(one)) for one in (microtorch, torch)), rtol=1e-4, atol=1e-5)


REFUSED = """x.to(torch.bfloat16); torch.ones(2, dtype=torch.bfloat16); x.bfloat16(); torch.autocast("cpu")
torch.amp.GradScaler("cpu"); torch.jit.script(abs); torch.jit.trace(abs, x); torch.onnx.export(abs, x, "f")
torch.autograd.profiler.profile(); torch.set_default_dtype(torch.bfloat16); torch.zeros(1, layout="sparse")"""


@pytest.mark.parametrize("call", REFUSED.replace("\n", "; ").split("; "))
def test_what_can_only_be_named_raises_when_it_is_used(call):
    with pytest.raises(NotImplementedError, match="not offer"):
        eval(call, {"torch": microtorch, "x": microtorch.ones(2)})


def test_the_default_device_takes_new_tensors_and_layers_and_nothing_else():
    torch, on_cpu = microtorch, microtorch.ones(4, 2)
    with torch.device("cuda"):
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.Dropout())
        made = [
            torch.tensor([1]),
            torch.arange(2),
            torch.randn(2),
            torch.eye(2),
            torch.linspace(0, 1, 2),
            model[0].bias,
        ]
        kept = [torch.zeros(1, device="cpu"), torch.ones_like(on_cpu), on_cpu.new_ones(1), torch.rand_like(on_cpu)]
        optimizer = torch.optim.Adam(model.parameters())
        for (batch,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.rand(8, 2)), 4, shuffle=True):
            model(batch).sum().backward()
            optimizer.step()
        assert torch.get_default_device().type == "cuda"
    assert all(one.is_cuda for one in made) and not any(one.is_cuda for one in [*kept, torch.ones(1)])


def test_data_parallel_runs_its_module_on_the_one_device():
    wrapped = microtorch.nn.DataParallel(layer := microtorch.nn.Linear(2, 3))
    assert wrapped(x := microtorch.ones(4, 2)).equal(layer(x.cuda())) and "module.weight" in wrapped.state_dict()
    with pytest.raises(RuntimeError, match="one GPU"):
        microtorch.nn.DataParallel(layer, [0, 1])


def test_deterministic_sums_by_index_are_made_by_the_cpu(monkeypatch):
    monkeypatch.setattr("microtorch.arrays.kernels.must_be_deterministic", False)
    microtorch.use_deterministic_algorithms(True)
    index, values = microtorch.randint(3, (500,)), microtorch.randn(500)
    got = microtorch.zeros(3).cuda().index_add(0, index.cuda(), values.cuda())
    assert microtorch.are_deterministic_algorithms_enabled()
    assert got.cpu().equal(microtorch.zeros(3).index_add(0, index, values))


def test_a_lazy_layer_stays_lazy_when_its_state_is_refused():
    model = microtorch.nn.LazyLinear(2)
    with pytest.raises(RuntimeError, match="Missing"):
        model.load_state_dict({"weight": microtorch.ones(2, 5)})
    assert model(microtorch.ones(1, 3)).shape == (1, 2) and model.in_features == 3


def test_the_options_of_gradcheck():
    calls, check = [], microtorch.autograd.gradcheck

    class Noisy(microtorch.autograd.Function):
        forward = staticmethod(lambda ctx, x: calls.append(1) or x * 2)
        backward = staticmethod(lambda ctx, grad: grad * (2 + 1e-9 * microtorch.rand((), dtype=grad.dtype)))

    x = microtorch.randn(50, dtype=microtorch.float64, requires_grad=True)
    with pytest.raises(microtorch.autograd.GradcheckError, match="nondet_tol"):
        check(Noisy.apply, x)
    assert check(Noisy.apply, x, nondet_tol=1e-6, fast_mode=True) and len(calls) < 10
    assert not check(lambda x: x * x.detach(), x, fast_mode=True, raise_exception=False)
