"""Compiling source with Numba, and keeping the machine code on disk."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.compiler import Compiler

from microtorch.compiler import intrinsics
from microtorch.compiler.fusion import MOST_POINTERS

# Calls the kernels that a table lists, each as its address, a count and that many pointers, until one returns 1.
DRIVER = """\
@driver
def loop(address):
    table, at = pointer_to_words(address), 0
    while table[at]:
        if call_kernel(table, at):
            return True
        at += 2 + table[at + 1]
    return False
"""

# `plan` holds BLAS's address and its arguments, then a count and three byte offsets for each matrix of a stack.
PRODUCT = """\
@kernel(int64, uint8, uint8, uint8)
def loop(plan, a, b, c):
    for at in range(10, 10 + 3 * plan[9], 3):
        order = int32(101), int32(plan[1]), int32(plan[2]), plan[3], plan[4], plan[5]
        operands = offset(a, plan[at]), plan[6], offset(b, plan[at + 1]), plan[7]
        call_address(plan[0], order + ({dtype}(1),) + operands + ({dtype}(0), offset(c, plan[at + 2]), plan[8]))
    return 0
"""


class _NoAliases(Compiler):
    """Tells LLVM that what a kernel writes through one pointer it never reaches through another."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


@functools.lru_cache(maxsize=4096)
def load(source: str) -> Any:
    """The compiled function `loop` of `source`."""
    name = "kernel_" + hashlib.sha256(_fingerprint() + source.encode()).hexdigest()[:32]
    try:
        path = _cache_folder() / f"{name}.py"
        if not path.exists():  # Numba files its cache by a source file. Ours is never run from there.
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
                file.write(source)
            os.replace(file.name, path)
        return _compiled(source, name, path)
    except Exception:  # the cache is unusable or damaged
        return _compiled(source, name, None)


def _compiled(source: str, name: str, path: Path | None) -> Any:
    def kernel(*dtypes: Any) -> Any:
        signature = numba.int32(*map(numba.types.CPointer, dtypes))
        return numba.cfunc(signature, cache=bool(path), error_model="numpy", pipeline_class=_NoAliases)

    module = sys.modules[name] = ModuleType(name)
    scope = vars(module)
    scope |= {key: value for key, value in vars(intrinsics).items() if not key.startswith("_")}
    scope |= {
        key: value
        for key, value in vars(numba.types).items()
        if isinstance(value, (numba.types.Number, numba.types.Boolean))
    }
    scope |= {"np": np, "kernel": kernel, "driver": numba.njit("boolean(int64)", cache=bool(path))}
    exec(compile(source, str(path or f"<{name}>"), "exec"), scope)
    return scope["loop"]


@functools.cache
def _fingerprint() -> bytes:
    """Everything besides its source that a kernel's code depends on. Numba itself tells processors apart."""
    return (
        Path(intrinsics.__file__).read_bytes()
        + Path(__file__).read_bytes()
        + f"{numba.__version__} {MOST_POINTERS}".encode()
    )


def _cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "microtorch"
    folder = Path(os.environ.get("MICROTORCH_CACHE_DIR") or usual)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(f"others can write to {folder}, so code from there must not be run")
    return folder


@functools.cache
def blas_address(dtype: np.dtype) -> int | None:
    """Where the matrix product of NumPy's own BLAS lies, if this build of NumPy shows it."""
    library = ctypes.CDLL(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
    for pattern in ("scipy_cblas_{}gemm64_", "cblas_{}gemm64_", "cblas_{}gemm$NEWLAPACK$ILP64"):
        if function := getattr(library, pattern.format("s" if dtype == np.float32 else "d"), None):
            return ctypes.cast(function, ctypes.c_void_p).value
    return None
