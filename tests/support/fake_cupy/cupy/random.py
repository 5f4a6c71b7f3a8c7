"""The host interface to cuRAND, for its Philox generator."""

import numpy as np

from ._array import wrap
from .cuda import curand


class RandomState:
    """Makes float32 and float64 only."""

    def __init__(self, seed=None, method=None):
        assert method == curand.CURAND_RNG_PSEUDO_PHILOX4_32_10
        self.seed(seed)

    def seed(self, seed):
        """Restart from a 64-bit key."""
        if not 0 <= seed < 2**64:
            raise ValueError("Seed must be an integer between 0 and 2**64 - 1")
        self._generator = np.random.Generator(np.random.Philox(key=seed))

    def random_sample(self, size=None, dtype=float):
        """Uniform numbers in [0, 1)."""
        return wrap(self._generator.random(size, dtype))

    def standard_normal(self, size=None, dtype=float):
        """As in CuPy, an odd count is a view of one more."""
        values = wrap(self._generator.standard_normal(size + size % 2, dtype))
        return values[:size] if size % 2 else values
