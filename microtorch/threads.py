"""How many threads matrix products use. Everything else runs on the calling thread."""

import operator
import os
import warnings
from typing import Any


def _blas() -> Any:
    try:
        import threadpoolctl
    except ImportError:
        warnings.warn("controlling threads needs threadpoolctl: run `pip install threadpoolctl`", stacklevel=3)
        return None
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def set_num_threads(num: int, /) -> None:
    """Let matrix products use `num` threads. One is best when other processes keep the cores busy."""
    if operator.index(num) < 1:
        raise RuntimeError(f"set_num_threads expects a positive integer, not {num}")
    if (blas := _blas()) is not None:
        blas.limit(limits=num)


def get_num_threads() -> int:
    """How many threads matrix products may use."""
    blas = _blas()
    return max((library["num_threads"] for library in (blas.info() if blas else ())), default=os.cpu_count() or 1)
