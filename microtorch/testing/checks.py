"""PyTorch's gradient checks: at one point, with a fixed step and tolerance."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.extensions.inplace import require_writable
from microtorch.tensors import Tensor
from microtorch.testing.diagnosis import Fault, GradcheckError, report
from microtorch.testing.probe import Probe


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Compare autograd's gradients of `func(*inputs)` with central finite differences. Use float64 inputs.

    `fast_mode` compares one random projection of each Jacobian, and all of it only if that differs. Two backward passes
    must agree to within `nondet_tol`. With `check_undefined_grad`, outputs that get no gradient must count as zeros.
    """
    return _passes(_probe(func, inputs), eps, atol, rtol, raise_exception, nondet_tol, check_undefined_grad, fast_mode)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    fast_mode: bool = False,
) -> bool:
    """`gradcheck` for the gradients of `func`, which checks its second derivatives."""
    probe = _probe(func, inputs)
    incoming = [grad_outputs] if isinstance(grad_outputs, Tensor) else grad_outputs or probe.random_incoming()
    if not _passes(
        probe.of_gradients(incoming), eps, atol, rtol, raise_exception, nondet_tol, check_undefined_grad, fast_mode
    ):
        return False
    if (complaint := probe.lost_path(incoming)) and raise_exception:
        raise GradcheckError(complaint)
    return not complaint


def _probe(func: Callable[..., Any], inputs: Any) -> Probe:
    args = tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)
    checked = {f"input {at}": arg for at, arg in enumerate(args) if isinstance(arg, Tensor) and arg.requires_grad}
    if not checked:
        raise ValueError("a gradient check needs at least one input with requires_grad=True")
    for tensor in checked.values():
        require_writable(tensor._array)
    probe = Probe(lambda: func(*args), checked)
    if not probe.outputs:
        raise ValueError("a gradient check needs a function that returns at least one floating-point tensor")
    return probe


def _passes(
    probe: Probe,
    eps: float,
    atol: float,
    rtol: float,
    raise_exception: bool,
    nondet_tol: float,
    check_undefined_grad: bool,
    fast_mode: bool,
) -> bool:
    random = np.random.default_rng(0)
    weights = random.uniform(0.5, 1, probe.size)
    together = probe.analytic(weights)
    if complaint := _inconsistency(probe, weights, together, nondet_tol, check_undefined_grad):
        if raise_exception:
            raise GradcheckError(complaint)
        return False
    directions = {name: random.uniform(-1, 1, len(grad)) for name, grad in together.items()}
    if fast_mode and all(
        np.isclose(together[name] @ along, weights @ probe.numeric(name, ..., along, eps), rtol, atol)
        for name, along in directions.items()
    ):
        return True
    for name, analytic in probe.jacobian_rows(range(probe.size)).items():
        columns = [probe.numeric(name, element, 1, eps) for element in range(analytic.shape[1])]
        numeric = np.array(columns).reshape(analytic.shape[::-1]).T
        wrong = np.argwhere(~np.isclose(analytic, numeric, rtol, atol))
        if not len(wrong):
            continue
        if not raise_exception:
            return False
        coarse = {one.dtype for one in (*probe.inputs.values(), *probe.outputs)} - {dtypes.float64}
        if coarse:
            raise GradcheckError(
                f"cannot tell whether the gradient is right: {coarse.pop()} is too coarse for finite differences "
                f"with eps={eps}. Convert the inputs, and any module, with .double()"
            )
        row, element = wrong[0]
        raise GradcheckError(report(probe, Fault(name, row, element, analytic[row, element], numeric[row, element])))
    return True


def _inconsistency(
    probe: Probe, weights: np.ndarray, together: dict[str, np.ndarray], nondet_tol: float, check_undefined_grad: bool
) -> str:
    for name, again in probe.analytic(weights).items():
        if not np.allclose(again, together[name], 0, nondet_tol, equal_nan=True):
            return f"two backward passes give {name} different gradients: if that is expected, raise nondet_tol"
    ends = np.cumsum([0, *(output.numel() for output in probe.outputs)])
    for start, end in itertools.pairwise(ends) if check_undefined_grad and len(probe.outputs) > 1 else ():
        try:
            probe.analytic(weights * (start <= np.arange(probe.size)) * (np.arange(probe.size) < end))
        except (TypeError, AttributeError) as error:
            return f"the backward pass fails when an output gets no gradient, which may then be None: {error}"
    return ""
