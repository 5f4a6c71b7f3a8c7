"""Linear algebra. As in CuPy, a failure gives nan, unless `cupyx.errstate(linalg="raise")` has the host wait for it."""

import numpy as np

from ._array import on_device, quiet, wrap
from .cuda import transfers

LinAlgError = np.linalg.LinAlgError
_errors = {"linalg": "ignore"}


@quiet
def _run(function, arrays, *settings):
    arrays = [on_device(array) for array in arrays]
    if arrays[0].dtype == np.float16:
        raise TypeError("float16 is unsupported in linalg")
    transfers.to_host += _errors["linalg"] == "raise"
    try:
        result, spoil = function(*arrays, *settings), 1
    except LinAlgError:
        if _errors["linalg"] == "raise" or arrays[0].ndim < 2:
            raise
        harmless = np.zeros_like(arrays[0]) + np.eye(*arrays[0].shape[-2:], dtype=arrays[0].dtype)
        result, spoil = function(harmless, *arrays[1:], *settings), np.nan
    if isinstance(result, tuple):
        return tuple(wrap(np.asarray(part * spoil, order="C")) for part in result)
    return wrap(np.asarray(result * spoil, order="C"))


def solve(a, b):
    """The batches must be the same: they do not broadcast."""
    if b.ndim > 1 and a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
    return _run(np.linalg.solve, [a, b])


def inv(a):
    return _run(np.linalg.inv, [a])


def cholesky(a):
    """There is no `upper`."""
    return _run(np.linalg.cholesky, [a])


def det(a):
    return _run(np.linalg.det, [a])


def slogdet(a):
    return _run(np.linalg.slogdet, [a])


def eigh(a, UPLO="L"):
    return _run(np.linalg.eigh, [a], UPLO)


def eigvalsh(a, UPLO="L"):
    return _run(np.linalg.eigvalsh, [a], UPLO)


def svd(a, full_matrices=True, compute_uv=True):
    return _run(np.linalg.svd, [a], full_matrices, compute_uv)


def qr(a, mode="reduced"):
    return _run(np.linalg.qr, [a], mode)
