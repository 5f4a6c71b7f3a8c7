"""Finding the BLAS that NumPy uses, so that compiled code can multiply matrices without going back to Python."""

from __future__ import annotations

import ctypes
import functools
import sys
from pathlib import Path

import numpy as np

_WITH_INT64 = "scipy_cblas_{}gemm64_", "cblas_{}gemm64_", "cblas_{}gemm$NEWLAPACK$ILP64"
_USUAL = "scipy_cblas_{}gemm", "cblas_{}gemm$NEWLAPACK", "cblas_{}gemm"


def _libraries() -> list[Path]:
    """NumPy's core, which leads to what it links to. On Windows it does not, so also a wheel's BLAS and conda's."""
    core = Path(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
    folders = [Path(np.__file__).parent.with_name("numpy.libs"), Path(sys.prefix, "Library", "bin")]
    return [core, *folders[0].glob("*openblas*.dll"), *folders[1].glob("libcblas.dll")]


@functools.cache
def gemm(dtype: np.dtype) -> tuple[int, str] | None:
    """The address of the matrix product for `dtype`, and the type of the sizes that it takes."""
    takes_int64 = np.linalg._umath_linalg._ilp64
    for library in map(ctypes.CDLL, map(str, _libraries())):
        for pattern in (*_WITH_INT64, *_USUAL) if takes_int64 else _USUAL:
            if function := getattr(library, pattern.format("s" if dtype == np.float32 else "d"), None):
                return ctypes.cast(function, ctypes.c_void_p).value or 0, "int64" if takes_int64 else "int32"
    return None
