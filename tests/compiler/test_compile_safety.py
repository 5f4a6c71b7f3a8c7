"""A compiled function does what the plain one does, whatever changes around it."""

import concurrent.futures
import copy
import ctypes
import dataclasses
import gc
import itertools
import math
import random
import subprocess
import sys
import threading
import time
import types
import warnings

import numpy as np
import pytest
from compiling import both_ways, in_new_thread

import microtorch as torch
import microtorch.nn.functional as F
from microtorch import compiler, nn

pytest.importorskip("numba")
SCALE = 1.0


def trainer(wrap, optimizer=lambda params: torch.optim.Adam(params, 0.01)):
    model = nn.Sequential(nn.Linear(3, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 3))
    world = types.SimpleNamespace(
        model=model, optimizer=optimizer(model.parameters()), rows=6, settings={"weight": 1.0}
    )

    def step(x, y):
        world.optimizer.zero_grad()
        loss = F.cross_entropy(world.model(x), y) * world.settings["weight"]
        loss.backward()
        nn.utils.clip_grad_norm_(world.model.parameters(), 1.0)
        world.optimizer.step()
        return loss.item()

    step = wrap(step)
    dtype = lambda: model[0].weight.dtype  # noqa: E731
    world.step = step
    world.train = lambda n: [
        step(torch.randn(world.rows, 3, dtype=dtype()), torch.randint(3, (world.rows,))) for _ in range(n)
    ]
    world.state = lambda: (model.state_dict(), world.optimizer.state_dict(), [p.grad for p in model.parameters()])
    return world


def replace_forward(world):
    world.model[2].forward = torch.sin


CHANGES = {
    "short batch": lambda w: setattr(w, "rows", 4),
    "dtype": lambda w: (w.model.double(), setattr(w, "optimizer", torch.optim.SGD(w.model.parameters(), 0.1))),
    "eval": lambda w: w.model.eval(),
    "frozen": lambda w: w.model[0].requires_grad_(False),
    "replaced layer": lambda w: w.model.__setitem__(2, nn.ReLU()),
    "added layer": lambda w: w.model.append(nn.Tanh()),
    "replaced parameter": lambda w: setattr(w.model[4], "bias", nn.Parameter(torch.ones(3))),
    "replaced data": lambda w: setattr(w.model[0].weight, "data", torch.randn(8, 3)),
    "replaced buffer": lambda w: setattr(w.model[1], "running_mean", torch.ones(8)),
    "replaced forward": replace_forward,
    "edited parameter": lambda w: w.model[0].weight.data.mul_(2),
    "reloaded": lambda w: w.model.load_state_dict({k: v + 1 for k, v in w.model.state_dict().items()}),
    "reloaded optimizer": lambda w: w.optimizer.load_state_dict(copy.deepcopy(w.optimizer.state_dict())),
    "cleared optimizer": lambda w: w.optimizer.state.clear(),
    "dropout rate": lambda w: setattr(w.model[3], "p", 0.5),
    "weight decay": lambda w: w.optimizer.param_groups[0].update(weight_decay=0.5),
    "setting": lambda w: w.settings.update(weight=0.01),
    "module hook": lambda w: w.model[2].register_forward_hook(lambda module, args, out: out * 2),
    "seed": lambda w: torch.manual_seed(5),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_calls_takes_effect_and_is_compiled_too(change):
    def scenario(wrap):
        world = trainer(wrap)
        losses = world.train(7)
        CHANGES[change](world)
        return losses, world.train(6), world.state()

    report = both_ways(scenario)
    assert report.paths and not report.warnings


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW", "RMSprop", "Adadelta"])
def test_a_schedule_needs_no_new_compilation(optimizer):
    def scenario(wrap):
        world = trainer(wrap, lambda params: getattr(torch.optim, optimizer)(params, 0.05))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(world.optimizer, 20)
        return [(world.train(1), schedule.step()) for _ in range(20)], world.state()

    report = both_ways(scenario)
    assert report.paths and not report.warnings


@pytest.mark.parametrize("optimizer", ["SGD", "AdamW", "RMSprop"])
def test_a_schedule_may_cycle_the_momentum(optimizer):
    def scenario(wrap):
        world = trainer(wrap, lambda params: getattr(torch.optim, optimizer)(params, 0.05))
        schedule = torch.optim.lr_scheduler.OneCycleLR(world.optimizer, 0.02, 31, base_momentum=0.3)
        return [(world.train(1), schedule.step()) for _ in range(30)], world.state()

    report = both_ways(scenario)
    assert report.paths and not report.warnings


def test_a_momentum_that_is_switched_off_and_on():
    def scenario(wrap):
        world = trainer(wrap, lambda params: torch.optim.SGD(params, 0.05, momentum=0.9, dampening=0.5))
        for momentum in (0.9, 0, 0.5):
            world.optimizer.param_groups[0]["momentum"] = momentum
            world.train(10)
        return world.state()

    assert both_ways(scenario).paths == 2


def test_a_patched_layer(monkeypatch):
    layer, x = nn.Linear(2, 2), torch.ones(2)
    step = torch.compile(lambda: layer(x).sum().item())
    assert len({round(step(), 4) for _ in range(6)}) == 1 and compiler.source(step)
    monkeypatch.setattr(nn.Linear, "forward", lambda self, x: x * 5)
    assert step() == 10


def test_gradient_accumulation():
    def scenario(wrap):
        model, seen = nn.Linear(3, 1), []
        accumulate, optimizer = (
            wrap(lambda x: model(x).square().mean().backward()),
            torch.optim.SGD(model.parameters(), 0.1),
        )
        for step in range(20):
            accumulate(torch.randn(4, 3))
            seen.append(model.weight.grad)
            if step % 3 == 2:
                optimizer.step()
                optimizer.zero_grad()
        return seen, model.state_dict()

    report = both_ways(scenario)
    assert report.paths and not report.warnings


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0


def reading(kind):
    """A function that reads a Python value in some way, and a function that changes the value."""
    cell, array, items, holder, slotted = 1.0, np.ones(3), [1.0], types.SimpleNamespace(inner={"k": [1.0]}), Slotted()
    module = types.ModuleType("settings")
    module.scale, tensor = 1.0, torch.ones(3)

    class Settings:
        scale = 1.0

        @property
        def doubled(self):
            return 2 * self.scale

    def set_cell(value):
        nonlocal cell, tensor
        cell, tensor = value, torch.full((3,), value)

    def with_default(x, scale=1.0):
        return x * scale

    settings, name, twin = Settings(), "scale", copy.deepcopy(holder)
    return {
        "global": (lambda x: x * SCALE, lambda v: globals().update(SCALE=v)),
        "cell": (lambda x: (x * math.exp(cell) * np.pi).sum() / np.sqrt(2), set_cell),
        "tensor": (lambda x: x * tensor, set_cell),
        "array": (lambda x: x * torch.from_numpy(array).float(), array.fill),
        "array element": (lambda x: x * array[1], array.fill),
        "list": (lambda x: x * sum(items), items.append),
        "nested": (lambda x: x * holder.inner["k"][0], lambda v: holder.inner["k"].insert(0, v)),
        "slot": (lambda x: x * slotted.scale, lambda v: setattr(slotted, "scale", v)),
        "module": (lambda x: x * module.scale, lambda v: setattr(module, "scale", v)),
        "class": (lambda x: x * settings.doubled, lambda v: setattr(Settings, "scale", v)),
        "shadowed": (lambda x: x * settings.scale, lambda v: setattr(settings, "scale", v)),
        "by name": (lambda x: x * getattr(settings, name), lambda v: setattr(settings, name, v)),
        "compared": (lambda x: x * (holder == twin), lambda v: holder.inner["k"].append(v)),
        "printed": (lambda x: x * len(str(holder)), lambda v: holder.inner["k"].append(v)),
        "absent": (lambda x: x * getattr(holder, name, 1.0), lambda v: setattr(holder, name, v)),
        "default": (with_default, lambda v: setattr(with_default, "__defaults__", (v,))),
        "decorated": (torch.no_grad()(lambda x: x * cell), set_cell),
    }[kind]


READINGS = [
    "global", "cell", "tensor", "array", "array element", "list", "nested", "slot", "module", "class", "shadowed",
    "by name", "compared", "printed", "absent", "default", "decorated",
]  # fmt: skip


@pytest.mark.parametrize("kind", READINGS)
def test_python_values_are_never_stale(kind):
    def scenario(wrap):
        function, change = reading(kind)
        function, results = wrap(function), []
        globals().update(SCALE=1.0)
        for value in (2.0, 0.0, -0.0):
            results += [1 / function(torch.ones(3)) for _ in range(5)]
            change(value)
        return results, 1 / function(torch.ones(3))

    report = both_ways(scenario)
    assert report.paths and not report.warnings


def effect(kind):
    """A function with a side effect, or that varies by itself, and a function that reports the effect."""
    count, log, model, ticks, rng = 0, [], nn.Linear(3, 3), itertools.count(), np.random.default_rng(0)
    array, source = np.zeros(3, np.float32), (n for n in itertools.count())

    def counter(x):
        nonlocal count
        count += 1
        return x * count

    def attribute(x):
        model.last = x * 2
        return x + 1

    def sometimes(x):
        x.sum() > 1.5 and log.append(1)
        return x * 2

    def swallowing(x):
        try:
            return x * float(x.sum())
        except:  # noqa: E722
            return x

    def printing(x):
        print("called")
        return x * 2

    def reseeding(x):
        torch.manual_seed(3)
        return x + torch.rand(3)

    def own_attribute(x):
        own_attribute.calls = getattr(own_attribute, "calls", 0) + 1
        return x * own_attribute.calls

    if kind == "module hook":
        model.register_forward_hook(lambda module, args, out: log.append(out.detach()))
    if kind == "tensor hook":
        model.weight.register_hook(lambda grad: log.append(grad))
    function = {
        "counter": counter, "attribute": attribute, "sometimes": sometimes, "printing": printing,
        "reseeding": reseeding, "own attribute": own_attribute, "swallowing": swallowing,
        "append": lambda x: log.append(x.sum().item()),
        "module hook": lambda x: model(x).sum().backward(),
        "tensor hook": lambda x: model(x).sum().backward(),
        "random": lambda x: x * random.random(),
        "uniform": lambda x: x * random.uniform(0, 1),
        "numpy random": lambda x: x * np.random.rand(),
        "numpy generator": lambda x: x * rng.random(),
        "iterator": lambda x: x * next(ticks),
        "generator": lambda x: x * next(source),
        "clock": lambda x: x * (time.time() > 0),
        "array write": lambda x: torch.from_numpy(array).add_(x).sum(),
        "float": lambda x: x * math.sqrt(x.sum().item()),
        "text": lambda x: f"{x.sum().item():.2f}",
        "mask": lambda x: x[x > 0.5] * 2,
        "slice": lambda x: torch.arange(99)[: int(x.sum() * 30)],
        "to numpy": lambda x: x.numpy() * 2,
        "new shapes": lambda x: x * 2,
    }[kind]  # fmt: skip
    return function, lambda: (count, log, getattr(model, "last", None), array)


EFFECTS = [
    "counter", "attribute", "sometimes", "printing", "reseeding", "swallowing", "append", "module hook",
    "tensor hook", "random", "uniform", "numpy random", "numpy generator", "iterator", "generator", "clock",
    "own attribute", "array write", "float", "text", "mask", "slice", "to numpy", "new shapes",
]  # fmt: skip


@pytest.mark.parametrize("kind", EFFECTS)
def test_side_effects_happen_and_what_keeps_changing_says_so_once(kind, capsys):
    def scenario(wrap):
        function, report = effect(kind)
        function = wrap(function)
        results = [function(torch.rand(size if kind == "new shapes" else 3)) for size in range(70)]
        return results, report(), capsys.readouterr().out

    report = both_ways(scenario)
    if kind in ("tensor hook", "new shapes"):
        assert len(report.warnings) == 1 and "runs eagerly, because" in report.warnings[0]
    elif kind not in ("slice", "to numpy"):  # which have little or nothing to compile
        assert report.paths and not report.warnings


def test_a_branch_on_values_takes_the_right_side_and_undoes_nothing_twice():
    def scenario(wrap):
        total = torch.zeros(3)

        def step(x):
            total.add_(x + torch.rand(3))
            if total.sum().sin() > 0:
                return total * torch.rand(3)
            return -total

        step = wrap(step)
        return [step(torch.rand(3)) for _ in range(40)]

    assert both_ways(scenario).paths


def test_results_are_not_overwritten_and_draws_are_fresh():
    def scenario(wrap):
        def step(x):
            noisy = x + torch.randn(4, 5)
            return {
                "noisy": noisy,
                "same": noisy,
                "row": noisy[0],
                "ints": torch.randint(9, (3,)),
                "fixed": torch.ones(2),
                "x": x,
            }

        step = wrap(step)
        results = [step(torch.ones(4, 5)) for _ in range(8)]
        for result in results:
            result["row"].mul_(2)
            result["fixed"].add_(1)
        return results

    report = both_ways(scenario)
    assert report.paths and not report.warnings


def test_inputs_that_share_memory_or_are_written():
    def scenario(wrap):
        step, results = wrap(lambda a, b: a.add_(1) * b), []
        for turn in range(12):
            a = torch.rand(4)
            b = a if turn == 8 else a[:] if turn == 9 else a.data if turn == 10 else torch.rand(4)
            results += [step(a, b), a]
        return results

    assert both_ways(scenario).paths


@pytest.mark.parametrize("where", ["arguments", "closure", "inside", "temporary"])
def test_overlapping_views(where):
    def scenario(wrap):
        buffer = torch.rand(100)
        old, new = buffer[:-1], buffer[1:]
        step = {
            "arguments": lambda old, new: new.copy_(old * 0.5),
            "closure": lambda *_: new.copy_(old * 0.5),
            "inside": lambda *_: (buffer * 1, buffer[1:].copy_(buffer[:-1] * 0.5)),
            "temporary": lambda *_: ((own := buffer * 2)[1:].copy_(own[:-1] * 0.5), own),
        }[where]
        step = wrap(step)
        return [(copy.deepcopy(step(old, new)), buffer.add_(torch.rand(100)).clone()) for _ in range(8)]

    both_ways(scenario)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_integers_wrap_round(dtype):
    def scenario(wrap):
        limits = torch.iinfo(dtype)
        step = wrap(lambda x: (x + 1 > x, x - 1 < x, x * 2 > 0, -x, x.abs() >= 0, x * x, (x + x).sum(), x.prod()))
        return [step(torch.tensor([limits.max, limits.min, 3] * 9, dtype=dtype)) for _ in range(6)]

    assert both_ways(scenario).paths


def test_a_long_wait_says_why_on_a_terminal_alone(monkeypatch, capsys):
    monkeypatch.setattr(time, "monotonic", itertools.count(step=2).__next__)
    for is_terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=is_terminal: answer)
        step = torch.compile(lambda x: (x @ x).tanh().sum())
        [step(torch.ones(9, 9)) for _ in range(5)]
        assert capsys.readouterr().err.count("compiling") == is_terminal


def interrupted(function, after):
    """Call `function` until, at the given call or return, it is interrupted as a signal's handler would."""

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(count) == after:
            raise KeyboardInterrupt

    count = itertools.count()
    with pytest.raises(KeyboardInterrupt), torch.enable_grad():
        sys.setprofile(profile)
        try:
            for _ in range(after + 1):
                function()
        finally:
            sys.setprofile(None)


def test_an_interruption_anywhere_gets_through_and_leaves_later_calls_right():
    layer = nn.Linear(3, 3)

    def check(after):
        step = torch.compile(torch.no_grad()(lambda x: layer(x).tanh().sum()))
        [step(torch.ones(3)) for _ in range(5)]
        interrupted(lambda: step(x), after)
        for other in torch.rand(4, 3):
            torch.testing.assert_close(step(other), layer(other).tanh().sum().detach())

    x = torch.ones(3)
    gc.disable()  # a collection could run other code, in which an exception is ignored
    try:
        for after in range(100):
            in_new_thread(lambda after=after: check(after))
    finally:
        gc.enable()


def test_an_interrupted_step_updates_once_or_not_at_all():
    def check(after):
        weight = torch.zeros(3, requires_grad=True)
        optimizer, taken = torch.optim.SGD([weight], 1.0), []

        @torch.compile
        def step():
            taken.append(1)
            optimizer.zero_grad()
            (weight * -x).sum().backward()
            optimizer.step()

        [step() for _ in range(6)]
        interrupted(step, after)
        reached = weight[0].item()
        assert reached in (len(taken) - 1, len(taken))
        step()
        assert weight.tolist() == [reached + 1] * 3

    x = torch.ones(3)
    gc.disable()
    try:
        for after in range(120):
            in_new_thread(lambda after=after: check(after))
    finally:
        gc.enable()


def test_another_thread_may_read_at_any_moment():
    def scenario(wrap):
        model, latest, is_done = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)), [torch.ones(1)], []
        optimizer, x = torch.optim.SGD(model.parameters(), 0.01), torch.randn(8, 3)

        def watch():
            while not is_done:
                assert latest[0].detach().numpy().size and latest[0].tolist() is not None

        with concurrent.futures.ThreadPoolExecutor() as pool:
            try:
                for n in range(3000):
                    if n == 10:
                        watching = pool.submit(watch)
                    latest[0] = hidden = model[1](model[0](x))
                    latest[0] = loss = model[2](hidden).square().mean()
                    loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()
            finally:
                is_done.append(True)
            watching.result()
        return model.state_dict()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        assert both_ways(scenario, script=True, rtol=1e-3).paths
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_maxima_and_minima_with_nan_infinities_and_signs(dtype):
    special = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -1.5, 2.5, -1e-42, 1e-42]
    rows = torch.tensor([[a] * 9 + [b] * 11 for a in special for b in special], dtype=dtype)

    def scenario(wrap):
        extremes = wrap(lambda x: (x.amax(1), x.amin(1)))
        return [extremes(rows) for _ in range(6)]

    assert both_ways(scenario, rtol=0, atol=0).paths


def test_the_compiled_twister_is_numpys():
    from microtorch.compiler.codegen import twister

    ours, numpys = (torch.Generator().manual_seed(3) for _ in range(2))
    for count in (1, 623, 624, 625, 5000, 227, 1248, 100_001):
        np.testing.assert_array_equal(twister.words(ours, count), numpys.words(count), strict=True)
        assert ours.words(3).tolist() == numpys.words(3).tolist() and ours.get_state().equal(numpys.get_state())


def test_a_bad_class_index_raises_and_leaves_what_eager_leaves():
    def scenario(wrap):
        world = trainer(wrap)
        world.train(7)
        with pytest.raises(IndexError, match="index 3"):
            world.step(torch.randn(6, 3), torch.tensor([0, 1, 2, 3, 0, 0]))
        ignored = world.step(torch.randn(6, 3), torch.tensor([0, 1, 2, -100, 0, 0]))
        return ignored, world.train(2), world.state()

    assert both_ways(scenario).paths


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "tanh", "sigmoid", "relu", "sqrt", "max", "abs", "erf"])
def test_elementary_functions_over_all_of_float32(name):
    special = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-45, 88.7, 88.8, -103.9, -1.0, 1.0]
    magnitudes = np.geomspace(1e-44, 3e38, 20001)
    x = torch.tensor([*special, *magnitudes, *-magnitudes, *np.linspace(-20, 20, 4001)], dtype=torch.float32)
    function = torch.compile(lambda x: getattr(x, name)() if name != "max" else x.view(-1, 2).amax(1))
    results = [function(x) for _ in range(4)]
    assert compiler.source(function)
    np.testing.assert_allclose(results[-1], results[0], rtol=6e-7, atol=1e-38)


def test_compiled_code_invalidates_graphs_that_saved_what_it_writes():
    weight = torch.ones(3, requires_grad=True)
    shrink = torch.compile(torch.no_grad()(lambda: weight.mul_(0.9)))
    for _ in range(4):
        loss = (weight * weight).sum()
        assert shrink() is weight
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_a_returned_loss_looks_spent():
    model = nn.Linear(2, 1)

    @torch.compile(mode="reduce-overhead")
    def step(x):
        loss = model(x).square().mean()
        loss.backward()
        return loss

    loss = [step(torch.ones(3, 2)) for _ in range(6)][-1]
    assert compiler.source(step) and "MeanBackward0" in repr(loss)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_a_compiled_module_trains_and_is_compiled_for_inference():
    def scenario(wrap):
        original = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
        model = wrap(original)
        optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), []
        for _ in range(6):
            model.train()(torch.randn(6, 3)).square().mean().backward()
            optimizer.step()
            model.zero_grad()
            with torch.no_grad():
                seen.append(model.eval()(torch.randn(6, 3)))
        return seen, original.state_dict()

    assert both_ways(scenario).paths
    model = copy.deepcopy(torch.compile(nn.Linear(2, 1)))
    assert list(model.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"] and model.in_features == 2


def test_methods_nested_functions_and_threads():
    class Scaler:
        def __init__(self, scale):
            self.scale = scale

        @torch.compile
        def apply(self, x):
            return inner(x) * self.scale

    inner, wrong = torch.compile(lambda x: x + 1), []

    def work(scale):
        wrong.extend(n for n in range(300) if Scaler(scale).apply(torch.full((9,), n * 1.0))[0] != (n + 1) * scale)

    threads = [threading.Thread(target=work, args=(scale,)) for scale in (2, 3)]
    with warnings.catch_warnings(action="ignore"):
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert not wrong and compiler.source(Scaler.apply)


def test_on_the_gpu_it_is_right_and_says_that_it_is_not_compiled():
    def scenario(wrap):
        model = nn.Linear(2, 1).cuda()
        step = wrap(lambda x: model(x).sum().backward())
        return [(step(torch.rand(3, 2, device="cuda")), model.weight.grad.clone()) for _ in range(70)]

    report = both_ways(scenario)
    assert not report.paths and len(report.warnings) == 1 and "GPU" in report.warnings[0]


PROGRAM = """
import microtorch as torch
double = torch.compile(lambda x: x * 2)
print([double(torch.tensor(n)).item() for n in range(6)])
"""


def test_without_numba_it_says_what_to_install():
    result = subprocess.run(
        [sys.executable, "-c", "import sys; sys.modules['numba'] = None" + PROGRAM], capture_output=True, text=True
    )
    assert result.stdout == "[0, 2, 4, 6, 8, 10]\n" and "pip install numba" in result.stderr


def flipping(fraction):
    def flipped(data):
        at = int(fraction * len(data))
        return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]

    return flipped


def test_helpers_compile_into_the_cache_and_end_with_the_block(tmp_path, monkeypatch, many_threads):
    from microtorch.compiler.codegen import native

    monkeypatch.setenv("MICROTORCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(native, "_WORTH_A_HELPER", 1)
    sources = [f"@kernel(int64)\ndef loop(cell):\n    return {n}\n" for n in range(7001, 9001)]
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **kw: started.append(popen(*args, **kw)) or started[-1])
    with native.with_helpers(sources):
        while not all((tmp_path / "cache" / native._name_of(one)).exists() for one in sources[-2:]):
            assert started and all(helper.poll() is None for helper in started)
            time.sleep(0.05)
    assert len(started) == 2 and all(helper.returncode for helper in started)
    monkeypatch.setattr(native, "_compiled", None)
    assert ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(native.load(sources[-1]))(None) == 9000


def test_the_cache_is_private_and_survives_damage(tmp_path, monkeypatch):
    def run():
        result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
        assert (result.stdout, result.stderr) == ("[0, 2, 4, 6, 8, 10]\n", "")
        return sorted(path for path in folder.rglob("*") if path.is_file())

    folder = tmp_path / "cache"
    monkeypatch.setenv("MICROTORCH_CACHE_DIR", str(folder))
    files = run()
    assert files and folder.stat().st_mode & 0o077 == 0
    for damage in (lambda data: data[:100], *(flipping(at) for at in (0.0, 0.1, 0.3, 0.99))):
        for path in files:
            path.write_bytes(damage(path.read_bytes()))
        damaged = [path.read_bytes() for path in files]
        assert run() == files and all(path.read_bytes() != old for path, old in zip(files, damaged))
    files[0].write_bytes(files[1].read_bytes())
    times = [path.stat().st_mtime_ns for path in run()]
    assert [path.stat().st_mtime_ns for path in run()] == times
    for path in files:
        path.unlink()
    folder.chmod(0o777)
    assert run() == []
