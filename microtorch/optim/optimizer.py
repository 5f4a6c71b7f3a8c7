"""What all optimizers share: groups of parameters, their settings, and state that can be saved."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from microtorch.arrays import errors
from microtorch.arrays.array_mode import array_mode
from microtorch.engine.graph import this_thread
from microtorch.extensions.grad_mode import enable_grad
from microtorch.nn.modules.overriding import refuse_overrides
from microtorch.ops.filling import clear_gradients
from microtorch.tensors import Tensor

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]


class Optimizer:
    """The base of all optimizers. `params` is tensors, or dicts that give a group its own settings."""

    _opt_called = False  # whether `step` has run, which a scheduler asks
    _mt_needs: tuple[str, ...] = ()  # settings without which a saved group must be another optimizer's
    _mt_ignored_hooks: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        refuse_overrides(cls, {"_optimizer_step_code": "step"} | cls._mt_ignored_hooks)
        if cls.step is not Optimizer.step and not hasattr(cls.step, "_mt_notes_calls"):
            cls.step = _noting_calls(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer needs an iterable of tensors, not one tensor: pass [tensor]")
        self.defaults = defaults
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Start optimizing `param_group["params"]`. Settings that the dict lacks take the optimizer's defaults."""
        if not isinstance(param_group, dict):
            raise TypeError(f"a parameter group must be a dict, not a {type(param_group).__name__}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("the parameters must come in a fixed order: use a list, not a set")
        items = [given] if isinstance(given, Tensor) else list(given)
        params = [item[1] if isinstance(item, tuple) else item for item in items]
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"an optimizer can only optimize tensors, not a {type(param).__name__}")
            if not param.is_leaf:
                raise ValueError("can't optimize a non-leaf Tensor: call requires_grad_() after .to() and the like")
        if not set(params).isdisjoint(self._mt_parameters()):
            raise ValueError("some parameters appear in more than one parameter group")
        names = [item[0] for item in items if isinstance(item, tuple)]
        is_named = bool(names) or "param_names" in param_group
        if 0 < len(names) < len(params) or any(("param_names" in group) != is_named for group in self.param_groups):
            raise ValueError("give names to all the parameters of an optimizer, or to none")
        if len(set(params)) < len(params):
            errors.warn("a parameter group has duplicate parameters, which each step updates twice")
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for name, default in self.defaults.items():
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)

    def _mt_parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients, which `backward()` would otherwise add to."""
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. A `closure` is called first, and its loss returned."""
        self._opt_called, loss = True, None
        if closure is not None:
            with enable_grad():
                loss = closure()
        if this_thread.interceptor is not None:
            this_thread.interceptor(update, (self,))
        else:
            update(self)
        return loss

    def _mt_update(self, group: Group) -> None:
        """Change one group's parameters. This works on plain arrays, as there is nothing to record."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def _mt_lots(self, group: Group) -> list[tuple[list[Tensor], list[Tensor]]] | None:
        """For `compile`: each lot of parameters that is updated together, with its state; None until that is set up."""
        return None

    def _mt_update_lot(self, group: Group, state: list[Tensor]) -> None:
        """`_mt_update` for a group that is one lot. It is called on a blank optimizer."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """The settings and the state, with each parameter replaced by its position."""
        positions: dict[Any, int] = {param: position for position, param in enumerate(self._mt_parameters())}
        return {
            "state": {
                positions.get(key, key): state  # a subclass may keep state under a name, too
                for key, state in self.state.items()
                if key in positions or not isinstance(key, Tensor)
            },
            "param_groups": [
                {
                    **{name: value for name, value in group.items() if name != "params"},
                    "params": [positions[param] for param in group["params"]],
                }
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take on saved settings and state. If they do not fit the parameters, nothing changes."""
        saved_groups = copy.deepcopy(state_dict["param_groups"])
        saved_sizes, sizes = (
            [len(group["params"]) for group in groups] for groups in (saved_groups, self.param_groups)
        )
        if saved_sizes != sizes:
            raise ValueError(f"the saved groups hold {saved_sizes} parameters, but this optimizer's hold {sizes}")
        params = dict(zip((key for group in saved_groups for key in group["params"]), self._mt_parameters()))
        state = {
            params.get(key, key): _fitted(saved, params[key]) if key in params else copy.deepcopy(saved)
            for key, saved in state_dict["state"].items()
        }
        for group, saved in zip(self.param_groups, saved_groups):
            saved["params"] = group["params"]
            if "param_names" in group:
                saved.setdefault("param_names", group["param_names"])
        before = dict(vars(self))
        try:
            self.__setstate__({"state": defaultdict(dict, state), "param_groups": saved_groups})
            if lacking := [name for name in self._mt_needs if any(name not in group for group in self.param_groups)]:
                raise KeyError(f"the saved groups lack {lacking}: were they saved by {type(self).__name__}?")
        except BaseException:
            self.__dict__ = before
            raise

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Loading and unpickling both end here, so this is where a subclass brings old checkpoints up to date."""
        vars(self).update(state)

    def __repr__(self) -> str:
        blocks = [
            f"\nParameter Group {position}\n"
            + "".join(f"    {name}: {group[name]}\n" for name in sorted(group) if name != "params")
            for position, group in enumerate(self.param_groups)
        ]
        return f"{type(self).__name__} ({''.join(blocks)})"


def _noting_calls(step: Callable[..., Any]) -> Callable[..., Any]:
    """A subclass's own `step`, made to leave the mark that ours does."""

    @functools.wraps(step)
    def noting(self: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        self._opt_called = True
        return step(self, *args, **kwargs)

    noting._mt_notes_calls = True  # type: ignore[attr-defined]
    return noting


def fill_in(optimizer: Optimizer, **settings: Any) -> None:
    """Give each group the settings that are newer than its checkpoint."""
    for group in optimizer.param_groups:
        for name, value in settings.items():
            group.setdefault(name, value)


def _fitted(value: Any, param: Tensor, name: str = "") -> Any:
    """A copy of saved state, with its tensors in the dtype and on the device of `param`."""
    if isinstance(value, Tensor):
        return value.detach().clone() if name == "step" else value.detach().to(param, copy=True)
    if isinstance(value, dict):
        return {key: _fitted(item, param, key) for key, item in value.items()}
    return type(value)(_fitted(item, param) for item in value) if isinstance(value, (list, tuple)) else value


def update(optimizer: Optimizer) -> None:
    """What `step` does once the gradients are there."""
    for group in optimizer.param_groups:
        array_mode().run(optimizer._mt_update, group)


def python_number(setting: Any) -> float:
    """A setting as a Python number, which never widens a dtype, even if it was given as a tensor or by NumPy."""
    return setting if type(setting) is float or not hasattr(setting, "item") else setting.item()


def require_nonnegative(**settings: float) -> None:
    """Refuse a negative or nan setting."""
    for name, value in settings.items():
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"{name} must be one number, not a tensor of shape {list(value.shape)}")
        if not value >= 0:
            raise ValueError(f"Invalid {name}: {value}; it must not be negative")
