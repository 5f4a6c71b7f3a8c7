"""Judging gradients at one point, with no absolute tolerance to tune.

All of an input's elements are nudged at once, in a random direction. If the slope disagrees with autograd's, halving
the set of elements leads to one that is at fault. A disagreement must survive two tests. The slope is measured again
at many step sizes, which also shows how far it can be trusted. And the check is repeated at a point nearby: a kink,
such as `relu` at 0 or a tie in `max`, is gone there, while a wrong rule is still wrong.
"""

from __future__ import annotations

import numpy as np

from microtorch.testing.diagnosis import Fault
from microtorch.testing.probe import OUTSIDE_DOMAIN, Probe, flat

_STEP = 1e-6
_STEPS = 1e-2 / 3.7 ** np.arange(12)
_ROUNDING = 8 * np.finfo(np.float64).eps
_ZERO = 1e-12  # what rounding leaves of terms that cancel, where the measured slope is zero
_SATURATED = 1e-6  # of the largest slope, or of 1: at an extreme point, right rules such as sigmoid(x) - 1 lose this
_MOST_ROWS = 32  # output elements checked one by one; a random sum of all outputs covers the rest
_MOST_HALVINGS = 200


def judge(probe: Probe, rtol: float, is_extreme: bool) -> tuple[Fault | None, int]:
    """The fault at the current point, if there is one, and how many slopes could be measured."""
    here = _Inspection(probe, rtol, is_extreme)
    fault = here.first_fault()
    if fault is not None and not fault.is_undefined:
        with probe.moved(lambda x: x + here.rng.uniform(-1e-3, 1e-3, x.shape) * np.where(x == 0, 1, abs(x))) as nearby:
            if nearby is not None and _Inspection(nearby, rtol, is_extreme).first_fault() is None:
                fault = None
    return fault, here.measured


class _Inspection:
    def __init__(self, probe: Probe, rtol: float, is_extreme: bool) -> None:
        self.probe, self.rtol, self.is_extreme, self.measured = probe, rtol, is_extreme, 0
        self.rng = np.random.default_rng(flat(list(probe.inputs.values()))[:8].view(np.uint64).tolist())
        self.values = flat(probe.outputs)
        self.rows = np.sort(self.rng.permutation(probe.size)[:_MOST_ROWS])
        self.jacobians = probe.jacobian_rows(self.rows.tolist())
        self.weights = self.rng.uniform(0.5, 1.5, (int(probe.size > _MOST_ROWS), probe.size))
        for weights in self.weights:
            self.jacobians = {
                name: np.vstack([self.jacobians[name], row]) for name, row in probe.analytic(weights).items()
            }
        slopes = np.concatenate([jacobian.ravel() for jacobian in self.jacobians.values()])
        self.negligible = is_extreme * _SATURATED * np.abs(slopes[np.isfinite(slopes)]).max(initial=1)

    def checked(self, outputs: np.ndarray) -> np.ndarray:
        """A value for each row of the Jacobians, from one for each output element."""
        return np.concatenate([outputs[self.rows], self.weights @ outputs])

    def first_fault(self) -> Fault | None:
        for name, jacobian in self.jacobians.items():
            sizes = np.maximum(1, np.abs(flat([self.probe.inputs[name]])))
            direction = sizes * self.rng.uniform(0.5, 1, len(sizes)) * self.rng.choice([-1, 1], len(sizes))
            suspects = [np.arange(len(sizes))] if jacobian.size else []
            for _ in range(_MOST_HALVINGS):
                if not suspects:
                    break
                elements = suspects.pop()
                found = self.contradiction(name, elements, direction[elements])
                if found is not None and len(elements) == 1:
                    return self.fault(name, found[0], int(elements[0]), found[1] / direction[elements[0]])
                if found is not None:
                    suspects += np.array_split(elements, 2)[::-1]
        return None

    def contradiction(self, name: str, elements: np.ndarray, direction: np.ndarray) -> tuple[int, float] | None:
        """A row whose slope along `direction` is not what autograd claims, and that slope."""
        claimed, sizes = self.jacobians[name][:, elements] @ direction, self.checked(np.abs(self.values))
        rtol = self.rtol if len(elements) == 1 else self.rtol / 100  # a small slope must not hide among large ones
        first = self.checked(self.probe.numeric_or_nan(name, elements, direction, _STEP))
        known = np.isfinite(first) & np.isfinite(sizes)
        self.measured += int(known.sum())
        # Where some output is inf or nan, 0 * inf spoils the other outputs' gradients too.
        # At an extreme point, so does an overflow on the way to a finite output.
        known &= np.isfinite(claimed) | (known.all() and not self.is_extreme)
        negligible = self.negligible * np.abs(direction).max()
        doubtful = np.flatnonzero(known & ~(np.abs(claimed - first) <= rtol * np.abs(first) + negligible))
        if len(doubtful):
            slopes = np.array([self.checked(self.probe.numeric_or_nan(name, elements, direction, h)) for h in _STEPS])
            for row in doubtful:
                best = _ruling_out(claimed[row], slopes[:, row], _ROUNDING * sizes[row] / _STEPS + negligible, rtol)
                # At an extreme point a function may swing faster than any step can follow, so two must agree closely.
                if best is not None and (not self.is_extreme or np.isclose(slopes[:, row], best, 1e-3, 0).sum() > 1):
                    return int(row), best
        return None

    def fault(self, name: str, row: int, element: int, numeric: float) -> Fault:
        claimed, place = self.jacobians[name][row, element], self.rows[row] if row < len(self.rows) else self.probe.size
        # A pole may show only along another input, as for atan2 at the origin, or only in another output.
        is_undefined = not np.isfinite(claimed) and all(map(self.is_smooth, self.probe.inputs))
        return Fault(name, place, element, claimed, numeric, is_undefined)

    def is_smooth(self, name: str) -> bool:
        """Whether every output has the same slope to the left and to the right, when one input moves."""
        direction, steps = self.rng.uniform(0.5, 1, self.probe.inputs[name].numel()), (_STEP, -2 * _STEP)
        try:
            right, left = ((self.probe.nudged(name, ..., h * direction) - self.values) / h for h in steps)
        except OUTSIDE_DOMAIN:
            return False
        return bool(np.isfinite(right).all() and np.allclose(left, right, rtol=1e-3, atol=1e-4))


def _ruling_out(claimed: float, slopes: np.ndarray, rounding: np.ndarray, rtol: float) -> float | None:
    """The most trustworthy of `slopes`, which were measured at ever smaller steps, if it rules out `claimed`."""
    if (np.abs(claimed - slopes) <= rtol * np.abs(slopes)).any():
        return None
    # A measurement is as good as its agreement with those at the next larger and smaller step.
    changes = np.abs(np.diff(slopes))
    errors = np.nan_to_num(4 * np.maximum(changes[:-1], changes[1:]) + rounding[1:-1], nan=np.inf, posinf=np.inf)
    slopes = slopes[1:-1]
    if np.nan_to_num(slopes).any():
        errors[slopes == 0] = np.inf  # that step was too small to change the output at all
    error, slope = errors.min(), slopes[errors.argmin()]
    allowed = error + rtol * abs(slope) + (_ZERO if abs(slope) <= error else 0)
    return None if error == np.inf or abs(claimed - slope) <= allowed else float(slope)
