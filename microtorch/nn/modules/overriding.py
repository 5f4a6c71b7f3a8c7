"""The rules for subclasses of layers, optimizers and schedulers.

A private name on one of these is either PyTorch's, and means what it means there, or begins with `_mt_`. So a
subclass is free to use any other.
"""

from __future__ import annotations

import inspect

from microtorch.compat import unsupported


def overrides(instance: object, name: str) -> bool:
    """Whether the class of `instance` has a method `name` that is not ours."""
    return not is_ours(getattr(type(instance), name))


def is_ours(method: object) -> bool:
    """Whether microtorch defines `method`."""
    return str(getattr(method, "__module__", "")).startswith("microtorch.")


def refuse_overrides(cls: type, hooks: dict[str, str]) -> None:
    """Raise if `cls` defines a hook that we would ignore. `hooks` gives the method from which PyTorch calls each."""
    for hook, caller in hooks.items():
        if hasattr(cls, hook) and not _replaces(cls, caller):
            raise NotImplementedError(
                f"{cls.__name__} defines {hook}, which PyTorch calls from {caller} and microtorch does not: "
                f"override {caller} instead. {unsupported.advice()}"
            )


def _replaces(cls: type, name: str) -> bool:
    """Whether `cls` has a method `name` of its own that does not go on to call the inherited one."""
    method = inspect.unwrap(getattr(cls, name))
    return not is_ours(method) and inspect.isfunction(method) and name not in method.__code__.co_names
