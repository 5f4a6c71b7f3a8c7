"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Any, ClassVar

from microtorch.arrays import Array, kernels
from microtorch.engine.tensor import wrap
from microtorch.engine.versions import stamp
from microtorch.extensions.inplace import edit
from microtorch.optim.optimizer import Group, Optimizer, Params, fill_in, plain, require_nonnegative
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
        lr, is_plain = plain(group["lr"]), not (group["momentum"] or group["weight_decay"] or group["maximize"])
        for param in group["params"]:
            if param._grad is None:
                continue
            values = stamp(param._array)
            direction = param._grad._array if is_plain else self._mt_direction(param, group)
            change = kernels.number_for(values, lr) * direction
            if values.size == 1:  # NumPy is slow to change one element in place
                values[...] = values - change
            else:
                values -= change

    def _mt_direction(self, param: Tensor, group: Group) -> Array:
        values, momentum = param._array, plain(group["momentum"])
        grad = -param._grad._array if group["maximize"] else param._grad._array
        if group["weight_decay"]:
            grad = grad + float(group["weight_decay"]) * values
        if not momentum:
            return grad
        state = self.state[param]
        if state.get("momentum_buffer") is None:
            state["momentum_buffer"] = wrap(kernels.full(values, values.shape, grad))
            velocity = state["momentum_buffer"]._array
        else:
            velocity = edit(state["momentum_buffer"])
            velocity *= kernels.number_for(velocity, momentum)
            velocity += (1 - float(group["dampening"])) * grad if group["dampening"] else grad
        return grad + momentum * velocity if group["nesterov"] else velocity
