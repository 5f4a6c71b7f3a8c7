"""A strict fake of CuPy 14.1 that computes with NumPy, so that CUDA code paths run without a GPU.

It offers a subset of CuPy and refuses what CuPy refuses. It says nothing about a real GPU's speed or rounding.
`IS_FAKE` and `transfers` are its own additions.
"""

from types import SimpleNamespace

import numpy as np

from . import _functions, cuda, linalg, random
from ._array import array, asarray, asnumpy, from_dlpack, ndarray
from .cuda import get_default_memory_pool, transfers

__all__ = [
    "array",
    "asarray",
    "asnumpy",
    "cuda",
    "from_dlpack",
    "get_default_memory_pool",
    "linalg",
    "ndarray",
    "random",
    "transfers",
]
__version__ = "14.1.0"
IS_FAKE = True

_SAME_AS_NUMPY = """bool bool_ int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 float16 float32 float64 complex64
    complex128 generic number integer floating dtype finfo iinfo issubdtype promote_types broadcast_shapes
    e inf nan pi newaxis"""

globals().update({name: getattr(np, name) for name in _SAME_AS_NUMPY.split()})
globals().update(_functions.UFUNCS | _functions.FUNCTIONS)
lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(as_strided=_functions.as_strided, sliding_window_view=_functions.sliding_window_view)
)
