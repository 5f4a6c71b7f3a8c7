"""PyTorch's gradient checks: at one point, with a fixed step and tolerance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.extensions.inplace import require_writable
from microtorch.tensors import Tensor
from microtorch.testing.diagnosis import GradcheckError, guess, report
from microtorch.testing.probe import Probe


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compare autograd's gradients of `func(*inputs)` with central finite differences. Use float64 inputs."""
    return _passes(_probe(func, inputs), eps, atol, rtol, raise_exception)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """`gradcheck` for the gradients of `func`, which checks its second derivatives."""
    probe = _probe(func, inputs)
    incoming = [grad_outputs] if isinstance(grad_outputs, Tensor) else grad_outputs or probe.random_incoming()
    if not _passes(probe.of_gradients(incoming), eps, atol, rtol, raise_exception):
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


def _passes(probe: Probe, eps: float, atol: float, rtol: float, raise_exception: bool) -> bool:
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
        hint = guess(analytic, numeric, probe.size / analytic.shape[1])
        raise GradcheckError(report(probe, name, row, element, analytic[row, element], numeric[row, element], hint))
    return True
