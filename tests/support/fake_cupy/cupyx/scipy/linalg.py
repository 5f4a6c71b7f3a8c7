"""Linear algebra that NumPy lacks."""

import numpy as np
from cupy._array import on_device, quiet, wrap


@quiet
def solve_triangular(a, b, *, lower=False, unit_diagonal=False):
    """Substitute row by row. The batches must be the same, and a zero on the diagonal is not noticed."""
    a, x = on_device(a), on_device(b).copy()
    if a.shape[:-1] != x.shape[:-1] or a.shape[-1] != a.shape[-2]:
        raise ValueError("incompatible dimensions")
    for row in range(a.shape[-1])[:: 1 if lower else -1]:
        known = slice(row) if lower else slice(row + 1, None)
        x[..., row, :] -= np.sum(a[..., row, known, None] * x[..., known, :], -2)
        x[..., row, :] /= 1 if unit_diagonal else a[..., row, row, None]
    return wrap(x)
