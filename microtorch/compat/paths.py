"""Import paths that are fixed from outside, whichever file holds the code."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# PyTorch's modules that live in this folder, and their names here
SHIMS = {name: name for name in ("accelerator", "amp", "backends", "functional", "jit", "onnx", "version")}
_SHIMS = SHIMS | {"cuda.amp": "cuda_amp", "autograd.profiler": "profiler", "utils.hooks": "hooks"}
_SHIMS |= {f"backends.{name}": f"backends.{name}" for name in ("cuda", "cudnn", "mps")}
# Those of PyTorch's files in `nn.modules` that are not also ours
LAYER_FILES = frozenset(
    [
        "activation",
        "batchnorm",
        "container",
        "conv",
        "distance",
        "flatten",
        "instancenorm",
        "loss",
        "padding",
        "rnn",
        "sparse",
        "upsampling",
        "utils",
    ]
)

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
        package, _, last = name.rpartition(".")
        is_ours = name in _PICKLED or (name.startswith("microtorch.") and name.partition(".")[2] in _SHIMS)
        is_ours |= package == "microtorch.nn.modules" and last in LAYER_FILES
        return ModuleSpec(name, self) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave that to Python."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name in _PICKLED:
            home, names = _PICKLED[name]
            members = vars(importlib.import_module(f"microtorch.{home}"))
            found = {key: members[key] for key in (members["__all__"] if names == "*" else names.split())}
            vars(module).update({key: vars(sys.modules["microtorch"]).get(key, value) for key, value in found.items()})
        elif name.startswith("microtorch.nn.modules."):
            vars(module).update(importlib.import_module("microtorch.compat.layer_paths").members())
        else:
            sys.modules[name] = importlib.import_module(f"microtorch.compat.{_SHIMS[name.partition('.')[2]]}")
