"""The adaptive optimizers follow PyTorch's, however their parameters and state are handled between steps."""

import copy

import pytest
from both import assert_same, outcome

import microtorch

SETTINGS = [
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.9), "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {"weight_decay": 0.3, "eps": 1e-3}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adadelta", {"rho": 0.8, "weight_decay": 0.1}),
    ("Adam", {"betas": (1.0, 0.9)}),
    ("RMSprop", {"eps": -1}),
]


def reset_state(optimizer, params):
    optimizer.state.clear()


def replace_average(optimizer, params):
    state = optimizer.state[params[0]]
    name = list(state)[1]
    state[name] = state[name] * 2


def edit_in_place(optimizer, params):
    for value in optimizer.state[params[1]].values():
        value.mul_(2)


def reload(optimizer, params):
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))


def swap_data(optimizer, params):
    params[0].data = params[0].data.T.contiguous().T + 1


@pytest.mark.parametrize("meddle", [reset_state, replace_average, edit_in_place, reload, swap_data])
@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_steps_and_state_match_pytorch(name, settings, meddle, torch, device):
    def train(library, device):
        shapes = (2, 3), (3,), (), (100, 90), (2,)
        params = [library.randn(shape).to(device).requires_grad_() for shape in shapes]
        params[3] = params[3].detach().double().requires_grad_()
        params.append(library.randn(2).double().to(device).requires_grad_())
        optimizer = getattr(library.optim, name)(
            [{"params": params[:4]}, {"params": params[4:], "lr": 0.1}], lr=0.01, **settings
        )
        for step in range(6):
            optimizer.zero_grad()
            used = params if step % 3 else params[:2] + params[3:]  # one parameter sits some steps out
            sum(param.exp().sum() for param in used).backward()
            optimizer.step()
            if step == 2:
                meddle(optimizer, params)
        state = optimizer.state_dict()
        return params, dict(sorted(state["state"].items())), state["param_groups"]

    assert_same(outcome(microtorch, lambda: train(microtorch, device)), outcome(torch, lambda: train(torch, "cpu")))


def test_a_deep_copy_goes_on_as_the_original_does():
    def step(model, optimizer):
        model(microtorch.ones(2)).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    model = microtorch.nn.Linear(2, 2)
    original = model, microtorch.optim.Adam(model.parameters())
    step(*original)
    twin = copy.deepcopy(original)
    for pair in (original, twin):
        step(*pair)
    microtorch.testing.assert_close(twin[1].state_dict()["state"], original[1].state_dict()["state"], rtol=0, atol=0)
    microtorch.testing.assert_close(twin[0].state_dict(), model.state_dict(), rtol=0, atol=0)
