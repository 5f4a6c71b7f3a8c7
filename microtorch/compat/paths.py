"""Import paths that are fixed from outside, whichever file holds the code."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# PyTorch's modules that live in this folder
_SHIMS = ("microtorch.accelerator", "microtorch.backends")

# What pickles of format 1 (release 0.1.1) can name, and where that is now. Each path offers these names and no others.
_PICKLED = {
    "microtorch.interchange": ("tensors.interchange", "rebuild"),
    "microtorch.tensor_types": ("compat.tensor_types", "TensorType"),
    "microtorch.engine.hooks": ("extensions.hooks", "RemovableHandle"),
    "microtorch.engine.grad_mode": ("extensions.grad_mode", "*"),
    "microtorch.engine.differentiate": ("extensions.differentiate", "backward grad"),
    "microtorch.creation": ("tensors.creation", "*"),
    "microtorch.autograd.variable": ("compat.variable", "Variable"),
}


class FixedPaths:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_ours = name in _PICKLED or ".".join(name.split(".")[:2]) in _SHIMS
        return ModuleSpec(name, self) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave that to Python."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name in _PICKLED:
            home, names = _PICKLED[name]
            members = vars(importlib.import_module(f"microtorch.{home}"))
            vars(module).update({key: members[key] for key in (members["__all__"] if names == "*" else names.split())})
            return
        try:
            sys.modules[name] = importlib.import_module(name.replace(".", ".compat.", 1))
        except ModuleNotFoundError:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name) from None
