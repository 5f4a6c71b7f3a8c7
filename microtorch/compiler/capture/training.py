"""A backward pass and an optimizer's step, as functions of their arguments alone, so that each can be one event."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from microtorch.arrays.array_mode import array_mode
from microtorch.compiler.capture.operands import Fixed
from microtorch.compiler.program.tracers import Number, Tracer
from microtorch.engine.tensor import wrap
from microtorch.extensions import differentiate
from microtorch.extensions.passes import FullPass
from microtorch.optim.optimizer import learning_rate
from microtorch.tensors import Tensor

_PLAIN = {bool, int, float, tuple, type(None), np.float64}


def backward(output: Tensor, gradient: Tensor | None, retain_graph: bool, *leaves_and_grads: Any) -> list[Any]:
    """The `.grad` that each leaf has after `output.backward()`, given the one that it had before."""
    backward_pass, grads = FullPass(retain_graph), []
    found = backward_pass.gradients([differentiate.seed_for(output, gradient, create_graph=False)])
    for leaf, grad in zip(leaves_and_grads[::2], leaves_and_grads[1::2]):
        holder = wrap(leaf._array)
        holder._grad = grad
        if leaf._node in found:
            backward_pass.store(holder, found[leaf._node])
        grads.append(holder._grad)
    return grads


def arguments_for(optimizer: Any) -> list[Any] | None:
    """The arguments for which `step` does what `optimizer.step()` would; or None while it is setting up its state."""
    layout, tensors, names = [], [], tuple([name for name in optimizer.defaults if name != "lr"])
    for position, group in enumerate(optimizer.param_groups):
        lots, settings = optimizer._mt_lots(group), tuple(map(group.get, names))
        if type(group.get("betas")) is list:
            settings = tuple([tuple(one) if type(one) is list else one for one in settings])
        if lots is None or not _PLAIN.issuperset(map(type, [*settings, *group.get("betas", ())])):
            return None
        for params, state in lots:
            layout.append((position, names, settings, len(params), len(state)))
            tensors += params
            tensors += [param._grad for param in params]
            tensors += state
    rates = np.array([learning_rate(group) for group in optimizer.param_groups], np.float64)
    return [type(optimizer), Fixed(layout), rates, *tensors] if tensors else None


def step(kind: Any, layout: Sequence[tuple[Any, ...]], rates: Any, *tensors: Tensor) -> None:
    """The step of an optimizer of class `kind`. For each lot in `layout` come its parameters, gradients and state."""
    optimizer, rest = object.__new__(kind), iter(tensors)
    for position, names, settings, param_count, state_count in layout:
        params = [wrap(next(rest)._array) for _ in range(param_count)]
        for param in params:
            param._grad = next(rest)
        group = dict(zip(names, settings), params=params)
        group["lr"] = Number(rates[position]) if isinstance(rates, Tracer) else float(rates[position])
        array_mode().run(optimizer._mt_update_lot, group, [next(rest) for _ in range(state_count)])
