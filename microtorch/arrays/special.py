"""The error function and the gamma function, which NumPy lacks."""

import contextlib
import functools
import importlib
import math
from collections.abc import Sequence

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
        return pieces.apply(_from_table, (), x, is_costly=True)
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


# The gamma function's logarithm and its derivatives. Stirling's series holds for large x, a recurrence takes a small
# positive x there, and a reflection takes a negative x to 1 - x. All work in float64.

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B(2), B(4), ...
_SHIFT = 8


def lgamma(x: Array) -> Array:
    """log |gamma(x)| of a floating-point array."""
    if isinstance(x, devices.Proxy):
        return x.library.call(lgamma, x)
    if devices.on_host(x) and x.size <= 256:  # Python's own is quicker for so few
        with contextlib.suppress(ValueError, OverflowError):  # it refuses to give inf
            return np.array(list(map(math.lgamma, x.ravel().tolist()))).astype(x.dtype).reshape(x.shape)
    return pieces.apply(_lgamma, (), x)


def _lgamma(given: Array) -> Array:
    x = given.astype(np.float64)
    reflects = _may_be_negative(x)
    y = np.where(x < 0, 1 - x, x) if reflects else x
    is_small = y < _SHIFT
    z, pair = y + is_small * float(_SHIFT), y * (y + 7)
    rising = np.where(is_small, pair * (pair + 6) * (pair + 10) * (pair + 12), 1.0)  # y (y + 1) ... (y + 7)
    terms = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
    result = (z - 0.5) * (np.log(z) - 1) + _polynomial(terms, 1 / (z * z)) / z + (math.log(2 * math.pi) - 1) / 2
    result = np.where((y == 1) | (y == 2), 0.0, result - np.log(rising))
    if reflects:  # gamma(x) gamma(1 - x) = pi / sin(pi x)
        mirrored = math.log(math.pi) - np.log(np.abs(np.sin(math.pi * (x - np.rint(x))))) - result
        result = np.where(x < 0, np.where(np.isinf(x), math.inf, mirrored), result)
    return result.astype(given.dtype, copy=False)


def polygamma(x: Array, order: int) -> Array:
    """Derivative number `order + 1` of `lgamma`."""
    if isinstance(x, devices.Proxy):
        return x.library.call(polygamma, x, order)
    return pieces.apply(_polygamma, (), x, order)


def _polygamma(given: Array, n: int) -> Array:
    x = given.astype(np.float64)
    reflects = _may_be_negative(x)
    y = np.where(x < 0, 1 - x, x) if reflects else x
    # But for its sign, the result is n! times the sum of 1 / (y + k)^(n + 1). The series stands for k >= shift.
    shift = _SHIFT + 2 * n
    inverse = 1 / (y + shift)
    terms = [number * math.factorial(2 * k + n - 1) / math.factorial(2 * k) for k, number in enumerate(_BERNOULLI, 1)]
    tail = (_polynomial(terms, inverse * inverse) * inverse + math.factorial(n) / 2) * inverse
    tail = (tail + float(math.factorial(n - 1))) * inverse**n if n else tail + np.log(inverse)
    head = sum(1 / (y + k) ** (n + 1) if n else 1 / (y + k if k else y) for k in range(shift))
    result = (tail + float(math.factorial(n)) * head) * (-1) ** (n + 1)
    if reflects:  # digamma(x) = digamma(1 - x) - pi cot(pi x), and cot' = -(1 + cot^2)
        slope = np.polynomial.Polynomial([0, math.pi])
        for _ in range(n):
            slope = slope.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
        offset = x - np.rint(x)
        mirrored = result * (-1) ** n - _polynomial(slope.coef.astype(float).tolist(), 1 / np.tan(math.pi * offset))
        at_pole = math.inf * (-1) ** (n + 1) if n else math.nan
        result = np.where(x < 0, np.where(offset == 0, at_pole, mirrored), result)
    return result.astype(given.dtype, copy=False)


def _may_be_negative(x: Array) -> bool:
    return not devices.on_host(x) or bool((x < 0).any())  # looking would make the host wait for the GPU


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, for coefficients that start with the constant."""
    result = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        result += coefficient
        result *= x
    return result + coefficients[0]
