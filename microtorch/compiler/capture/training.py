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
from microtorch.optim.optimizer import Group, python_number
from microtorch.tensors import Tensor

REAL = frozenset({int, float, np.float64})
_PLAIN = REAL | {bool, tuple, type(None)}
LIVE_NUMBERS = 3  # for each group: its rate, and its momentum or its two betas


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


def live_setting(group: Group) -> str | None:
    """The setting that, like the rate, is an input of compiled code, because a cyclic scheduler keeps changing it."""
    return "betas" if "betas" in group else "momentum" if group.get("momentum") else None


def live_sources(group: str, position: int, setting: str | None) -> dict[int, str]:
    """For written code: an expression for each of a group's live numbers, by its place among all of them."""
    parts = {"betas": ["['betas'][0]", "['betas'][1]"], "momentum": ["['momentum']"], None: []}[setting]
    return {place: group + part for place, part in enumerate(["['lr']", *parts], LIVE_NUMBERS * position)}


def arguments_for(optimizer: Any) -> list[Any] | None:
    """The arguments for which `step` does what `optimizer.step()` would; or None while it is setting up its state."""
    layout, tensors, rates = [], [], list[float]()
    for position, group in enumerate(optimizer.param_groups):
        lots, live = optimizer._mt_lots(group), live_setting(group)
        names = tuple([name for name in optimizer.defaults if name not in ("lr", live)])
        settings = tuple(map(group.get, names))
        numbers = group["betas"] if live == "betas" else (group.get("momentum", 0), 0)
        if lots is None or len(numbers) != 2 or not _PLAIN.issuperset(map(type, [*settings, *numbers])):
            return None
        rates += python_number(group["lr"]), *numbers
        for params, state in lots:
            layout.append((position, live, names, settings, len(params), len(state)))
            tensors += params
            tensors += [param._grad for param in params]
            tensors += state
    return [type(optimizer), Fixed(layout), np.array(rates, np.float64), *tensors] if tensors else None


def step(kind: Any, layout: Sequence[tuple[Any, ...]], rates: Any, *tensors: Tensor) -> None:
    """The step of an optimizer of class `kind`. For each lot in `layout` come its parameters, gradients and state."""
    optimizer, rest = object.__new__(kind), iter(tensors)
    as_number: Any = _Setting if isinstance(rates, Tracer) else float
    for position, live, names, settings, param_count, state_count in layout:
        params = [wrap(next(rest)._array) for _ in range(param_count)]
        for param in params:
            param._grad = next(rest)
        lr, *numbers = map(as_number, rates.reshape(-1, LIVE_NUMBERS)[position])
        group = dict(zip(names, settings), params=params, lr=lr)
        if live is not None:
            group[live] = numbers if live == "betas" else numbers[0]
        array_mode().run(optimizer._mt_update_lot, group, [next(rest) for _ in range(state_count)])


class _Setting(Number):
    def __bool__(self) -> bool:  # type: ignore[override]
        return True  # only a momentum is asked, and one of zero is not live
