"""Schedulers, which change an optimizer's learning rates as training goes on.

Most derive the next rate from the current one, so several can drive one optimizer. Their attributes are their saved
state, and have PyTorch's names so that checkpoints fit both libraries.
"""

from __future__ import annotations

import bisect
import inspect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsFloat

from microtorch.arrays import errors
from microtorch.compat import unsupported as _unsupported
from microtorch.optim.optimizer import Optimizer
from microtorch.tensors import Tensor

__all__ = [
    "LRScheduler", "LambdaLR", "StepLR", "MultiStepLR", "ExponentialLR", "CosineAnnealingLR", "ReduceLROnPlateau",
    "ConstantLR", "LinearLR", "SequentialLR", "CosineAnnealingWarmRestarts", "OneCycleLR",
]  # fmt: skip


class LRScheduler:
    """The base of all schedulers. A subclass defines `get_lr`, usually from `base_lrs` and `last_epoch`."""

    _is_initial = _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = _checked(optimizer)
        for group, rate in zip(optimizer.param_groups, self._mt_rates()):
            if last_epoch == -1:
                group.setdefault("initial_lr", rate)
            elif "initial_lr" not in group:
                raise KeyError(f"resuming at {last_epoch=} needs 'initial_lr': load the optimizer's state_dict first")
        self.base_lrs = self._mt_rates("initial_lr")
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[float]:
        """The rate of each group for `last_epoch`. This is for `step`; to see the rates, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def step(self, epoch: int | None = None) -> None:
        """Move on by one epoch. Call this after `optimizer.step()`."""
        if self._step_count == 1 and not self.optimizer._opt_called:
            errors.warn(
                "`lr_scheduler.step()` was called before `optimizer.step()`, so the first rate of the schedule is "
                "never used: step the optimizer first"
            )
        _warn_of_epoch(epoch)
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        # A closed form gives the rates for any epoch, whatever the current ones are.
        rule = self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)
        self._get_lr_called_within_step = True
        try:
            rates = rule()
        finally:
            self._get_lr_called_within_step = False
        self._mt_set_rates(rates)

    def get_last_lr(self) -> list[float]:
        """The rate of each group, as this scheduler last set it."""
        return self._last_lr

    def state_dict(self) -> dict[str, Any]:
        """What is needed to resume. The current rates are in the optimizer's own state dict."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume from saved state."""
        vars(self).update(state_dict)

    def _mt_rates(self, name: str = "lr") -> list[Any]:
        rates = [group[name] for group in self.optimizer.param_groups]
        return [rate.clone() if isinstance(rate, Tensor) else rate for rate in rates]

    def _mt_set_rates(self, rates: Iterable[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, _per_group("learning rates", list(rates), self.optimizer)):
            group["lr"] = group["lr"].fill_(float(rate)) if isinstance(group["lr"], Tensor) else rate
        self._last_lr = self._mt_rates()


class _LRScheduler(LRScheduler):
    """The old name of `LRScheduler`."""


class LambdaLR(LRScheduler):
    """Sets the rate to the initial one times `lr_lambda(epoch)`. Each group may have its own function."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = _per_group("lr_lambdas", lr_lambda, _checked(optimizer))
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        _warn_outside_step(self)
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas)]

    def state_dict(self) -> dict[str, Any]:
        """What is needed to resume. Functions are not saved, but the attributes of callable objects are."""
        attributes = [None if inspect.isroutine(factor) else dict(vars(factor)) for factor in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": attributes}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = _per_group("lr_lambdas", state_dict["lr_lambdas"], self.optimizer)
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})
        for factor, attributes in zip(self.lr_lambdas, saved):
            if attributes:
                vars(factor).update(attributes)


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        _warn_outside_step(self)
        due = self.last_epoch != 0 and self.last_epoch % self.step_size == 0
        return [rate * self.gamma if due else rate for rate in self._mt_rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self.gamma ** (self.last_epoch // self.step_size) for base in self.base_lrs]


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the epochs in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        _warn_outside_step(self)
        due = self.milestones.get(self.last_epoch)
        return [rate * self.gamma**due if due else rate for rate in self._mt_rates()]

    def _get_closed_form_lr(self) -> list[float]:
        passed = sum(count for epoch, count in self.milestones.items() if epoch <= self.last_epoch)
        return [base * self.gamma**passed for base in self.base_lrs]


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        _warn_outside_step(self)
        return [rate if self._is_initial else rate * self.gamma for rate in self._mt_rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self.gamma**self.last_epoch for base in self.base_lrs]


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` epochs. After that it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _mt_height(self, epoch: int) -> float:
        """The wave: 1 at epoch 0, and 0 at `T_max`."""
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2

    def get_lr(self) -> list[float]:
        _warn_outside_step(self)
        if self._is_initial:
            return self._mt_rates()
        before = self.last_epoch - 1
        if before % (2 * self.T_max) == self.T_max:  # at the trough there is nothing left to scale
            rise = (1 - math.cos(math.pi / self.T_max)) / 2
            return [rate + (base - self.eta_min) * rise for rate, base in zip(self._mt_rates(), self.base_lrs)]
        ratio = self._mt_height(self.last_epoch) / self._mt_height(before)
        return [self.eta_min + (rate - self.eta_min) * ratio for rate in self._mt_rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * self._mt_height(self.last_epoch) for base in self.base_lrs]


class ConstantLR(LRScheduler):
    """Multiplies the rate by `factor` for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"factor must be between 0 and 1, not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        _warn_outside_step(self)
        ratio = self.factor if self.last_epoch == 0 else 1 / self.factor if self.last_epoch == self.total_iters else 1
        return [rate * ratio for rate in self._mt_rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * (self.factor if self.last_epoch < self.total_iters else 1.0) for base in self.base_lrs]


class LinearLR(LRScheduler):
    """Multiplies the rate by a factor that goes evenly from `start_factor` to `end_factor` in `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"LinearLR needs 0 < {start_factor=} <= 1 and 0 <= {end_factor=} <= 1")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _mt_factor(self, epoch: int) -> float:
        share = min(epoch, self.total_iters) / self.total_iters
        return self.start_factor + (self.end_factor - self.start_factor) * share

    def get_lr(self) -> list[float]:
        _warn_outside_step(self)
        epoch = self.last_epoch
        if epoch and (self._is_initial or epoch > self.total_iters):
            return self._mt_rates()
        ratio = self._mt_factor(epoch) / self._mt_factor(epoch - 1) if epoch else self.start_factor
        return [rate * ratio for rate in self._mt_rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._mt_factor(self.last_epoch) for base in self.base_lrs]


class SequentialLR(LRScheduler):
    """Follows one scheduler after another. At each of the `milestones`, the next starts from its own epoch 0."""

    def __init__(
        self, optimizer: Optimizer, schedulers: list[LRScheduler], milestones: list[int], last_epoch: int = -1
    ) -> None:
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"{len(schedulers)} schedulers need one milestone between each two, not {milestones}")
        for scheduler in schedulers:
            if not hasattr(scheduler, "optimizer"):
                raise TypeError(f"SequentialLR needs schedulers, not a {type(scheduler).__name__}")
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError("SequentialLR cannot follow ReduceLROnPlateau, whose step() needs a metric")
            if scheduler.optimizer is not optimizer:
                raise ValueError("all the schedulers of a SequentialLR must drive its own optimizer")
        self._schedulers, self._milestones = schedulers, milestones
        self.last_epoch, self.optimizer = last_epoch + 1, optimizer
        # Each scheduler took a first step when it was made. Only that of the one in charge may stand.
        self._mt_set_rates(self._mt_rates("initial_lr"))
        self.recursive_undo()
        schedulers[bisect.bisect(milestones, 0)]._initial_step()
        self._last_lr = self._mt_rates()

    def recursive_undo(self, sched: Any = None) -> None:
        """Take back the first step of each scheduler within this one."""
        for scheduler in (sched or self)._schedulers:
            if hasattr(scheduler, "_schedulers"):
                self.recursive_undo(scheduler)
            else:
                scheduler.last_epoch -= 1

    def step(self) -> None:  # type: ignore[override]
        """Move on by one epoch."""
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            scheduler._update_lr(0)
        else:
            scheduler.step()
        self._last_lr = scheduler.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (count := len(state_dict["_schedulers"])) != len(self._schedulers):
            raise ValueError(f"the saved state is of {count} schedulers, not {len(self._schedulers)}")
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})
        for scheduler, saved in zip(self._schedulers, state_dict["_schedulers"]):
            scheduler.load_state_dict(saved)


class CosineAnnealingWarmRestarts(LRScheduler):
    """`CosineAnnealingLR` for `T_0` epochs, then again from the top, each time for `T_mult` times as long."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        _require_counts(T_0=T_0, T_mult=T_mult)
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch  # how far into the current wave, of `T_i` epochs
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        _warn_outside_step(self)
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Move on by one epoch, or to `epoch`, which may be a fraction."""
        if epoch is None:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        elif not 0 <= epoch < math.inf:
            raise ValueError(f"the epoch must be finite and not negative, but it is {epoch}")
        else:
            self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._update_lr(math.floor(epoch))


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and then lowers it almost to zero, while momentum does the opposite.

    Step it after every batch. With `three_phase`, the rate falls as quickly as it rose, and then on from there.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        peaks = _per_group("max_lrs", max_lr, _checked(optimizer))
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
            _require_counts(epochs=epochs, steps_per_epoch=steps_per_epoch)
            total_steps = epochs * steps_per_epoch
        _require_counts(total_steps=total_steps)
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be between 0 and 1, not {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f'anneal_strategy must be "cos" or "linear", not {anneal_strategy!r}')
        self.total_steps, self._schedule_phases = total_steps, _phases(total_steps, pct_start, three_phase)
        self._anneal_func_type, self.cycle_momentum = anneal_strategy, cycle_momentum
        settings = [
            {"initial_lr": peak / div_factor, "max_lr": peak, "min_lr": peak / div_factor / final_div_factor}
            for peak in peaks
        ]
        if cycle_momentum:
            if not optimizer.defaults.keys() & {"momentum", "betas"}:
                raise ValueError(f"{type(optimizer).__name__} has no momentum to cycle: pass cycle_momentum=False")
            self.use_beta1 = "betas" in optimizer.defaults
            for name, given in (("max_momentum", max_momentum), ("base_momentum", base_momentum)):
                for own, value in zip(settings, _per_group(f"{name}s", given, optimizer)):
                    own[name] = value
        if last_epoch == -1:
            for group, own in zip(optimizer.param_groups, settings):
                group.update(own)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        _warn_outside_step(self)
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR was stepped {self.last_epoch} times, but total_steps is {self.total_steps}")
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = self._mt_current(group, "momentum")
            group.update({"betas": (momentum, *group["betas"][1:])} if self.use_beta1 else {"momentum": momentum})
        return [self._mt_current(group, "lr") for group in self.optimizer.param_groups]

    def _mt_current(self, group: dict[str, Any], setting: str) -> float:
        ends = [0, *[phase["end_step"] for phase in self._schedule_phases]]
        at = next((at for at, end in enumerate(ends[1:]) if self.last_epoch <= end), len(ends) - 2)
        share = (self.last_epoch - ends[at]) / (ends[at + 1] - ends[at]) if ends[at + 1] != ends[at] else 1
        start, end = (group[self._schedule_phases[at][f"{edge}_{setting}"]] for edge in ("start", "end"))
        return _cosine(start, end, share) if self._anneal_func_type == "cos" else start + (end - start) * share


def _phases(steps: int, rising: float, three_phase: bool) -> list[dict[str, Any]]:
    """The phases of `OneCycleLR`: where each ends, and the names of the settings that it goes between."""
    low = (0, "initial_lr", "max_momentum")
    peak, back = (rising * steps - 1, "max_lr", "base_momentum"), (2 * rising * steps - 2, *low[1:])
    corners = [low, peak, *[back] * three_phase, (steps - 1, "min_lr", "max_momentum")]
    return [
        {"end_step": b[0], "start_lr": a[1], "end_lr": b[1], "start_momentum": a[2], "end_momentum": b[2]}
        for a, b in itertools.pairwise(corners)
    ]


def _cosine(start: float, end: float, share: float) -> float:
    """The value `share` of the way along half a cosine wave from `start` to `end`."""
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


def _require_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"{name} must be a positive integer, not {count!r}")


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has not improved for more than `patience` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: Sequence[float] | float = 0,
        eps: float = 1e-8,
    ) -> None:
        if factor >= 1:
            raise ValueError(f"factor must be below 1, not {factor}")
        self.optimizer = _checked(optimizer)
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.min_lrs = _per_group("min_lrs", min_lr, optimizer)
        self.default_min_lr = None if isinstance(min_lr, (list, tuple)) else min_lr
        self.last_epoch, self._last_lr = 0, self._mt_rates()
        self._init_is_better(mode=mode, threshold=threshold, threshold_mode=threshold_mode)
        self._reset()

    def _init_is_better(self, mode: str, threshold: float, threshold_mode: str) -> None:
        if mode not in ("min", "max"):
            raise ValueError(f'mode must be "min" or "max", not {mode!r}')
        if threshold_mode not in ("rel", "abs"):
            raise ValueError(f'threshold_mode must be "rel" or "abs", not {threshold_mode!r}')
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.mode_worse = math.inf if mode == "min" else -math.inf

    def _reset(self) -> None:
        self.best, self.num_bad_epochs, self.cooldown_counter = self.mode_worse, 0, 0

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._init_is_better(mode=self.mode, threshold=self.threshold, threshold_mode=self.threshold_mode)

    @property
    def in_cooldown(self) -> bool:
        """Whether the last reduction is so recent that bad epochs do not count yet."""
        return self.cooldown_counter > 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take note of this epoch's metric, such as the validation loss."""
        metric = float(metrics)
        _warn_of_epoch(epoch)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._is_better(metric, self.best):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._mt_rates()

    def _is_better(self, a: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return a < bar if self.mode == "min" else a > bar

    def _reduce_lr(self, epoch: int) -> None:
        rates = self._mt_rates()
        if len(rates) != len(self.min_lrs):  # a group was added
            if self.default_min_lr is None:
                raise RuntimeError(f"the optimizer now has {len(rates)} groups: give `min_lrs` one entry for each")
            self.min_lrs = [self.default_min_lr] * len(rates)
        lowered = [max(float(rate) * self.factor, floor) for rate, floor in zip(rates, self.min_lrs)]
        self._mt_set_rates(new if old - new > self.eps else old for old, new in zip(rates, lowered))


def _warn_of_epoch(epoch: int | None) -> None:
    if epoch is not None:
        errors.warn("the epoch argument of a scheduler's step() is deprecated: leave it out")


def _warn_outside_step(scheduler: LRScheduler) -> None:
    if not scheduler._get_lr_called_within_step:
        errors.warn("get_lr() works out a rate for step(), not the one in use: call get_last_lr()")


def _checked(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"a scheduler needs an Optimizer, not a {type(optimizer).__name__}")
    return optimizer


def _per_group(name: str, given: Any, optimizer: Optimizer) -> list[Any]:
    """One value for each parameter group, from one for all or from a list."""
    count = len(optimizer.param_groups)
    if not isinstance(given, (list, tuple)):
        return [given] * count
    if len(given) != count:
        raise ValueError(f"expected {count} {name}, one for each parameter group, but got {len(given)}")
    return list(given)


_unsupported.explain_missing_names(__name__)
