"""The fake CuPy's extensions."""

import contextlib

from cupy.linalg import _errors


@contextlib.contextmanager
def errstate(*, linalg):
    """Choose whether linear algebra reports its failures."""
    if linalg not in ("ignore", "raise"):
        raise NotImplementedError
    before, _errors["linalg"] = _errors["linalg"], linalg
    try:
        yield
    finally:
        _errors["linalg"] = before
