"""Module bookkeeping and SGD."""

import copy
import itertools
from collections import OrderedDict

import pytest
from both import assert_same, outcome

import microtorch
from microtorch import nn


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.pop("1.bias"),
        lambda state: state.update(extra=microtorch.ones(1)),
        lambda state: state.update({"1.bias": microtorch.ones(5)}),
        lambda state: state.update({"1.bias": [1.0]}),
    ],
)
def test_a_refused_state_dict_changes_nothing(damage, device):
    model, other = (nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1)).to(device) for _ in range(2))
    before, state = copy.deepcopy(model.state_dict()), other.state_dict()
    damage(state)
    with pytest.raises(RuntimeError, match=r"1\.bias|extra"):
        model.load_state_dict(state)
    microtorch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_state_dict_may_swap_a_modules_own_tensors():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    first, second = (layer.weight.item() for layer in model)
    model.load_state_dict({"0.weight": model[1].weight, "1.weight": model[0].weight})
    assert [layer.weight.item() for layer in model] == [second, first]


SGD_SETTINGS = [
    dict(zip(("momentum", "dampening", "nesterov", "weight_decay", "maximize"), values))
    for values in itertools.product((0, 0.9), (0, 0.3), (False, True), (0, 0.1), (False, True))
]


@pytest.mark.parametrize("settings", SGD_SETTINGS, ids=str)
def test_sgd_follows_pytorch(settings, torch, device):
    def train(library, device):
        model, x = library.nn.Linear(3, 2).to(device), library.randn(5, 3).to(device)
        scalar = library.tensor(1.0, requires_grad=True, device=device)
        groups = [{"params": [model.weight, scalar]}, {"params": model.bias, "lr": 0.3}]
        optimizer = library.optim.SGD(groups, lr=0.05, **settings)

        def closure():
            optimizer.zero_grad(set_to_none=False)
            loss = (model(x).tanh() * scalar).mean()
            loss.backward()
            return loss

        return [optimizer.step(closure) for _ in range(4)], model.state_dict(), optimizer.state_dict(), repr(optimizer)

    assert_same(outcome(microtorch, lambda: train(microtorch, device)), outcome(torch, lambda: train(torch, "cpu")))


def sequence_edits(nn):
    model = nn.Sequential(OrderedDict(first=nn.Linear(1, 2), act=nn.ReLU(True), last=nn.Linear(2, 1)))
    seen = [repr(model[1:]), repr(model.act), len(model)]
    model[-1] = nn.Tanh()
    model.append(nn.Identity())
    seen.append(repr(model))
    del model[0]
    return [*seen, repr(model), repr(model.insert(1, nn.Flatten())), repr(model.pop(0)), repr(model + model)]


def list_and_dict(nn):
    layers = nn.ModuleList([nn.Linear(2, 2) for _ in range(3)])
    layers += [nn.Sigmoid()]
    layers.insert(0, nn.Tanh())
    table = nn.ModuleDict({"b": layers, "a": nn.ModuleList()})
    table.update([("c", nn.Softmax(1))])
    table.pop("a")
    return repr(table), repr(layers[-2:]), list(table.keys()), "c" in table, list(table.state_dict())


def parameter_list(nn):
    layer = nn.Linear(2, 3)
    held = nn.ParameterList([layer.weight]).append(layer.bias)
    return repr(held), held.state_dict(), len(held), held[-1]


def surgery(nn):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model._modules["1"] = nn.ReLU()
    model[0].bias = None
    model.register_buffer("kept", model[0].weight.detach() * 2)
    model.register_buffer("dropped", model.kept, persistent=False)
    model.kept = model.kept + 1
    model.extra = nn.Linear(2, 1)
    del model.extra
    names = [[name for name, _ in found] for found in (model.named_buffers(), model.named_modules(prefix="m"))]
    return model(model.kept), model.state_dict(), names, [module.training for module in model.eval().modules()]


def hooks(nn):
    layer, seen = nn.Linear(1, 1), []
    x = layer.bias.detach()
    handle = layer.register_forward_hook(lambda module, args, output: seen.append(args) or output * 2)
    with layer.register_forward_pre_hook(lambda module, args: args[0] + 1):
        results = [layer(x)]
    handle.remove()
    return [*results, layer(x)], seen


def assigning_before_init(nn):
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(1, 1)

    Forgetful()


SCENARIOS = {
    **{function.__name__: function for function in (sequence_edits, list_and_dict, parameter_list, surgery, hooks)},
    "assigning_before_init": assigning_before_init,
    "no_forward": lambda nn: nn.Module()(1),
    "not_a_module": lambda nn: nn.Sequential([nn.ReLU()]),
    "dotted_name": lambda nn: nn.Module().add_module("a.b", nn.ReLU()),
    "taken_name": lambda nn: nn.Linear(1, 1).register_buffer("weight", None),
    "index_past_the_end": lambda nn: nn.ModuleList([nn.ReLU()])[1],
    "unknown_attribute": lambda nn: nn.Linear(1, 1).wieght,
    "cast_to_integers": lambda nn: nn.Linear(1, 1).to(nn.Linear(1, 1).weight.long().dtype),
    "load_report": lambda nn: repr(nn.Linear(1, 1).load_state_dict({}, strict=False)),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_modules_behave_as_in_pytorch(name, torch):
    got, want = (outcome(library, lambda lib=library: SCENARIOS[name](lib.nn)) for library in (microtorch, torch))
    assert_same(got, want)
