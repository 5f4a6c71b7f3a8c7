"""Special functions."""

import math

import numpy as np
from cupy._array import on_device, wrap


def erf(x):
    """The error function. Only float32 keeps its dtype: all else becomes float64."""
    values = np.vectorize(math.erf, [np.float64])(on_device(x))
    return wrap(np.asarray(values, np.float32 if x.dtype == np.float32 else np.float64, order="C"))
