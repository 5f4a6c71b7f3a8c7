"""Random training loops that leave their usual path at random points."""

import copy
import random

import numpy as np
import pytest
from compiling import both_ways, in_new_thread
from hypothesis import settings

import microtorch as torch
from microtorch import nn

pytest.importorskip("numba")

# Each is a line of the loop's body. `h` is the hidden layer, and `log` gets whatever the program sees.
STEP = [
    "x = torch.from_numpy(batch) if uses_numpy else torch.randn(6, 4)",
    "h = first(x).tanh()",
    "h = norm(h)",
    "out = second(drop(h))",
    "loss = F.cross_entropy(out, labels) * weight",
    "loss.backward()",
    "optimizer.step()",
    "optimizer.zero_grad()",
]
WEIGHTS = [f"{layer}.{part}" for layer in ("first", "norm", "second") for part in ("weight", "bias")]
BY_HAND = [
    "with torch.no_grad(): p -= 0.02 * p.grad",
    "p.data -= 0.02 * weight * p.grad",
    "p.data.add_(p.grad.data, alpha=-0.02); p.grad.data.zero_()",
]
DETOURS = """
log.append(h)
log.append(h.detach())
log.append(out[1:])
log.append(loss.item())
log.append(out.tolist())
log.append(h.detach().numpy())
log.append((h.shape == (6, 5), h.requires_grad, h.is_leaf, type(out.grad_fn).__name__, h.dtype == x.dtype))
log.append(len(repr(loss)) > 0)
log.append(bool(loss > 1))
log.append(first.weight.grad)
log.append(first.weight.detach().clone())
log.append(norm.running_mean.clone())
log.append(second.bias.data.numpy().copy())
log.append(torch.rand(3))
log.append(torch.randn(3) * h.sum())
log.append(h[h > 0])
log.append(torch.autograd.grad(out.sum(), first.weight, retain_graph=True))
log.append(torch.autograd.grad(out.sum(), h, create_graph=True)[0].sum())
in_new_thread(lambda: log.append(h.sum().item()))
in_new_thread(lambda: x.mul_(0.5))
h = h * 0.5
h = h * random.random()
h = h + torch.rand(5)
h = h.detach()
h = h.clone(); h[0] = 0
h = h.clone(); h[:, 1].mul_(2)
h.relu_()
s = torch.zeros(6, 5); s += h; h = s
s = torch.ones(6, 5); v = s[1:]; s[0] = h[0]; log.append(v.requires_grad); h = h + v.sum(0)
s = h.detach() * 2; v = s.t(); d = s.detach(); v[1] += h[:, 0]; log.append((s.requires_grad, d.requires_grad)); h = s
s = torch.zeros(()); log.append(s); s += loss; loss = s
s = x.clone(); log.append(s.numpy()); s[:, 0] = h[:, 0]; h = h + s.sum()
log.append(torch.zeros(6, 5).requires_grad_())
log.append(s.requires_grad)
h.data.mul_(0.5)
h.retain_grad(); kept.append(h)
h.register_hook(lambda grad: grad * 2)
h = Doubling.apply(h)
loss = loss + first.weight.square().sum()
loss /= 2
loss.backward(retain_graph=True)
out.sum().backward(retain_graph=True)
total += loss.detach()
x.mul_(2)
x.data = x * 2
batch[0] += 1
labels[0] = random.randrange(3)
labels = labels[torch.randperm(6)]
weight = random.random()
first.weight.data.mul_(0.9)
first.weight.data = first.weight.data * 0.9
first.weight.data -= 0.01 * first.weight.grad.data
second.weight.grad.data *= 0.5
log.append(second.weight.data)
log.append(first.weight.grad.data[0])
first.weight.data = second.weight.data.new_ones(5, 4)
x = second.weight.grad.data.new_ones(6, 4)
first.weight.detach().numpy()[0] *= 0.9
with torch.no_grad(): second.weight -= 0.01 * second.weight.grad
first.bias.requires_grad_(not first.bias.requires_grad)
second.requires_grad_(False); h = h + second(h).mean(); second.requires_grad_(True)
first.requires_grad_(False); h = h + first(x)
first.requires_grad_(True)
loss.backward(retain_graph=True); optimizer.step(); kept_graph = out
log.append(torch.autograd.grad(kept_graph.sum(), second.bias, retain_graph=True))
x, labels = torch.autograd.Variable(x), torch.autograd.Variable(labels)
log.append(torch.multinomial(out.detach().softmax(1), 1))
h = h * torch.bernoulli(h.detach().sigmoid())
second.weight.grad = None
second.weight.grad.mul_(0.5)
second.weight.grad = torch.ones(3, 5)
nn.utils.clip_grad_norm_(second.parameters(), 0.1)
optimizer.step()
optimizer.zero_grad()
optimizer.zero_grad(set_to_none=False)
optimizer.param_groups[0]["lr"] *= 0.9
norm.train(not norm.training)
torch.manual_seed(1)
log.append(torch.get_rng_state().sum())
log.append(copy.deepcopy(second).weight)
h.view(7)
raise KeyError
del h
""".strip().split("\n")


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def program(rng):
    """The source of each round: a few habits that every round has, and now and then something else."""
    usual = list(STEP)
    if rng.random() < 0.4:
        update = rng.choice(BY_HAND)
        usual[-2:-1] = [f"p = {name}\n{update}" for name in rng.sample(WEIGHTS, 6)[rng.randrange(2) :]]
    for _ in range(rng.randrange(3)):
        usual.insert(rng.randrange(1, len(usual) + 1), rng.choice(DETOURS[:-3]))
    rounds = []
    for number in range(40):
        lines = list(usual)
        while number > 6 and rng.random() < 0.25:
            lines.insert(rng.randrange(1, len(lines) + 1), rng.choice(DETOURS))
        rounds.append("\n".join(lines))
    return rounds


@pytest.mark.parametrize("way", ["function", "module", "script"])
@pytest.mark.parametrize("seed", range(2 * settings().max_examples))
def test_it_gives_what_eager_gives(seed, way):
    rounds = program(random.Random(seed))

    def scenario(wrap):
        layers = nn.ModuleDict({"first": nn.Linear(4, 5), "norm": nn.BatchNorm1d(5), "second": nn.Linear(5, 3)})
        make = torch.optim.Adam if seed % 2 else torch.optim.SGD
        scope = {"torch": torch, "nn": nn, "F": nn.functional, "random": random, "copy": copy, **layers}
        scope |= {"optimizer": make(layers.parameters(), 0.02), "drop": nn.Dropout(0.2), "weight": 1.0, "log": []}
        scope |= {"labels": torch.randint(3, (6,)), "batch": np.random.rand(6, 4).astype(np.float32), "kept": []}
        scope |= {
            "uses_numpy": seed % 3 == 0,
            "total": torch.zeros(()),
            "in_new_thread": in_new_thread,
            "Doubling": Doubling,
        }
        scope |= {name: torch.ones(shape, requires_grad=True) for name, shape in [("h", (6, 5)), ("out", (6, 3))]}
        scope |= {"loss": torch.ones((), requires_grad=True)}
        if way == "module":
            scope["first"] = wrap(scope["first"])
        run = wrap(lambda source: exec(source, scope)) if way == "function" else lambda source: exec(source, scope)
        for source in rounds:
            try:
                run(source)
            except (RuntimeError, KeyError, NameError, AttributeError, TypeError) as error:
                scope["log"].append(type(error).__name__)
        grads = [one.grad for one in [*layers.parameters(), *scope["kept"]]]
        return scope["log"], layers.state_dict(), grads, scope["total"]

    both_ways(scenario, script=way == "script", rtol=2e-3, atol=2e-4)
