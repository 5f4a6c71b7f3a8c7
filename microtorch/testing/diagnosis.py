"""The report of a failed gradient check, with a guess at the mistake."""

from __future__ import annotations

import numpy as np

from microtorch.testing.probe import Probe, element_name


class GradcheckError(RuntimeError):
    """Autograd and finite differences disagree."""


def report(probe: Probe, name: str, row: int, element: int, analytic: float, numeric: float, hint: str) -> str:
    """Which slope is wrong, and by how much."""
    input_element = element_name(name, probe.inputs[name], element)
    lines = [
        f"Jacobian mismatch for {probe.output_element(row)} with respect to {input_element}",
        f"  analytic (autograd):           {analytic + 0:.8g}",
        f"  numeric (finite differences):  {numeric + 0:.8g}",
    ]
    return "\n".join([*lines, f"  hint: {hint}"] if hint else lines)


def guess(analytic: np.ndarray, numeric: np.ndarray, copies: float) -> str:
    """What the pattern in two Jacobians suggests. Each input element stands for `copies` output elements."""
    known = np.isfinite(numeric)
    if not np.isfinite(analytic[known]).all():
        return "the gradient is not finite: look for 0/0 or 0 * inf, also in the unused branch of a where()"
    analytic, numeric = np.where(known, analytic, 0), np.where(known, numeric, 0)
    tolerance = 1e-4 * max(np.abs(numeric).max(), np.abs(analytic).max())

    def close(a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
        return np.abs(a - b) <= tolerance

    if not analytic.any():
        return "no gradient arrives: look for a detach(), .data, .item() or NumPy call, or a rule that gives None"
    if len(analytic) > 1 and close(analytic, analytic[0]).all() and not close(numeric, numeric[0]).all():
        return "the gradient is the same for every output: is the incoming gradient ignored, or summed too early?"
    factor = (analytic * numeric).sum() / (numeric * numeric).sum() if (numeric * numeric).any() else 0.0
    if factor and close(analytic, factor * numeric).all():
        if abs(factor + 1) < 1e-4:
            return "the sign is flipped"
        averaged = copies > 1 and abs(factor * copies - 1) < 1e-4
        suspect = ", as if a broadcast dimension were averaged instead of summed" if averaged else ""
        return f"the gradient is off by a constant factor of {factor:.4g}{suspect}"
    if copies > 1 and (close(analytic, numeric) | close(analytic, 0)).all():
        return "only some outputs contribute: is a sum over a broadcast dimension missing?"
    if analytic.shape == numeric.T.shape and close(analytic, numeric.T).all():
        return "the Jacobian is transposed: is a .T or an inverse permutation missing?"
    return ""
