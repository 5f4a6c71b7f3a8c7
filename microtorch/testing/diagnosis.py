"""The report of a failed gradient check, with a hint at the mistake."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from microtorch.testing.probe import Probe, element_name

_BLOCK = 32  # rows and columns of the Jacobian that a hint looks at
_OTHER_POINTS = 8


class GradcheckError(RuntimeError):
    """Autograd and finite differences disagree."""


class Fault(NamedTuple):
    """A wrong slope of output `row`. It `is_undefined` if autograd gave nan or inf where the function is smooth."""

    input: str
    row: int
    element: int
    analytic: float
    numeric: float
    is_undefined: bool = False


def report(probe: Probe, fault: Fault, with_hint: bool = True) -> str:
    """Which slope is wrong, and by how much."""
    input_element = element_name(fault.input, probe.inputs[fault.input], fault.element)
    lines = [
        f"Jacobian mismatch for {probe.output_element(fault.row)} with respect to {input_element}",
        f"  analytic (autograd):           {fault.analytic + 0:.8g}",
        f"  numeric (finite differences):  {fault.numeric + 0:.8g}",
    ]
    hint = with_hint and _hint(probe, fault)
    return "\n".join([*lines, f"  hint: {hint}"] if hint else lines)


def _hint(probe: Probe, fault: Fault) -> str:
    """A pattern that holds at the fault and at other points. At one point, any two slopes differ by some factor."""
    if not np.isfinite(fault.analytic):
        return "the gradient is not finite: look for 0/0 or 0 * inf, also in the unused branch of a where()"
    elements = probe.inputs[fault.input].numel()
    rows, columns = _block_around(fault.row, probe.size), _block_around(fault.element, elements)

    def jacobians(at: Probe) -> list[np.ndarray]:
        numeric = np.array([at.numeric_or_nan(fault.input, column, 1, 1e-6)[rows] for column in columns]).T
        return [at.jacobian_rows(rows)[fault.input][:, columns], numeric]

    rng, found = np.random.default_rng(0), [jacobians(probe)]
    near, far = (lambda x: x * rng.uniform(0.5, 1.5, x.shape)), (lambda x: rng.uniform(-2, 2, x.shape))
    for move in [near, far, far, far] * (_OTHER_POINTS // 4):
        with probe.moved(move) as there:
            if there is not None and there.size == probe.size:
                found.append(jacobians(there))
    both = np.array(found).swapaxes(0, 1)
    analytic, numeric = np.where(np.isfinite(both).all(0), both, 0)
    return _pattern(analytic, numeric, fault, probe.size / elements) if numeric[1:].any() else ""


def _block_around(index: int, size: int) -> range:
    start = max(0, min(index, size - 1) - _BLOCK + 1)
    return range(start, min(start + _BLOCK, size))


def _pattern(analytic: np.ndarray, numeric: np.ndarray, fault: Fault, copies: float) -> str:
    """What Jacobians [point, row, column] suggest. Each input element stands for `copies` output elements."""
    noise = 1e-7 * np.abs(numeric).max((1, 2), keepdims=True)

    def close(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.abs(a - b) <= 1e-5 * np.abs(b) + noise

    wrong = ~close(analytic, numeric)
    if not wrong[0].any():  # the blocks do not show the fault
        return ""
    if not analytic.any():
        return "no gradient arrives: look for a detach(), .data, .item() or NumPy call, or a rule that gives None"
    if close(analytic, analytic[:, :1]).all() and not close(numeric, numeric[:, :1]).all():
        return "the gradient is the same for every output: is the incoming gradient ignored, or summed too early?"
    factor = fault.analytic / fault.numeric if fault.numeric else 0
    if factor and close(analytic, factor * numeric).all():
        if abs(factor + 1) < 1e-5:
            return "the sign is flipped"
        averaged = copies > 1 and abs(factor * copies - 1) < 1e-5
        suspect = ", as if a broadcast dimension were averaged instead of summed" if averaged else ""
        return f"the gradient is off by a constant factor of {factor:.6g}{suspect}"
    missing = wrong.any(0)
    if copies > 1 and not analytic[:, missing].any() and analytic[:, :, missing.any(0)].any():
        return "only some outputs contribute: is a sum over a broadcast dimension missing?"
    if analytic.shape == numeric.mT.shape and close(analytic, numeric.mT).all():
        return "the Jacobian is transposed: is a .T or an inverse permutation missing?"
    return ""
