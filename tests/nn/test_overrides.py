"""What subclasses may rely on beyond PyTorch's own behaviour, which parity/overrides.py compares."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from fixtures import write_checkpoints, write_pickles
from paths import FIXTURES

import microtorch as mt
from microtorch import nn, optim
from microtorch.optim import lr_scheduler

BASES = (nn.Module, optim.Optimizer, lr_scheduler.LRScheduler)
CLASSES = [
    (namespace, name)
    for namespace in (nn, optim, lr_scheduler)
    for name, value in vars(namespace).items()
    if isinstance(value, type) and issubclass(value, BASES)
]


def counterpart(torch, namespace, name):
    return getattr({nn: torch.nn, optim: torch.optim, lr_scheduler: torch.optim.lr_scheduler}[namespace], name)


def private(names):
    return {name for name in names if name.startswith("_") and not name.startswith(("__", "_mt_"))}


@pytest.mark.parametrize(("namespace", "name"), CLASSES, ids=[name for _, name in CLASSES])
def test_private_names_are_pytorchs_or_marked_as_ours(torch, namespace, name):
    on_instances = {"_parameters", "_buffers", "_modules", "_opt_called"} | set(vars(torch.nn.Module()))
    assert private(dir(getattr(namespace, name))) - on_instances <= set(dir(counterpart(torch, namespace, name)))


def test_private_attributes_are_pytorchs(torch):
    for layer, _ in write_checkpoints.layers():
        assert private(vars(layer)) <= set(vars(torch.nn.Module()))


@pytest.mark.parametrize(
    ("base", "hook", "caller"),
    [
        (nn.LSTM, "permute_hidden", "forward"),
        (nn.ConvTranspose2d, "_output_padding", "forward"),
        (nn.ModuleList, "_get_abs_string_index", "__getitem__"),
        (optim.AdamW, "_init_group", "step"),
        (optim.LBFGS, "_gather_flat_grad", "step"),
    ],
)
def test_a_hook_that_would_be_ignored_is_refused(base, hook, caller):
    with pytest.raises(NotImplementedError, match=f"{hook}.*override {caller}"):
        type("Mine", (base,), {hook: lambda self: None})
    # With its own caller too, the hook is just the subclass's helper.
    assert issubclass(type("Mine", (base,), {hook: lambda self: None, caller: lambda self: None}), base)


def test_a_hook_is_refused_if_the_override_goes_on_to_ours():
    with pytest.raises(NotImplementedError, match="_init_group"):

        class Mine(optim.SGD):
            def _init_group(self): ...

            def step(self):
                super().step()


def test_plain_modules_pay_for_no_getattr():
    script = "from microtorch import nn; assert not hasattr(nn.Linear, '__getattr__')"
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(mt.__file__).parent.parent).returncode == 0


class Growing(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("table", mt.zeros(1))
        self.words = {"a": 1}

    def _load_from_state_dict(self, saved, prefix, *rest):
        self.table, self.loaded = mt.zeros(3), True
        super()._load_from_state_dict(saved, prefix, *rest)
        self.weight.data *= 2

    def get_extra_state(self):
        return self.words

    def set_extra_state(self, state):
        self.words.update(state)


def test_a_refused_load_undoes_what_overrides_did(device):
    model = nn.Sequential(Growing(), nn.Linear(2, 2)).to(device)
    loss = model(mt.ones(2, device=device, requires_grad=True)).sum()
    before = copy.deepcopy(model.state_dict())
    given = {key: value + 1 for key, value in before.items() if key != "0._extra_state"}
    with pytest.raises(RuntimeError, match="nothing was changed"):
        model.load_state_dict(given | {"0.table": mt.ones(3), "0._extra_state": {"b": 2}, "1.bias": mt.ones(5)})
    after = model.state_dict()
    assert after.pop("0._extra_state") == {"a": 1} and not hasattr(model[0], "loaded")
    assert all(mt.equal(value, before[key]) for key, value in after.items()) and model[0].table.shape == (1,)
    loss.backward()  # the values that its graph saved still count as unchanged
    assert model[0].weight.grad is not None


def test_a_failed_move_changes_nothing():
    class Full(nn.Module):
        def _apply(self, fn):
            raise MemoryError

    model = nn.Sequential(nn.BatchNorm1d(2), Full())
    with pytest.raises(MemoryError):
        model.double()
    assert model[0].weight.dtype is model[0].running_mean.dtype is model.state_dict()["0.running_var"].dtype
    assert model[0].weight.dtype is mt.float32


def test_entries_for_an_absent_child_are_unexpected():
    model = nn.Module()
    model.add_module("head", None)
    assert model.load_state_dict({"head.weight": mt.ones(1)}, strict=False).unexpected_keys == ["head.weight"]


def test_another_optimizers_state_is_refused():
    params = [mt.ones(1)]
    adam = optim.Adam(params, lr=0.5)
    with pytest.raises(KeyError, match="betas"):
        adam.load_state_dict(optim.SGD(params).state_dict())
    assert adam.param_groups[0]["lr"] == 0.5


def test_a_shallow_copy_has_its_own_members():
    layer = nn.Linear(2, 2)
    twin = copy.copy(layer)
    twin.bias = None
    assert list(layer.state_dict()) == ["weight", "bias"] and twin.weight is layer.weight


@pytest.fixture
def old():
    return pickle.loads((FIXTURES / "pickles-0.1.1.pkl").read_bytes())


def test_modules_pickled_by_0_1_1_load(old):
    for layer, x, expected in old["layers"]:
        output = layer(x)
        assert mt.allclose(output[0] if isinstance(output, tuple) else output, expected, atol=1e-5), layer
        assert not any(layer.double().load_state_dict(layer.state_dict()))
    model = old["layers"][0][0]
    assert "scratch" not in model.state_dict() and model[0].weight is model[2].weight


def test_optimizers_pickled_by_0_1_1_resume(old):
    for paused, expected in old["runs"]:
        run = pickle.loads(paused)
        write_pickles.train(*run)
        assert mt.allclose(run[0].weight, mt.tensor(expected), atol=1e-6), run[1]


def test_compiling_leaves_a_reassigned_buffer_right():
    pytest.importorskip("numba")

    class Summing(nn.Module):
        def forward(self, x):
            self.total = self.total + x
            return self.total

    model = Summing()
    model.register_buffer("total", mt.zeros(1))
    step = mt.compile(lambda x: model(x))
    for count in range(1, 7):
        step(mt.ones(1))
        assert model.state_dict()["total"].tolist() == [count]


@pytest.mark.filterwarnings("error")
def test_compiled_code_follows_members_behind_getattr():
    pytest.importorskip("numba")

    class Wrapper(nn.Module):
        def __getattr__(self, name):
            return super().__getattr__(name)

        def forward(self, x):
            return self.inner(x)

    model, x = Wrapper(), mt.ones(2)
    run = mt.compile(lambda x: model(x).detach())
    for layer in (nn.Tanh(), nn.Sigmoid()):
        model.inner = layer
        assert all(mt.allclose(run(x), layer(x)) for _ in range(4))
