"""Judging gradients at one point, with no fixed tolerance to tune.

A slope that disagrees with a first finite difference gets two more chances. It is measured again at many step
sizes, which also shows how far the measurement can be trusted. And it is checked at a point nearby: a kink, such as
`relu` at 0 or a tie in `max`, is gone there, while a wrong rule is still wrong.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from microtorch.arrays import devices
from microtorch.autograd.diagnosis import guess, report
from microtorch.autograd.probe import Probe, flat, restored

_STEP = 1e-6
_STEPS = 1e-2 / 3.7 ** np.arange(12)
_ROUNDING = 8 * np.finfo(np.float64).eps
_ZERO = 1e-12  # what rounding leaves of terms that cancel, where the measured slope is zero
_MOST_ELEMENTS = 32  # of each input, and of the outputs, compared one by one at a point


class Verdict:
    """The outcome at one point: a `fault` or None, and how many slopes could be `measured`."""

    def __init__(self, make_probe: Callable[[], Probe], rtol: float) -> None:
        self.rtol, self.measured, self.undefined = rtol, 0, False
        probe = make_probe()
        self.rng = np.random.default_rng(list(np.nan_to_num(flat(list(probe.inputs.values()))[:8]).view(np.uint64)))
        self.fault = self._first_fault(probe)
        if self.fault is not None and not self.undefined:
            with restored(list(probe.inputs.values())):
                self._shift(probe)
                try:
                    nearby = make_probe()
                except (ValueError, RuntimeError):
                    return  # the shift left the function's domain
                if self._first_fault(nearby) is None:
                    self.fault = None

    def _shift(self, probe: Probe) -> None:
        for input in probe.inputs.values():
            values = devices.to_host(input._array)
            shift = self.rng.uniform(-1e-3, 1e-3, values.shape) * np.where(values == 0, 1, np.abs(values))
            input._array[...] = devices.move(np.asarray(values + shift), devices.library_of(input._array))

    def _sample(self, count: int) -> np.ndarray:
        return np.arange(count) if count <= _MOST_ELEMENTS else np.sort(self.rng.choice(count, _MOST_ELEMENTS, False))

    def _first_fault(self, probe: Probe) -> str | None:
        rows, values = self._sample(probe.size), flat(probe.outputs)
        jacobians, weights = probe.jacobian_rows(rows.tolist()), np.zeros((0, probe.size))
        if len(rows) < probe.size:  # one more row, a random sum, covers the outputs that were passed over
            weights = self.rng.uniform(0.5, 1.5, (1, probe.size))
            jacobians = {name: np.vstack([jacobians[name], row]) for name, row in probe.analytic(weights[0]).items()}

        def chosen(vector: np.ndarray) -> np.ndarray:
            return np.concatenate([vector[rows], weights @ vector])

        sizes = chosen(np.abs(values))
        for name, jacobian in jacobians.items():
            elements = self._sample(jacobian.shape[1])
            if not jacobian.size:
                continue
            scales = np.maximum(1, np.abs(flat([probe.inputs[name]])[elements]))
            analytic = jacobian[:, elements]
            numeric = np.array(
                [chosen(probe.numeric(name, at, _STEP * scale)) for at, scale in zip(elements, scales)]
            ).T
            known = np.isfinite(numeric) & np.isfinite(sizes)[:, None]
            self.measured += int(known.sum())
            # Where some output is inf or nan, 0 * inf spoils the other outputs' gradients too.
            known &= np.isfinite(analytic) | known.all(axis=0)
            doubtful = known & ~(np.abs(analytic - numeric) <= self.rtol * np.abs(numeric))
            for column in np.flatnonzero(doubtful.any(axis=0)):
                steps = _STEPS * scales[column]
                slopes = np.array([chosen(_slopes_or_nan(probe, name, elements[column], step)) for step in steps])
                for row in np.flatnonzero(doubtful[:, column]):
                    claimed = analytic[row, column]
                    best = self._contradiction(claimed, slopes[:, row], _ROUNDING * sizes[row] / steps)
                    if best is not None:
                        self.undefined = not np.isfinite(claimed) and _is_smooth(probe, name, elements[column], values)
                        hint = guess(analytic[: len(rows)], numeric[: len(rows)], probe.size / jacobian.shape[1])
                        place = rows[row] if row < len(rows) else probe.size
                        return report(probe, name, place, elements[column], claimed, best, hint)
        return None

    def _contradiction(self, claimed: float, slopes: np.ndarray, rounding: np.ndarray) -> float | None:
        """The most trustworthy of `slopes`, if that rules out the `claimed` one."""
        if (np.abs(claimed - slopes) <= self.rtol * np.abs(slopes)).any():
            return None
        # A measurement is as good as its agreement with those at the next larger and smaller step.
        changes = np.abs(np.diff(slopes))
        errors = np.nan_to_num(4 * np.maximum(changes[:-1], changes[1:]) + rounding[1:-1], nan=np.inf, posinf=np.inf)
        slopes = slopes[1:-1]
        if np.nan_to_num(slopes).any():
            errors[slopes == 0] = np.inf  # that step was too small to change the output at all
        error, slope = errors.min(), slopes[errors.argmin()]
        allowed = error + self.rtol * abs(slope) + (_ZERO if abs(slope) <= error else 0)
        return None if error == np.inf or abs(claimed - slope) <= allowed else float(slope)


def _slopes_or_nan(probe: Probe, name: str, element: int, step: float) -> np.ndarray:
    try:
        return probe.numeric(name, element, step)
    except (ValueError, RuntimeError):  # a large step may leave the function's domain
        return np.full(probe.size, np.nan)


def _is_smooth(probe: Probe, name: str, element: int, values: np.ndarray) -> bool:
    """Whether the slopes to the left and to the right agree."""
    right, left = probe.nudged(name, element, _STEP) - values, values - probe.nudged(name, element, -_STEP)
    return bool(np.allclose(right / _STEP, left / _STEP, rtol=1e-3, atol=1e-4))
