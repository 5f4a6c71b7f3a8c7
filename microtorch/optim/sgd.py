"""Stochastic gradient descent."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

from microtorch.arrays import Array, pieces
from microtorch.arrays.kernels import full, number_for
from microtorch.engine.tensor import wrap
from microtorch.engine.versions import stamp
from microtorch.extensions.inplace import edit
from microtorch.optim.optimizer import Group, Optimizer, Params, fill_in, python_number, require_nonnegative
from microtorch.tensors import Tensor


class SGD(Optimizer):
    """Steps against the gradient: `parameter -= lr * grad`, optionally with momentum and weight decay.

    >>> import microtorch as torch
    >>> weight = torch.ones(1, requires_grad=True)
    >>> optimizer = torch.optim.SGD([weight], lr=0.1)
    >>> (weight * 3).backward()
    >>> optimizer.step()
    >>> weight
    tensor([0.7000], requires_grad=True)
    """

    _mt_needs = ("lr", "momentum", "dampening", "weight_decay")
    _mt_ignored_hooks: ClassVar = {"_init_group": "step"}

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        require_nonnegative(lr=lr, momentum=momentum, weight_decay=weight_decay)
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        options = {
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": False,
            "fused": fused,
        }
        super().__init__(params, settings | options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        fill_in(self, nesterov=False, maximize=False, foreach=None, differentiable=False, fused=False)

    def _mt_lots(self, group: Group) -> list[tuple[list[Tensor], list[Tensor]]] | None:
        params = [param for param in group["params"] if param._grad is not None]
        if not group["momentum"]:
            return [(params, [])]
        velocities: list[Any] = [self.state.get(param, {}).get("momentum_buffer") for param in params]
        return None if any(velocity is None for velocity in velocities) else [(params, velocities)]

    def _mt_update_lot(self, group: Group, state: list[Tensor]) -> None:
        self.state = {param: {"momentum_buffer": velocity} for param, velocity in zip(group["params"], state)}
        self._mt_update(group)

    def _mt_update(self, group: Group) -> None:
        lr, is_plain = python_number(group["lr"]), not (group["momentum"] or group["weight_decay"] or group["maximize"])
        for param in group["params"]:
            if param._grad is None:
                continue
            values, grad = stamp(param._array), param._grad._array
            if not is_plain:
                self._mt_update_in_general(param, lr, group)
            elif values.size == 1:  # NumPy is slow to change one element in place
                values[...] = values - number_for(values, lr) * grad
            else:
                values -= number_for(values, lr) * grad

    def _mt_update_in_general(self, param: Tensor, lr: float, group: Group) -> None:
        values, grad, momentum = param._array, param._grad._array, python_number(group["momentum"])
        velocity, dampening = None, group["dampening"]
        if momentum:
            state = self.state[param]
            if state.get("momentum_buffer") is None:  # it starts as the first gradient, undamped
                state["momentum_buffer"], dampening = wrap(full(values, values.shape, 0)), 0
            velocity = edit(state["momentum_buffer"])
        if values.size < pieces.PIECE:
            _descend(group, lr, momentum, dampening, values, grad, velocity)
        else:
            arrays = [one for one in (values, grad, velocity) if one is not None]
            pieces.change(functools.partial(_descend, group, lr, momentum, dampening), *arrays)


def _descend(
    group: Group, lr: float, momentum: float, dampening: float, values: Array, grad: Array, velocity: Array = None
) -> None:
    grad = -grad if group["maximize"] else grad
    if group["weight_decay"]:
        grad = grad + float(group["weight_decay"]) * values
    if velocity is not None:
        velocity *= number_for(velocity, momentum)
        velocity += (1 - float(dampening)) * grad if dampening else grad
        grad = grad + momentum * velocity if group["nesterov"] else velocity
    values -= number_for(values, lr) * grad
