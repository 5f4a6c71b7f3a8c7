"""Schedulers set PyTorch's learning rates, and exchange state with PyTorch's."""

import copy
import importlib

import pytest
from both import Raised, assert_same, outcome

import microtorch

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of")  # PyTorch's, as no optimizer steps here

METRICS = [5, 4, 4, 4.1, 3.99, 4, 6, 7, 7, 2, 2, float("nan"), 2, 8, 2, 2]


class Decay:
    def __init__(self, base):
        self.base = base

    def __call__(self, epoch):
        return self.base**epoch


SCHEDULES = [
    ("StepLR", {"step_size": 3, "gamma": 0.5}),
    ("MultiStepLR", {"milestones": [0, 2, 5, 5, 9]}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("CosineAnnealingLR", {"T_max": 4, "eta_min": 0.01}),
    ("LambdaLR", {"lr_lambda": lambda epoch: 1 / (1 + epoch)}),
    ("LambdaLR", {"lr_lambda": [Decay(0.5), lambda epoch: epoch]}),
]
PLATEAUS = [
    ("ReduceLROnPlateau", {"patience": 1, "factor": 0.5}),
    ("ReduceLROnPlateau", {"patience": 0, "cooldown": 2, "min_lr": [0.005, 0], "eps": 0.01}),
    ("ReduceLROnPlateau", {"patience": 1, "mode": "max", "threshold": 0.3}),
    ("ReduceLROnPlateau", {"patience": 1, "threshold_mode": "abs", "threshold": 1.5}),
]
REFUSED = [
    ("StepLR", {"step_size": 1, "last_epoch": 3}),
    ("LambdaLR", {"lr_lambda": [abs]}),
    ("ReduceLROnPlateau", {"factor": 1}),
    ("ReduceLROnPlateau", {"mode": "best"}),
    ("ReduceLROnPlateau", {"threshold_mode": "percent"}),
    ("ReduceLROnPlateau", {"min_lr": [0]}),
    ("LRScheduler", {}),
]


def each(cases):
    return pytest.mark.parametrize(("name", "settings"), cases, ids=[name for name, _ in cases])


def kind(library, name):
    return getattr(importlib.import_module(f"{library.__name__}.optim.lr_scheduler"), name)


def sgd(library, lr=0.1):
    first, second = (library.ones(1, requires_grad=True) for _ in range(2))
    return library.optim.SGD([{"params": first}, {"params": second, "lr": 0.7}], lr=lr)


def rates(schedulers, metrics=METRICS):
    seen = []
    for metric in metrics:
        for scheduler in schedulers:
            scheduler.step(*[metric] * hasattr(scheduler, "patience"))
        groups = scheduler.optimizer.param_groups
        seen.append([scheduler.get_last_lr(), [(group["lr"], group.get("initial_lr")) for group in groups]])
    return seen


def agree(torch, run):
    want = outcome(torch, lambda: run(torch))
    assert not isinstance(want, Raised), want
    assert_same(outcome(microtorch, lambda: run(microtorch)), want, rtol=1e-12, atol=1e-15)


@each(SCHEDULES + PLATEAUS)
@pytest.mark.parametrize("chained", [False, True])
def test_rates_and_state(name, settings, chained, torch):
    def run(library):
        optimizer = sgd(library)
        others = [kind(library, "ExponentialLR")(optimizer, 0.95)] if chained else []
        scheduler = kind(library, name)(optimizer, **settings)
        seen, state = rates([*others, scheduler]), scheduler.state_dict()
        state.pop("_get_lr_called_within_step", None)  # PyTorch's flag for a warning
        return seen, dict(sorted(state.items()))

    agree(torch, run)


@each(SCHEDULES + PLATEAUS)
def test_either_library_resumes_the_other(name, settings, torch):
    for source, target in ((microtorch, torch), (torch, microtorch)):
        first, second = (kind(library, name)(sgd(library), **settings) for library in (source, target))
        rates([first], METRICS[:6])
        second.optimizer.load_state_dict(first.optimizer.state_dict())
        second.load_state_dict(copy.deepcopy(first.state_dict()))
        assert second.get_last_lr() == first.get_last_lr()
        assert_same(rates([second], METRICS[6:]), rates([first], METRICS[6:]), rtol=1e-12, atol=1e-15)


@each(SCHEDULES)
def test_resuming_by_last_epoch_and_jumping_to_an_epoch(name, settings, torch):
    def run(library):
        optimizer = sgd(library)
        rates([kind(library, name)(optimizer, **settings)], METRICS[:3])
        resumed = kind(library, name)(optimizer, **settings, last_epoch=2)
        seen = rates([resumed])
        resumed.step(7)
        return seen, resumed.get_last_lr(), resumed.last_epoch

    agree(torch, run)


@pytest.mark.parametrize("base", ["LRScheduler", "_LRScheduler"])
def test_a_users_subclass_and_a_tensor_rate(base, torch):
    def run(library):
        class Warmup(kind(library, base)):
            def get_lr(self):
                return [rate * min(1, (self.last_epoch + 1) / 4) for rate in self.base_lrs]

        rate = library.tensor(0.5)
        return [last for last, _ in rates([Warmup(sgd(library, rate))])], rate

    agree(torch, run)


def test_a_plateau_covers_a_group_added_later(torch):
    def run(library):
        scheduler = kind(library, "ReduceLROnPlateau")(sgd(library), patience=0)
        scheduler.optimizer.add_param_group({"params": library.ones(1, requires_grad=True)})
        return rates([scheduler])

    agree(torch, run)


def test_a_callable_objects_attributes_are_restored():
    saved, fresh = (kind(microtorch, "LambdaLR")(sgd(microtorch), Decay(base)) for base in (0.5, 0.9))
    fresh.load_state_dict(saved.state_dict())
    assert rates([fresh]) == rates([saved])


@each(REFUSED)
def test_refusals(name, settings, torch):
    got = outcome(microtorch, lambda: kind(microtorch, name)(sgd(microtorch), **settings))
    assert got == outcome(torch, lambda: kind(torch, name)(sgd(torch), **settings))
