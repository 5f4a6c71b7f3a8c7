"""PyTorch's CPU random stream: a Mersenne Twister, and the recipes that turn its 32-bit words into numbers."""

from __future__ import annotations

import functools
import math
import operator
import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from microtorch.arrays import Shape, devices, pending

_BLOCK = 16  # normals are made in blocks of this many
_WORDS = 624  # the twister makes this many at once
# A state as PyTorch lays it out. `left` counts down to the next twist, and the bytes between the fields are zero.
_STATE = np.dtype(
    {
        "names": ["seed", "left", "is_seeded", "next", "words", "spare_normal", "has_spare"],
        "formats": ["u8", "i4", "i4", "u8", f"{_WORDS}u8", "f8", "i4"],
        "offsets": [0, 8, 12, 16, 24, 5024, 5040],
        "itemsize": 5056,
    }
)


class Generator:
    """A stream of random numbers. Given the same seed, it yields what PyTorch's CPU generator does."""

    def __init__(self, device: devices.DeviceLike = "cpu") -> None:
        self.device = devices.device(device or "cpu")
        self.manual_seed(67280421310721)  # PyTorch's seed for a new generator

    def manual_seed(self, seed: int) -> Self:
        """Restart the stream from `seed`."""
        seed = operator.index(seed)
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"a seed must fit in 64 bits, and {seed} does not")
        self._seed = seed % 2**64
        self._spare_normal: float | None = None
        self.__dict__.pop("_twister", None)
        return self

    def seed(self) -> int:
        """Restart the stream from an unpredictable seed, and return that."""
        return self.manual_seed(int.from_bytes(os.urandom(8)))._seed

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return self._seed

    def _state_bytes(self) -> np.ndarray:
        raw, twister = np.zeros(_STATE.itemsize, np.uint8), self._twister.state["state"]
        state = raw.view(_STATE)[0]
        state["seed"], state["is_seeded"], state["words"] = self.initial_seed(), 1, twister["key"]
        state["left"] = _WORDS + 1 - twister["pos"]
        state["next"] = 0 if twister["key"][0] == self._seed % 2**32 else twister["pos"]  # 0 until the first twist
        state["spare_normal"], state["has_spare"] = self._spare_normal or 0, self._spare_normal is not None
        return raw

    def _restore(self, raw: np.ndarray) -> None:
        if raw.size != _STATE.itemsize:
            raise RuntimeError(
                f"a random state has {_STATE.itemsize} bytes, not {raw.size}. "
                "One from PyTorch's CUDA generator cannot be used: both devices draw from the CPU's stream here"
            )
        state = np.frombuffer(raw.tobytes(), _STATE)[0]
        if not (state["is_seeded"] and 1 <= state["left"] <= _WORDS):
            raise RuntimeError("this is not a valid random state: pass one from get_rng_state() or get_state()")
        self.manual_seed(int(state["seed"]))
        twister = {"key": state["words"].astype(np.uint32), "pos": _WORDS + 1 - int(state["left"])}
        self._twister.state = {"bit_generator": "MT19937", "state": twister}
        self._spare_normal = float(state["spare_normal"]) if state["has_spare"] else None

    @functools.cached_property
    def _twister(self) -> Any:
        # Made on first use, because importing numpy.random is slow. MT19937(seed) would seed it differently.
        twister = np.random.MT19937(0)
        np.random.RandomState(twister).seed(self._seed % 2**32)
        return twister

    def words(self, count: int) -> np.ndarray:
        """32-bit words, as uint64."""
        source = pending.draws.source
        return self._twister.random_raw(count) if source is None else source(self._words, count)

    def _words(self, count: int) -> np.ndarray:
        return self._twister.random_raw(count)

    def _bookmark(self) -> Callable[[], None]:
        """A function that takes the stream back to where it is now."""
        twister, state, spare = self._twister, self._twister.state, self._spare_normal

        def go_back() -> None:
            twister.state, self._spare_normal = state, spare

        return go_back

    def pairs(self, count: int) -> np.ndarray:
        """64-bit integers, each from two words, the high one first."""
        words = self.words(2 * count)
        return words[0::2] << 32 | words[1::2]

    def uniform(self, count: int, dtype: np.dtype) -> np.ndarray:
        """Numbers in [0, 1), with as many random bits as the dtype holds."""
        if dtype == np.float16:
            return self.uniform(count, np.dtype(np.float32)).astype(dtype) % 1  # rounding may reach 1
        bits, draws = (53, self.pairs(count)) if dtype == np.float64 else (24, self.words(count))
        return (draws & (2**bits - 1)).view(np.int64).astype(dtype) * 2.0**-bits

    def below(self, count: int, probability: float) -> np.ndarray:
        """Whether each of `count` float64 uniforms is below `probability`, compared as integers."""
        return self.pairs(count) & (2**53 - 1) < math.ceil(probability * 2**53)

    def normal(self, count: int, dtype: np.dtype, in_blocks: bool = True) -> np.ndarray:
        """Standard normals, by the Box-Muller transform."""
        if count < _BLOCK or not in_blocks:
            source = pending.draws.source
            return self._normals_one_by_one(count) if source is None else source(self._normals_one_by_one, count)
        whole, is_half = count - count % _BLOCK, dtype == np.float16
        dtype = np.promote_types(dtype, np.float32)
        # Numbers are drawn for a last, partial block too, and then replaced; but not in float16.
        values = np.resize(self.uniform(whole, dtype), count) if is_half else self.uniform(count, dtype)
        values[:whole] = _box_muller(values[:whole])
        if whole < count:
            values[-_BLOCK:] = _box_muller(self.uniform(_BLOCK, dtype))
        return values

    def _normals_one_by_one(self, count: int) -> np.ndarray:
        # Each two uniforms give two normals. An unused second one is kept, even for a later call.
        spare = [] if self._spare_normal is None else [self._spare_normal]
        uniforms = self.uniform(2 * ((count - len(spare) + 1) // 2), np.dtype(np.float64))
        radius, angle = np.sqrt(-2 * np.log1p(-uniforms[1::2])), 2 * math.pi * uniforms[0::2]
        uniforms[0::2], uniforms[1::2] = radius * np.cos(angle), radius * np.sin(angle)
        values = np.concatenate([spare, uniforms])
        self._spare_normal = float(values[-1]) if len(values) > count else None
        return values[:count]

    def integers(self, shape: Shape, low: int, high: int) -> np.ndarray:
        """Integers from `low` up to but not including `high`."""
        count, span = math.prod(shape), high - low
        draws = self.pairs(count) if span >= 2**28 else self.words(count)
        return ((draws % span).view(np.int64) + low).reshape(shape)

    def permutation(self, count: int) -> np.ndarray:
        """0 to `count` - 1, shuffled: position i swaps with a random position from i on."""
        if count < 2:
            return np.arange(count)
        positions = np.arange(count - 1)
        partners = positions + self.words(count - 1).view(np.int64) % (count - positions)
        order = list(range(count))
        for position, partner in enumerate(partners.tolist()):
            order[position], order[partner] = order[partner], order[position]
        return np.array(order)


def _box_muller(uniforms: np.ndarray) -> np.ndarray:
    """In each block, the first half gives radii and the second half angles."""
    halves = uniforms.reshape(-1, 2, _BLOCK // 2)
    radius, angle = np.sqrt(-2 * np.log(1 - halves[:, 0])), 2 * math.pi * halves[:, 1]
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).reshape(-1)
