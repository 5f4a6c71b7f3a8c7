"""microtorch: a tiny reverse-mode autograd Tensor with PyTorch's API, on NumPy and CuPy."""

import importlib as _importlib
import sys as _sys
import types as _types
import typing as _typing

from microtorch.tensors import Tensor as Tensor  # first, as most of what follows are its methods too

# isort: split
from microtorch.arrays import memory as _memory
from microtorch.arrays.devices import OutOfMemoryError as OutOfMemoryError
from microtorch.arrays.devices import device as device
from microtorch.arrays.devices import get_default_device as get_default_device
from microtorch.arrays.devices import set_default_device as set_default_device
from microtorch.arrays.dtypes import dtype as dtype
from microtorch.arrays.dtypes import finfo as finfo
from microtorch.arrays.dtypes import get_default_dtype as get_default_dtype
from microtorch.arrays.dtypes import iinfo as iinfo
from microtorch.arrays.dtypes import set_default_dtype as set_default_dtype
from microtorch.arrays.shapes import Size as Size
from microtorch.compat import keywords as _keywords
from microtorch.compat import paths as _paths
from microtorch.compat import unsupported as _unsupported
from microtorch.compat.aliases import *
from microtorch.compat.tensor_types import *
from microtorch.extensions.grad_mode import *
from microtorch.ops import *
from microtorch.random import *
from microtorch.tensors.creation import *
from microtorch.tensors.printing import set_printoptions as set_printoptions
from microtorch.tensors.storage import *

__version__ = "0.2.0"
_memory.keep_freed_memory()
_sys.meta_path.insert(0, _paths.FixedPaths())

if _typing.TYPE_CHECKING:
    from microtorch import autograd as autograd
    from microtorch import compiler as compiler
    from microtorch import cuda as cuda
    from microtorch import distributed as distributed
    from microtorch import distributions as distributions
    from microtorch import func as func
    from microtorch import linalg as linalg
    from microtorch import nn as nn
    from microtorch import optim as optim
    from microtorch import serialization as serialization
    from microtorch import testing as testing
    from microtorch import utils as utils
    from microtorch import vision as vision
    from microtorch import viz as viz
    from microtorch.arrays.threads import get_num_threads as get_num_threads
    from microtorch.arrays.threads import set_num_threads as set_num_threads
    from microtorch.compat import accelerator as accelerator
    from microtorch.compat import amp as amp
    from microtorch.compat import backends as backends
    from microtorch.compat.amp import autocast as autocast
    from microtorch.compiler import compile as compile
    from microtorch.func import vmap as vmap
    from microtorch.serialization import load as load
    from microtorch.serialization import save as save
else:
    # These load on first use, which keeps `import microtorch` nearly as quick as `import numpy`.
    _MODULES = (
        *("autograd", "compiler", "cuda", "distributed", "distributions", "func", "linalg", "nn", "optim"),
        *("serialization", "testing", "utils", "vision", "viz", *_paths.SHIMS),
    )
    _FUNCTIONS = {
        "autocast": "amp",
        "GradScaler": "amp",
        "compile": "compiler",
        "vmap": "func",
        "load": "serialization",
        "save": "serialization",
        "get_num_threads": "arrays.threads",
        "set_num_threads": "arrays.threads",
    }

    if _sys.platform == "emscripten":
        _importlib.import_module("microtorch.compat.pyodide")

    _FAMILIES = ("microtorch.ops.", "microtorch.random", "microtorch.tensors.creation")
    globals().update(
        {
            name: _keywords.accepting(name, value)
            for name, value in globals().items()
            if type(value) is _types.FunctionType and value.__module__.startswith(_FAMILIES)
        }
    )
    del globals()["linalg"], globals()["special"]  # files of `ops`, which came with its names

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return _importlib.import_module(f"microtorch.{name}")
        if name in _FUNCTIONS:
            return getattr(_importlib.import_module(f"microtorch.{_FUNCTIONS[name]}"), name)
        raise _unsupported.name(__name__, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES, *_FUNCTIONS})
