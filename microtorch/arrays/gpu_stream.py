"""Random numbers made on the GPU, by cuRAND's Philox generator.

Philox needs no setting up, so each draw starts it afresh from a key. The whole state is the seed and a count of draws.
"""

from __future__ import annotations

import functools
import hashlib
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from microtorch.arrays import Array, devices
from microtorch.arrays.stream import STATE_BYTES, Generator

_FLOAT64 = np.dtype(np.float64)
_lock = threading.Lock()  # all streams share one cuRAND generator


@functools.cache
def _philox() -> Any:
    cupy = devices.cupy()
    return cupy.random.RandomState(0, cupy.cuda.curand.CURAND_RNG_PSEUDO_PHILOX4_32_10)


def _hashed(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


class GpuStream(Generator):
    """A stream that gives CuPy arrays. Its numbers are not those of PyTorch's CUDA generator."""

    def manual_seed(self, seed: int) -> Self:
        """Restart the stream from `seed`."""
        super().manual_seed(seed)
        self._draws = 0
        return self

    def _state_bytes(self) -> np.ndarray:
        return np.array([self._seed, self._draws], "<u8").view(np.uint8)

    def _restore(self, raw: np.ndarray) -> None:
        if raw.size == STATE_BYTES:  # checkpoints hold a CPU's state for the GPU, if that is where it drew
            self.manual_seed(_hashed(raw.tobytes()))
        elif raw.size == 16:
            self._seed, self._draws = np.frombuffer(raw.tobytes(), "<u8").tolist()
        else:
            raise RuntimeError(f"the GPU's random state has 16 bytes, not {raw.size}")

    def _next_key(self) -> int:
        self._draws += 1
        return _hashed(self._state_bytes().tobytes())

    def _draw(self, kind: str, count: int, dtype: np.dtype) -> Array:
        if not count:
            return devices.cupy().empty(0, dtype)
        with _lock:
            _philox().seed(self._next_key())
            values = getattr(_philox(), kind)(count, np.promote_types(dtype, np.float32))
        return values if values.base is None else values.copy()  # an odd count of normals is cut from an even one

    def on_host(self) -> Generator:
        """A stream for a draw that is made on the CPU, split off from this one."""
        return Generator().manual_seed(self._next_key())

    def in_runs(self, count: int, draw: Callable[[int], Array]) -> Array:
        """`draw(count)`: a GPU wants it all at once."""
        return draw(count)

    def uniform(self, count: int, dtype: np.dtype) -> Array:
        """Numbers in [0, 1)."""
        values = self._draw("random_sample", count, dtype)
        return values.astype(dtype) % 1 if dtype.itemsize == 2 else values  # rounding may reach 1

    def below(self, count: int, probability: float) -> Array:
        """Whether each of `count` uniforms is below `probability`."""
        return self.uniform(count, np.dtype(np.float32) if probability > 1e-3 else _FLOAT64) < probability

    def normal(self, count: int, dtype: np.dtype, in_blocks: bool = True) -> Array:
        """Standard normals."""
        return self._draw("standard_normal", count, dtype)

    def words(self, count: int) -> Array:
        """32-bit words, as uint64."""
        return (self.uniform(count, _FLOAT64) * 2.0**32).astype(np.uint64)

    def pairs(self, count: int) -> Array:
        """64-bit integers."""
        return self.words(count) * 2**32 + self.words(count)

    def permutation(self, count: int) -> Array:
        """0 to `count` - 1, in the order of random keys."""
        return np.argsort(self.pairs(count))
