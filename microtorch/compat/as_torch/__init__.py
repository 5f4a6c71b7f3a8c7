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

import microtorch
from microtorch.compat import unsupported, version

_OURS = {"torch": "microtorch", "torchvision": "microtorch.vision"}


class TorchAlias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers `import torch.x` with the module `microtorch.x`, and `torchvision.x` with `microtorch.vision.x`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name.partition(".")[0] in _OURS else None

    def exec_module(self, module: ModuleType) -> None:
        package, dot, rest = module.__name__.partition(".")
        try:
            sys.modules[module.__name__] = importlib.import_module(ours := _OURS[package] + dot + rest)
        except ModuleNotFoundError as error:
            if error.name != ours:
                raise
            owner, _, last = ours.rpartition(".")
            problem = unsupported.about(owner, last, dir(sys.modules[owner]))
            raise ModuleNotFoundError(problem, name=module.__name__) from None


def in_this_process() -> None:
    sys.meta_path.insert(0, TorchAlias())
    microtorch.__version__ = version.TorchVersion(version.__version__)


def in_child_processes() -> None:
    """Let them find this folder's `torch.py` before PyTorch."""
    here = Path(__file__).parent
    folders = [str(here)]
    if here.parents[2] == Path.cwd():  # microtorch may not be installed, and only `-m` looks in this folder
        folders.append(str(Path.cwd()))
    # `multiprocessing` and joblib hand `sys.path` on. A fork server and `subprocess` go by the environment.
    sys.path[1:1] = folders  # after the script's folder
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
