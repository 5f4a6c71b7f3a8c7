"""Optimizers that scale each element's step by running averages of its past gradients."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from microtorch.arrays import Array, pieces
from microtorch.arrays.kernels import number_for
from microtorch.extensions.inplace import edit
from microtorch.optim.optimizer import Group, Optimizer, Params, fill_in, python_number, require_nonnegative
from microtorch.optim.packing import Pack, packs_of
from microtorch.tensors import Tensor
from microtorch.tensors.creation import full_like, tensor

__all__ = ["Adam", "AdamW", "RMSprop", "Adadelta", "Adagrad"]


class _Adaptive(Optimizer):
    """A subclass names its running averages, and says how far to move given them."""

    _mt_packs: Mapping[int, tuple[list[Any], list[Pack]]] = {}  # by the id of their group
    _mt_ignored_hooks: ClassVar = {"_init_group": "step"}

    def __init__(self, params: Params, settings: dict[str, Any]) -> None:
        require_nonnegative(**{name: settings[name] for name in ("lr", "eps", "weight_decay")})
        super().__init__(params, settings)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._mt_packs = {}  # copied views would no longer show their vectors
        fill_in(self, maximize=False, foreach=None, capturable=False, differentiable=False)
        for own in self.state.values():
            if isinstance(own, dict) and isinstance(own.get("step"), (int, float)):
                own["step"] = tensor(float(own["step"]))

    def _mt_averages(self, group: Group) -> list[str]:
        raise NotImplementedError

    def _mt_change(self, grad: Array, averages: dict[str, Array], step: float, group: Group) -> Array:
        """Update `averages` in place, and return what to subtract from the parameters."""
        raise NotImplementedError

    def _mt_update(self, group: Group) -> None:
        for pack in self._mt_current_packs(group):
            self._mt_update_pack(pack, group)

    def _mt_update_pack(self, pack: Pack, group: Group) -> None:
        decay, decoupled = float(group["weight_decay"]), group.get("decoupled_weight_decay")
        averages, step = list(map(edit, pack.vectors.values())), pack.count_step()

        def change_for(values: Array, grad: Array, *averages: Array) -> Array:
            grad = -grad if group["maximize"] else grad
            if decay and not decoupled:
                grad = grad + decay * values
            change = self._mt_change(grad, dict(zip(pack.vectors, averages)), step, group)
            if decay and decoupled:
                change += python_number(group["lr"]) * decay * values
            return change

        def update(values: Array, *others: Array) -> None:
            values -= change_for(values, *others)

        if len(pack.params) == 1 and pieces.are_worth_it(pack.params[0]._array):
            pieces.change(update, edit(pack.params[0]).reshape(-1), pack.gradients(), *averages)
        else:
            pack.subtract(change_for(pack.values() if decay else None, pack.gradients(), *averages))

    def _mt_lots(self, group: Group) -> list[tuple[list[Tensor], list[Tensor]]] | None:
        packs = self._mt_known_packs(group)[1]
        return None if packs is None else [(pack.params, [pack.steps, *pack.vectors.values()]) for pack in packs]

    def _mt_update_lot(self, group: Group, state: list[Tensor]) -> None:
        self._mt_update_pack(Pack(group["params"], state[0], dict(zip(self._mt_averages(group), state[1:]))), group)

    def _mt_known_packs(self, group: Group) -> tuple[list[Any], list[Pack] | None]:
        """What the group's packs depend on, and the packs from last time if they still serve."""
        key = [self._mt_averages(group), *[id(param) for param in group["params"] if param._grad is not None]]
        known, packs = self._mt_packs.get(id(group), (None, []))
        return key, packs if key == known and all(pack.is_current(self.state) for pack in packs) else None

    def _mt_current_packs(self, group: Group) -> Iterable[Pack]:
        key, packs = self._mt_known_packs(group)
        if packs is None:
            params, names = [param for param in group["params"] if param._grad is not None], self._mt_averages(group)
            if len(set(params)) < len(params):  # the second update of a parameter must see the first
                return (pack for param in params for pack in packs_of([param], self.state, names))
            packs = packs_of(params, self.state, names)
            live = {id(one) for one in self.param_groups}
            self._mt_packs = {at: kept for at, kept in self._mt_packs.items() if at in live} | {id(group): (key, packs)}
        return packs


def _blend(average: Array, value: Array, keep: float) -> Array:
    """average = keep * average + (1 - keep) * value, in place."""
    average *= number_for(average, keep)
    average += number_for(average, 1 - keep) * value
    return average


class Adam(_Adaptive):
    """Steps along the mean gradient, divided by the root of the mean squared gradient.

    >>> import microtorch as torch
    >>> weight = torch.zeros(1, requires_grad=True)
    >>> optimizer = torch.optim.Adam([weight], lr=0.1)
    >>> for _ in range(200):
    ...     optimizer.zero_grad()
    ...     (weight - 3).square().backward()
    ...     optimizer.step()
    >>> round(weight.item(), 1)
    3.0
    """

    _mt_needs = ("lr", "betas", "eps", "weight_decay")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        if not (0 <= betas[0] < 1 and 0 <= betas[1] < 1):
            raise ValueError(f"Invalid betas: {betas}; each must be at least 0 and below 1")
        settings = {"lr": lr, "betas": tuple(betas), "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        options = {
            "maximize": maximize,
            "foreach": foreach,
            "capturable": False,
            "differentiable": False,
            "fused": fused,
        }
        super().__init__(params, settings | options | {"decoupled_weight_decay": decoupled_weight_decay})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        fill_in(self, amsgrad=False, fused=None, decoupled_weight_decay=False)

    def _mt_averages(self, group: Group) -> list[str]:
        return ["exp_avg", "exp_avg_sq", "max_exp_avg_sq"] if group["amsgrad"] else ["exp_avg", "exp_avg_sq"]

    def _mt_change(self, grad: Array, averages: dict[str, Array], step: float, group: Group) -> Array:
        beta1, beta2 = map(python_number, group["betas"])
        mean = _blend(averages["exp_avg"], grad, beta1)
        mean_square = _blend(averages["exp_avg_sq"], grad * grad, beta2)
        if group["amsgrad"]:
            mean_square = np.maximum(averages["max_exp_avg_sq"], mean_square, out=averages["max_exp_avg_sq"])
        # Both averages started at zero. Dividing each by 1 - beta^step undoes that bias.
        root = (1 - beta2**step) ** 0.5
        spread = np.sqrt(mean_square)
        spread += float(group["eps"]) * root
        change = mean / spread
        change *= python_number(group["lr"]) * root / (1 - beta1**step)
        return change


class AdamW(Adam):
    """`Adam`, with weight decay that shrinks the parameters directly instead of joining the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        options: dict[str, Any] = {
            "maximize": maximize,
            "foreach": foreach,
            "fused": fused,
            "decoupled_weight_decay": True,
        }
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True  # also for groups that Adam saved


class RMSprop(_Adaptive):
    """Steps along the gradient, divided by the root of the mean squared gradient."""

    _mt_needs = ("lr", "alpha", "eps", "weight_decay")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        require_nonnegative(alpha=alpha, momentum=momentum)
        settings = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
        }
        super().__init__(
            params, settings | {"capturable": False, "foreach": foreach, "maximize": maximize, "differentiable": False}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        fill_in(self, momentum=0, centered=False)

    def _mt_averages(self, group: Group) -> list[str]:
        return ["square_avg", *["momentum_buffer"] * bool(group["momentum"]), *["grad_avg"] * group["centered"]]

    def _mt_change(self, grad: Array, averages: dict[str, Array], step: float, group: Group) -> Array:
        spread = _blend(averages["square_avg"], grad * grad, float(group["alpha"]))
        if group["centered"]:
            spread = spread - _blend(averages["grad_avg"], grad, float(group["alpha"])) ** 2
        direction = grad / (np.sqrt(spread) + float(group["eps"]))
        if group["momentum"]:
            velocity = averages["momentum_buffer"]
            velocity *= python_number(group["momentum"])
            velocity += direction
            direction = velocity
        return python_number(group["lr"]) * direction


class Adadelta(_Adaptive):
    """`RMSprop`, with the size of recent steps in place of a learning rate."""

    _mt_needs = ("lr", "rho", "eps", "weight_decay")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        if not 0 <= rho <= 1:
            raise ValueError(f"Invalid rho: {rho}; it must be between 0 and 1")
        settings = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, settings | {"capturable": False, "foreach": foreach, "differentiable": False})

    def _mt_averages(self, group: Group) -> list[str]:
        return ["square_avg", "acc_delta"]

    def _mt_change(self, grad: Array, averages: dict[str, Array], step: float, group: Group) -> Array:
        rho, eps = float(group["rho"]), float(group["eps"])
        mean_square = _blend(averages["square_avg"], grad * grad, rho)
        delta = np.sqrt(averages["acc_delta"] + eps) / np.sqrt(mean_square + eps) * grad
        _blend(averages["acc_delta"], delta * delta, rho)
        return python_number(group["lr"]) * delta


class Adagrad(_Adaptive):
    """Steps along the gradient, divided by the root of the sum of all squared gradients so far."""

    _mt_needs = ("lr", "lr_decay", "eps", "weight_decay")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        require_nonnegative(lr_decay=lr_decay, initial_accumulator_value=initial_accumulator_value)
        settings = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        options = {"foreach": foreach, "maximize": maximize, "differentiable": False, "fused": fused}
        super().__init__(params, settings | {"initial_accumulator_value": initial_accumulator_value} | options)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        for param in param_group["params"]:  # as in PyTorch, the sums exist before the first step
            self.state[param].update(step=tensor(0.0), sum=full_like(param, self.defaults["initial_accumulator_value"]))

    def _mt_averages(self, group: Group) -> list[str]:
        return ["sum"]

    def _mt_change(self, grad: Array, averages: dict[str, Array], step: float, group: Group) -> Array:
        total = averages["sum"]
        total += grad * grad
        rate = python_number(group["lr"]) / (1 + (step - 1) * float(group["lr_decay"]))
        return rate * (grad / (np.sqrt(total) + float(group["eps"])))
