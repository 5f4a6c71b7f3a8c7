"""microtorch: a tiny reverse-mode autograd Tensor with PyTorch's API, on NumPy and CuPy."""

import importlib as _importlib
import typing as _typing

from microtorch.aliases import *
from microtorch.arrays.devices import device as device
from microtorch.arrays.dtypes import dtype as dtype
from microtorch.arrays.dtypes import get_default_dtype as get_default_dtype
from microtorch.arrays.dtypes import set_default_dtype as set_default_dtype
from microtorch.arrays.shapes import Size as Size
from microtorch.creation import *
from microtorch.engine.grad_mode import *
from microtorch.ops import *
from microtorch.printing import set_printoptions as set_printoptions
from microtorch.random import *
from microtorch.tensor_types import *
from microtorch.tensors import Tensor as Tensor

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from microtorch import autograd as autograd
    from microtorch import cuda as cuda
    from microtorch import nn as nn
    from microtorch import optim as optim
    from microtorch import testing as testing
else:
    _LOADED_ON_FIRST_USE = ("autograd", "cuda", "distributions", "nn", "optim", "testing", "utils")

    def __getattr__(name: str) -> object:
        if name in _LOADED_ON_FIRST_USE:
            return _importlib.import_module(f"microtorch.{name}")
        raise AttributeError(f"module 'microtorch' has no attribute {name!r}")
