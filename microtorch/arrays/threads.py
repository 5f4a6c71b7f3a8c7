"""How many threads matrix products use. Everything else runs on the calling thread."""

import operator
import os
import warnings
from typing import Any

import numpy as np


def _numpy_blas() -> Any:
    """threadpoolctl's controller of the BLAS that NumPy uses. Raises LookupError, with the reason, if there is none."""
    if np.show_config("dicts")["Build Dependencies"]["blas"].get("name") == "accelerate":
        raise LookupError("NumPy uses Apple's Accelerate, so set VECLIB_MAXIMUM_THREADS before Python starts")
    try:
        import threadpoolctl
    except ImportError:
        raise LookupError("it needs threadpoolctl, so run `pip install threadpoolctl`") from None
    loaded = threadpoolctl.ThreadpoolController().select(user_api="blas")
    paths = [library["filepath"] for library in loaded.info()]
    if not paths:
        raise LookupError(
            "threadpoolctl finds no BLAS, so run `pip install -U threadpoolctl`, or set OMP_NUM_THREADS before "
            "Python starts"
        )
    # NumPy's wheel brings a BLAS, in numpy.libs or numpy/.dylibs. SciPy's brings another, with threads of its own.
    bundled = [path for path in paths if path.startswith(os.path.realpath(np.__path__[0]))]
    return loaded.select(filepath=bundled or paths)


def set_num_threads(num: int, /) -> None:
    """Let matrix products use `num` threads, or warn why not. One is best when other processes keep the cores busy."""
    if operator.index(num) < 1:
        raise RuntimeError(f"set_num_threads expects a positive integer, not {num}")
    try:
        _numpy_blas().limit(limits=operator.index(num))
    except LookupError as reason:
        warnings.warn(f"set_num_threads has no effect: {reason}", stacklevel=2)


def get_num_threads() -> int:
    """How many threads matrix products may use. Where that cannot be known, it warns and gives the number of cores."""
    try:
        return max(library["num_threads"] for library in _numpy_blas().info())
    except LookupError as reason:
        warnings.warn(f"get_num_threads cannot ask the BLAS, and gives the number of cores: {reason}", stacklevel=2)
        return os.cpu_count() or 1
