"""Inline loops, under `--compile` and after `compile(model)`: the common ones stay compiled."""

import copy
import gc
import subprocess
import sys
import threading
import tracemalloc
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
from compiling import both_ways, everywhere, in_new_thread, noting_paths

import microtorch as torch
import microtorch.nn.functional as F
from microtorch import nn
from microtorch.compiler.capture.session import Session
from microtorch.engine.graph import this_thread

pytest.importorskip("numba")
FORWARD, UPDATE = "loss = F.mse_loss(model(x), y)", "optimizer.step(); optimizer.zero_grad()"
BODIES = {
    "plain": f"{FORWARD}; loss.backward(); {UPDATE}; log.append(loss.item())",
    "item before backward": f"{FORWARD}; log.append(loss.item()); loss.backward(); {UPDATE}",
    "kept": f"out = model(x); loss = F.mse_loss(out, y); loss.backward(); {UPDATE}; log += [out, loss]",
    "clipping": f"{FORWARD}; loss.backward(); log.append(nn.utils.clip_grad_norm_(model.parameters(), 0.1)); {UPDATE}",
    "accumulation": f"{FORWARD}; (loss / 3).backward()\nif n % 3 == 2: {UPDATE}",
    "zeroed in place": f"{FORWARD}; loss.backward(); optimizer.step(); optimizer.zero_grad(set_to_none=False)",
    "NumPy batches": "array[:] = np.random.rand(8, 3); x = torch.from_numpy(array)\n"
    f"{FORWARD}; loss.backward(); {UPDATE}",
    "shuffled": f"x = x[torch.randperm(8)]; {FORWARD}; loss.backward(); {UPDATE}",
    "metrics": f"out = model(x); F.mse_loss(out, y).backward(); {UPDATE}\n"
    "log += [(out.data > y).sum().item(), out.detach().view(-1).mean().item(), out.view(2, 4)]",
    "decaying weight": f"{FORWARD}; (loss * 0.99**n).backward(); {UPDATE}",
    "counted weight": f"{FORWARD}; (loss / (n + 1)).backward(); {UPDATE}",
    "decaying rate": f"{FORWARD}; loss.backward(); {UPDATE}; optimizer.param_groups[0]['lr'] *= 0.99",
    "small draws": f"{FORWARD}; (loss * torch.rand_like(loss) + torch.randn(1)).sum().backward(); {UPDATE}",
    "two optimizers": f"{FORWARD}; loss.backward(); other.step(); {UPDATE}",
    "penalty": f"{FORWARD}; slope = torch.autograd.grad(loss, model[0].weight, create_graph=True)[0]\n"
    f"(loss + slope.square().sum()).backward(); {UPDATE}",
    "by hand": f"{FORWARD}; loss.backward()\nwith torch.no_grad():\n"
    " for p in model.parameters(): p -= 0.1 * p.grad; p.grad = None",
    "by hand on .data": f"{FORWARD}; model.zero_grad(); loss.backward()\n"
    "for p in model.parameters(): p.data += -0.1 * p.grad",
    "add_ on .data": f"{FORWARD}; loss.backward()\n"
    "for p in model.parameters(): p.data.add_(p.grad.data, alpha=-0.1); p.grad.data.zero_()",
    "decaying by hand": f"{FORWARD}; model.zero_grad(); loss.backward()\n"
    "for p in model.parameters(): p.grad.data /= 2; p.data -= 0.1 * 0.99**n * p.grad",
    "momentum by hand": f"{FORWARD}; model.zero_grad(); loss.backward()\nwith torch.no_grad():\n"
    " for p, v in zip(model.parameters(), speeds): v += p.grad - 0.1 * v; p -= 0.01 * v",
    "distributions": "out = model(x); normal = torch.distributions.Normal(out, out.exp())\n"
    "choice = torch.distributions.Categorical(logits=torch.cat([out, -out], 1))\n"
    "(normal.rsample().square() - normal.log_prob(y) - choice.log_prob((y[:, 0] > 0).long())).mean().backward()\n"
    + UPDATE,
    "masked": f"F.mse_loss(model(x)[y > 0], y[y > 0]).backward(); {UPDATE}",
    "masked rows": f"rows = torch.arange(8).roll(n) < 5; F.mse_loss(model(x)[rows], y[:5]).backward(); {UPDATE}",
    "a running average": f"{FORWARD}; loss.backward(); {UPDATE}\nwith torch.no_grad():\n"
    " for _ in range(2):\n  for p, q in zip(model.parameters(), speeds):\n"
    "   q.requires_grad_().mul_(0.9).add_(p, alpha=0.1)",
    "a view of a result": f"out = model(x)[:, 0]; F.mse_loss(out, y[:, 0]).backward(); {UPDATE}",
    "a total that starts at zero": "out = model(x); loss = torch.tensor(0.0)\n"
    f"for row in out.unbind(): loss += row[0] ** 2\nloss.backward(); {UPDATE}; log.append(loss)",
    "a total from Tensor": f"out = model(x); loss = torch.Tensor([n]); loss += out.sum(); loss.backward(); {UPDATE}",
    "rows filled in": "out = model(x); rows = torch.zeros(3, 8, 1); first = rows[0]\n"
    "for t in range(3): log.append(first.requires_grad); rows[t] += out * t\n"
    f"(rows.square().sum() + first.sum()).backward(); {UPDATE}",
    "a copy filled in": f"out = model(x); z = x.clone(); z[:, :1] = out; z.square().sum().backward(); {UPDATE}",
    "neighbours summed": "out = model(x); sums = torch.zeros(4, 1).index_add_(0, torch.arange(8) // 2, out)\n"
    f"sums.square().sum().backward(); {UPDATE}",
    "Adam by hand": f"{FORWARD}; model.zero_grad(); loss.backward()\nwith torch.no_grad():\n"
    " for i, p in enumerate(model.parameters()):\n"
    "  speeds[i] = 0.9 * speeds[i] + p.grad**2; p -= 0.01 * p.grad / (speeds[i].sqrt() + 0.1)",
    "Variables": f"x, y = map(torch.autograd.Variable, (x, y)); {FORWARD}; loss.backward(); {UPDATE}",
    "a graph that is retained": f"{FORWARD}; loss.backward(retain_graph=True); {UPDATE}",
    "samples": "out = model(x); choice = torch.distributions.Categorical(logits=torch.cat([out, -out], 1))\n"
    "rewards = torch.bernoulli(out.detach().sigmoid())[:, 0]\n"
    f"(choice.log_prob(choice.sample()) * rewards).mean().backward(); {UPDATE}",
    "custom optimizer": f"{FORWARD}; loss.backward(); custom.step(); custom.zero_grad()",
}


class Signs(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for param in self.param_groups[0]["params"]:
            param.add_(param.grad.tanh(), alpha=-0.01)


def training(body, rounds=80):
    def scenario(wrap):
        layers = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        scope = {"torch": torch, "nn": nn, "F": F, "np": np, "log": [], "array": np.ones((8, 3), np.float32)}
        scope |= {"x": torch.randn(8, 3), "y": torch.randn(8, 1), "model": layers, "run": wrap(layers)}
        scope |= {"optimizer": torch.optim.Adam(layers.parameters(), 0.01), "custom": Signs(layers.parameters(), {})}
        scope["other"] = torch.optim.SGD(layers[0].parameters(), 0.01, momentum=0.5)
        scope["speeds"] = [torch.zeros_like(param) for param in layers.parameters()]
        for scope["n"] in range(rounds):
            exec(body.replace("model(x)", "run(x)"), scope)
        return scope["log"], layers.state_dict()

    return scenario


@pytest.mark.parametrize("script", [True, False], ids=["script", "module"])
@pytest.mark.parametrize("name", BODIES)
def test_a_common_loop_stays_compiled(name, script):
    report = both_ways(training(BODIES[name]), script=script)
    assert report.share > 0.75 and not report.warnings, report


@pytest.mark.parametrize("name", BODIES)
def test_a_common_loop_ends_up_on_a_shortcut(name):
    rounds = []

    def following(session, *call):
        rounds.append(session.policy.paths)
        return follow(session, *call)

    follow = Session.follow
    with mock.patch.object(Session, "follow", following), noting_paths() as ends:
        everywhere(lambda: training(BODIES[name])(lambda model: model))
    assert rounds[-1] < len(ends) / 2


@pytest.mark.parametrize("name", ["by hand", "by hand on .data", "add_ on .data", "decaying by hand", "Adam by hand"])
def test_an_update_by_hand_is_compiled_for_every_parameter(name):
    with noting_paths() as ends:
        everywhere(lambda: training(BODIES[name], 30)(lambda model: model))
    path = ends[-1].since(None)
    leaves = {part[1] for event in path for part in getattr(event, "arguments", ()) if _is_leaf(part)}
    assert len(leaves) == 4 and leaves <= {number for place in path for number in place.writes}


def _is_leaf(description):
    return type(description) is tuple and description[0] == "input" and description[-2]


@pytest.mark.parametrize("write", ["p.data -= 0.1 * p.grad", "with torch.no_grad(): p -= 0.1 * p.grad"])
def test_only_a_write_to_data_is_hidden_from_an_older_graph(write):
    start = "p = model[2].weight\nif n == 12: older = in_new_thread(lambda: (p * p).sum())\n"
    end = "if n == 19:\n try: older.backward()\n except RuntimeError: log.append('refused')"
    body = f"from compiling import in_new_thread\n{start}{FORWARD}; model.zero_grad(); loss.backward()\n{write}\n{end}"
    assert both_ways(training(body, 20), script=True).paths


def test_data_that_is_kept_goes_on_showing_its_tensor_and_hiding_writes():
    body = f"{FORWARD}; model.zero_grad(); loss.backward(); p = model[0].weight; d = p.data; d -= 0.1 * p.grad\n"
    body += "if n == 19: square = (p * p).sum(); square.grad_fn; d += 1; square.backward(); log += [d, p.grad]"
    assert both_ways(training(body, 20), script=True).paths


def test_a_metric_that_is_put_off_does_not_see_the_next_step_of_another_compiled_module():
    def scenario(wrap):
        layers = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
        optimizer, x, sizes = torch.optim.SGD(layers.parameters(), 0.1), torch.randn(8, 3), []
        for model in [wrap(layers), wrap(layers)] * 12:
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
            with torch.no_grad():
                sizes.append(layers[0].weight.square().sum())
        return sizes

    assert both_ways(scenario).paths


def test_two_threads_that_train_and_write_do_not_wait_for_each_other():
    body = f"{FORWARD}; loss.register_hook(lambda grad: x.clone().mul_(2).sum() * 0 + grad) if n % 2 else 0\n"
    body += f"loss.backward(); {UPDATE}; torch.ones(3).add_(1)"
    threads = [
        threading.Thread(
            target=everywhere, args=[lambda: done.append(training(body, 400)(lambda model: model))], daemon=True
        )
        for _ in range(2)
    ]
    done, interval = [], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with warnings.catch_warnings(action="ignore", category=torch.compiler.CompileWarning):
            [thread.start() for thread in threads]
            [thread.join(120) for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert len(done) == 2


def test_the_loss_the_backward_pass_and_the_step_join_a_compiled_module():
    model = torch.compile(nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def train():
        with noting_paths() as ends:
            for _ in range(5):
                F.mse_loss(model(torch.ones(8, 3)), torch.ones(8, 1)).backward()
                optimizer.step()
                optimizer.zero_grad()
        return ends

    ends = in_new_thread(train)
    assert len(ends) == 5 and len(ends[-1].writes) == 2 and "def loop0" in torch.compiler.source(model)


@pytest.mark.parametrize("rows", [8, 50_000])
@pytest.mark.parametrize("when", range(3))
def test_numpy_changes_a_batch_within_a_step(when, rows):
    lines = ["out = model(x)", "loss = out.square().mean() + x.mean()", "loss.backward()", UPDATE]
    lines.insert(when + 1, "if n > 9: array += 0.1")
    start = f"if not n: array = np.random.rand({rows}, 3).astype('float32'); x = torch.from_numpy(array)"
    assert both_ways(training("\n".join([start, *lines]), 14), script=True).paths


def test_a_spent_graph_can_still_be_walked():
    walk = "nodes = [loss.grad_fn]\nfor node in nodes: nodes += [one for one, _ in node.next_functions if one]\n"
    seen = "log.append([(node.name(), node.variable) for node in nodes])"
    assert both_ways(training(f"{FORWARD}; loss.backward(); {UPDATE}\n{walk}{seen}", 8), script=True).paths


def test_graphs_that_keep_changing_are_left_alone():
    body = "h = model(x)\nfor _ in range(np.random.randint(50)): h = h.tanh()\nh.sum().backward(); " + UPDATE
    with noting_paths() as ends:
        report = both_ways(training(body, 200), script=True)
    assert len(report.warnings) == 1 and not report.paths and len(ends) < 30


def test_a_rare_path_is_not_compiled():
    body = f"rows = 5 if n % 20 == 19 else 8; F.mse_loss(run(x[:rows]), y[:rows]).backward(); {UPDATE}"
    assert both_ways(training(body, 200), script=True).paths == 1


def test_an_error_surfaces_by_the_step_and_leaves_what_eager_leaves():
    def scenario(wrap):
        model = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))
        optimizer, failed = torch.optim.Adam(model.parameters()), []
        for n in range(14):
            try:
                optimizer.zero_grad()
                loss = F.cross_entropy(model(torch.randn(6, 3)), torch.tensor([0, 1, 2, 0, 1, 7 if n == 10 else 2]))
                (loss + torch.randn_like(model[0].weight).sum()).backward()
                optimizer.step()
            except IndexError:
                failed.append((n, copy.deepcopy(model.state_dict()), [one.grad for one in model.parameters()]))
        return failed, model.state_dict(), optimizer.state_dict()

    assert both_ways(scenario, script=True).paths


def test_a_model_that_is_replaced_is_compiled_for_too_and_a_large_batch_is_not_kept():
    def scenario(wrap):
        found = []
        for _ in range(3):
            model, x = nn.Linear(100, 1), torch.randn(5000, 100)
            optimizer, reference = torch.optim.SGD(model.parameters(), 0.1), weakref.ref(x)
            for _ in range(12):
                model(x).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
            del x
            gc.collect()
            found.append((model.state_dict(), reference() is None))
        return found

    assert both_ways(scenario, script=True).share > 0.8


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_replacing_a_large_table_does_not_make_each_step_copy_it():
    model, data = nn.Linear(20, 1), {"table": torch.randn(200_000, 20)}
    step = torch.compile(lambda: model(data["table"][torch.randint(200_000, (32,))]).sum().backward())
    for _ in range(8):
        step()
        data["table"] = data["table"].flip(0)
    with noting_paths() as ends:
        assert peak_bytes(step) < 100_000
    assert ends and all(ends)


@pytest.mark.parametrize("kind", ["chain", "mlp", "convolution", "inference"])
def test_compiling_takes_at_most_twice_eager_memory(kind):
    def peak(wrap):
        deep = [layer for _ in range(4) for layer in (nn.Linear(128, 128), nn.Tanh())]
        images = nn.Unflatten(1, (2, 8, 8)), nn.Conv2d(2, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 2)
        model, x = nn.Sequential(*images if kind == "convolution" else deep), torch.randn(20_000, 128)

        def step():
            if kind == "chain":
                y = x
                for _ in range(20):
                    y = (y * 0.5 + 1).tanh()
                return y.sum()
            with torch.set_grad_enabled(kind != "inference"):
                loss = model(x).square().mean()
            model.zero_grad()
            return loss.item() if kind == "inference" else loss.backward()

        step = wrap(step)
        found = peak_bytes(lambda: [step() for _ in range(5)])
        assert wrap is not torch.compile or torch.compiler.source(step)
        return found

    peak(torch.compile)  # Numba's own memory is not the question
    assert peak(torch.compile) < 2 * peak(lambda step: step)


def test_an_oversized_stretch_is_given_up_once(monkeypatch):
    from microtorch.compiler.capture.replay import Trace

    traces, compile = [], Trace.compile
    monkeypatch.setattr(Trace, "compile", lambda *args: (traces.append(1), compile(*args)))

    def scenario(wrap):
        layer, x = nn.LSTM(2, 3), torch.randn(4000, 1, 2)
        step = wrap(lambda: layer(x)[0].sum().backward())
        return [step() for _ in range(8)], layer.weight_hh_l0.grad

    assert not both_ways(scenario).paths and len(traces) == 1


@pytest.mark.parametrize("layer", ["RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell"])
def test_a_recurrent_layer_that_follows_another_and_carries_its_state(layer):
    def scenario(wrap):
        model, state = nn.ModuleList([nn.Embedding(5, 3), getattr(nn, layer)(3, 4)]), None
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(30):
            result = model[1](model[0](torch.randint(5, (6,))), state)
            state = result if "Cell" in layer else result[1]
            state, loss = (
                (tuple(one.detach() for one in state), state[0]) if "LSTM" in layer else (state.detach(), state)
            )
            loss.square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        return state, list(model.parameters())

    report = both_ways(scenario, script=True)
    assert report.share > 0.7 and not report.warnings


def test_a_critic_that_is_frozen_while_its_generator_learns():
    def scenario(wrap):
        generator, critic = nn.Linear(3, 4), nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))
        optimizers = {model: torch.optim.Adam(model.parameters(), 0.01) for model in (generator, critic)}
        for _ in range(60):
            fake = generator(torch.randn(8, 3))
            for model, shown, sign in ((critic, fake.detach(), 1), (generator, fake, -1)):
                critic.requires_grad_(model is critic)
                model.zero_grad()
                (sign * critic(shown).mean()).backward()
                optimizers[model].step()
        return [(param, param.grad) for model in optimizers for param in model.parameters()]

    report = both_ways(scenario, script=True)
    assert report.share > 0.75 and not report.warnings


def test_lengths_that_come_in_no_order_are_soon_left_alone():
    def scenario(wrap):
        cell, followed = nn.RNNCell(2, 3), 0
        for _ in range(600):
            h = None
            for letter in torch.randn(np.random.randint(3, 12), 2):
                h = cell(letter, h)
            (loss := h.sum()).backward()
            loss.item()
            followed += this_thread.interceptor is not None
        assert followed < 40
        return cell.weight_hh.grad

    report = both_ways(scenario, script=True)
    assert not report.paths and len(report.warnings) == 1


def test_generating_a_text_that_grows_compiles_the_model_and_learns_no_more():
    sizes = []

    def scenario(wrap):
        model, text = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9)), torch.zeros(1, dtype=torch.long)
        for _ in range(300):
            with torch.no_grad():
                text = torch.cat([text, model(text[-1:]).argmax(1)])
            text[-1].item()
            sizes.append(getattr(getattr(this_thread.interceptor, "__self__", None), "place_count", None))
        return text

    report = both_ways(scenario, script=True)
    assert report.share > 0.7 and not report.warnings and 0 < sizes[-100] == sizes[-1]


SCRIPT = """
import sys, torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(100):
    loss = (model(torch.ones(4, 2)) - 3).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"{loss.item():.3f}", sys.argv[1:], "microtorch.compiler.codegen.native" in sys.modules)
"""


@pytest.mark.parametrize("start", ["sys.modules['numba'] = None", "import numba; numba.__version__ = '0.61'"])
def test_a_script_runs_without_a_usable_numba_and_says_so_once(start, tmp_path):
    (script := tmp_path / "train.py").write_text(f"import sys; {start}{SCRIPT}")
    result = subprocess.run([sys.executable, "-m", "microtorch", "--compile", script], capture_output=True, text=True)
    assert result.stdout == "0.000 [] False\n" and result.stderr.count("compiling needs Numba") == 1


def test_the_command_line(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "microtorch", "--compile", script, "--compile"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("0.000 ['--compile'] True\n", "")
