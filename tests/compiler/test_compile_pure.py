"""`pure=True` skips the function's Python. Tensors, learning rates and `train()` and `eval()` stay live."""

import math

import pytest
from compiling import both_ways

import microtorch as torch
import microtorch.nn.functional as F
from microtorch import nn

pytest.importorskip("numba")
CHANGES = {
    "nothing": lambda model, optimizer: None,
    "rate": lambda model, optimizer: optimizer.param_groups[0].update(lr=0.05),
    "momentum": lambda model, optimizer: (group := optimizer.param_groups[0]).update(
        {"betas": (0.5, 0.9)} if "betas" in group else {"momentum": 0.5}
    ),
    "eval": lambda model, optimizer: model.eval(),
    "one layer's mode": lambda model, optimizer: model[3].eval(),
    "edited": lambda model, optimizer: model[0].weight.data.mul_(2),
    "replaced data": lambda model, optimizer: setattr(model[0].weight, "data", torch.randn(8, 3)),
    "frozen": lambda model, optimizer: model[0].requires_grad_(False),
    "loaded": lambda model, optimizer: model.load_state_dict({k: v + 1 for k, v in model.state_dict().items()}),
    "loaded optimizer": lambda model, optimizer: optimizer.load_state_dict(optimizer.state_dict()),
    "cleared optimizer": lambda model, optimizer: optimizer.state.clear(),
    "seed": lambda model, optimizer: torch.manual_seed(4),
}


@pytest.mark.parametrize("name", ["SGD", "Adam"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_training_step(change, name):
    calls = []

    def scenario(wrap):
        model = nn.Sequential(nn.Linear(3, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 3))
        optimizer = getattr(torch.optim, name)(model.parameters(), 0.01, **{"momentum": 0.9} if name == "SGD" else {})

        @wrap
        def step(x, y):
            calls.append(1)
            optimizer.zero_grad()
            scores = model(x)
            loss = F.cross_entropy(scores, y)
            loss.backward()
            optimizer.step()
            return {"loss": loss.item(), "best": scores.argmax(1), "tensor": loss}

        calls.clear()
        seen = [step(torch.randn(6, 3), torch.randint(3, (6,))) for _ in range(10)]
        CHANGES[change](model, optimizer)
        seen += [step(torch.randn(6, 3), torch.randint(3, (6,))) for _ in range(10)]
        with pytest.raises(IndexError):
            step(torch.randn(6, 3), torch.full((6,), 3))
        return seen, model.state_dict(), optimizer.state_dict(), [one.grad for one in model.parameters()]

    assert not both_ways(scenario, pure=True).warnings
    assert len(calls) <= (6 if change in ("nothing", "rate", "momentum", "edited", "loaded", "seed") else 12)


def test_python_values_are_fixed_but_arguments_are_not():
    settings = {"scale": 2}
    times = torch.compile(lambda x, shift=0: x * settings["scale"] + shift, pure=True)
    assert [times(torch.tensor(n)).item() for n in range(6)] == [0, 2, 4, 6, 8, 10]
    settings["scale"] = 3
    assert times(torch.tensor(1)) == 2 and times(torch.tensor(1), shift=1) == 4 and times(torch.tensor([1.0])) == 3


def test_a_mask_stays_live():
    def scenario(wrap):
        x, mask = torch.randn(5), torch.arange(5) < 2
        step = wrap(lambda: (x * 2)[mask].sum())
        return [(step(), mask.copy_(mask.roll(n // 8))) for n in range(16)]

    assert "reads a tensor's values" in both_ways(scenario, pure=True).warnings[0]


def test_a_loop_of_many_small_steps():
    calls = []

    def scenario(wrap):
        stiffness = torch.tensor(2.0)

        def slope(y):
            return torch.stack([y[1], -stiffness * y[0]])

        @wrap
        def integrate(y, h=0.01):
            calls.append(1)
            for _ in range(100):
                k1 = slope(y)
                k2 = slope(y + h / 2 * k1)
                k3 = slope(y + h / 2 * k2)
                y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3))
            return y

        calls.clear()
        return [(integrate(torch.rand(2)), stiffness.add_(0.1).item()) for _ in range(10)]

    assert not both_ways(scenario, pure=True).warnings and len(calls) <= 5


IMPURE = {
    "branch": lambda x: x * 2 if x.sum() > 1 else x - 1,
    "arithmetic": lambda x: x * (x.sum().item() + 1),
    "argument's value": lambda x: x * len(x.tolist()) + x[0].item(),
    "perplexity": lambda x: (total := x.sum().item(), math.exp(total)),
    "text": lambda x: (total := x.sum().item(), f"{total:.0f}"),
    "mask": lambda x: x[x > 0.5] * 2,
    "written argument": lambda x: x.mul_(2),
    "returned argument": lambda x: (x, x + 1),
}


@pytest.mark.parametrize("name", IMPURE)
def test_what_a_replay_cannot_do_is_still_right(name):
    def scenario(wrap):
        function = wrap(IMPURE[name])
        return [(function(x := torch.rand(3)), x) for _ in range(30)]

    both_ways(scenario, pure=True)
