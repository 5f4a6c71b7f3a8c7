"""Makes `import torch` give microtorch, in this process and in those that it starts."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from microtorch.compat.unsupported import ADVICE


class TorchAlias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers `import torch.x` with the module `microtorch.x`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name.partition(".")[0] == "torch" else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        try:
            sys.modules[name] = importlib.import_module("micro" + name)
        except ModuleNotFoundError as error:
            if error.name != "micro" + name:
                raise
            raise ModuleNotFoundError(f"{name} is not offered. {ADVICE}", name=name) from None


def in_this_process() -> None:
    sys.meta_path.insert(0, TorchAlias())


def in_child_processes() -> None:
    """Let them find this folder's `torch.py` before PyTorch."""
    here = Path(__file__).parent
    folders = [str(here)]
    if here.parents[2] == Path.cwd():  # microtorch may not be installed, and only `-m` looks in this folder
        folders.append(str(Path.cwd()))
    # `multiprocessing` and joblib hand `sys.path` on. A fork server and `subprocess` go by the environment.
    sys.path[1:1] = folders  # after the script's folder
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
