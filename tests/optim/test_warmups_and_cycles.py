"""The schedulers that warm up, restart and cycle: their rates and saved state are PyTorch's."""

import copy

import pytest
from both import Raised, assert_same, outcome

import microtorch

SCHEDULES = {
    "constant": lambda s, o: s.ConstantLR(o, 0.5, 3),
    "linear": lambda s, o: s.LinearLR(o, 0.1, 0.8, 4),
    "to zero": lambda s, o: s.LinearLR(o, 1.0, 0.0, 5),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    "cycle": lambda s, o: s.OneCycleLR(o, [1.0, 0.5], 14),
    "three phases": lambda s, o: s.OneCycleLR(o, 1.0, None, 2, 7, 0.25, "linear", three_phase=True),
    "no momentum": lambda s, o: s.OneCycleLR(o, 1.0, 14, cycle_momentum=False),
    "warm-up": lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 9)], [4]),
    "three": lambda s, o: s.SequentialLR(
        o, [s.ConstantLR(o), s.ExponentialLR(o, 0.9), s.CosineAnnealingWarmRestarts(o, 2)], [2, 8]
    ),
}


def optimizer_of(library, name="SGD"):
    groups = [{"params": [library.zeros(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.3)]
    return getattr(library.optim, name)(groups)


def history(library, make, name):
    """The settings and the state at each step. Half way, a new optimizer and scheduler resume from the saved ones."""
    scheduler, found = make(library.optim.lr_scheduler, optimizer := optimizer_of(library, name)), []
    for step in range(14):
        if step == 6:
            saved = copy.deepcopy([optimizer.state_dict(), scheduler.state_dict()])
            scheduler = make(library.optim.lr_scheduler, optimizer := optimizer_of(library, name))
            optimizer.load_state_dict(saved[0])
            scheduler.load_state_dict(saved[1])
        optimizer.step()
        scheduler.step()
        found.append(copy.deepcopy([optimizer.state_dict()["param_groups"], scheduler.state_dict()]))
    return comparable(found)


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(value[key]) for key in sorted(value)}
    if isinstance(value, (list, tuple)):
        return list(map(comparable, value))
    return float(value) if type(value) is int else value


@pytest.mark.parametrize("name", ["SGD", "Adam"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_rates_momenta_and_state_are_pytorchs(schedule, name, torch):
    assert_same(*(history(library, SCHEDULES[schedule], name) for library in (microtorch, torch)), 1e-12, 1e-15)


@pytest.mark.parametrize("growth", [1, 2])
def test_restarts_follow_fractions_of_an_epoch(growth, torch):
    def rates(library):
        scheduler = library.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer_of(library), 2, growth)
        return [(scheduler.step(quarter / 4), scheduler.get_last_lr()) for quarter in [*range(70), 3]]

    assert_same(*(outcome(library, lambda library=library: rates(library)) for library in (microtorch, torch)), 1e-12)


@pytest.mark.parametrize(
    "make",
    [
        lambda s, o: s.LinearLR(o, 0.0),
        lambda s, o: s.OneCycleLR(o, 1.0),
        lambda s, o: [cycle.step() for cycle in [s.OneCycleLR(o, 1.0, 10)] * 11],
        lambda s, o: s.SequentialLR(o, [s.LinearLR(o)], [1]),
        lambda s, o: s.CosineAnnealingWarmRestarts(o, 2.5),
    ],
)
def test_bad_settings_are_refused(make):
    result = outcome(microtorch, lambda: make(microtorch.optim.lr_scheduler, optimizer_of(microtorch)))
    assert result == Raised(ValueError())
