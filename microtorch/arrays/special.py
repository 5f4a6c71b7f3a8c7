"""The error function, which NumPy lacks."""

import functools
import importlib
import math

import numpy as np

from microtorch.arrays import Array, devices, pieces

# erf(x) = tanh(x * P(x^2)) to within 1.6e-7: a minimax fit of P on [0, 4], highest power first. Beyond 4, erf is 1.
_P = (1.53329502e-07, -5.87799509e-06, 8.89745127e-05, -6.23455557e-04, -1.87551832e-04, 0.102767303, 1.1283794)
_LIMIT = 4.5
_TABLE_END, _STEPS = 6, 2048  # for float64, and its points to a unit


def erf(x: Array) -> Array:
    """erf of a floating-point array, to the precision of its dtype."""
    if type(x) is not np.ndarray and not devices.on_host(x):
        return importlib.import_module("cupyx.scipy.special").erf(x).astype(x.dtype, copy=False)
    if x.dtype == np.float64 and type(x) is np.ndarray and x.size > 1024:
        return pieces.apply(_from_table, (), x)
    if x.dtype == np.float64:
        values = devices.to_host(x)
        exact = np.fromiter(map(math.erf, values.ravel().tolist()), np.float64, values.size)
        return devices.move(exact.reshape(x.shape), devices.library_of(x))
    bounded = x.astype(np.float32, copy=False).clip(-_LIMIT, _LIMIT)
    square = bounded * bounded
    polynomial = square * _P[0]
    for coefficient in _P[1:-1]:
        polynomial += coefficient
        polynomial *= square
    polynomial += _P[-1]
    polynomial *= bounded
    return np.tanh(polynomial).astype(x.dtype, copy=False)


def _from_table(x: np.ndarray) -> np.ndarray:
    """Taylor's series about the nearest point of a table: erf(a + h) = erf(a) + erf'(a) (h - a h^2 + ...)."""
    size = np.minimum(np.abs(x), _TABLE_END)
    nearest = np.rint(np.fmin(size, _TABLE_END) * _STEPS)
    a, at, (values, slopes) = nearest / _STEPS, nearest.astype(np.intp), _table()
    h, bend = size - a, 2 * a * a
    series = h * (1 - h * (a - h * ((bend - 1) / 3 - h * a * (bend - 3) / 6)))
    return np.copysign(values.take(at) + slopes.take(at) * series, x)


@functools.cache
def _table() -> tuple[np.ndarray, np.ndarray]:
    points = np.arange(_TABLE_END * _STEPS + 1) / _STEPS
    return np.array(list(map(math.erf, points))), np.exp(-points * points) * (2 / math.sqrt(math.pi))
