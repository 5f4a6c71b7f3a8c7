"""PyTorch's CPU random stream: a Mersenne Twister, and the recipes that turn its 32-bit words into numbers."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import operator
import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from microtorch.arrays import devices, pending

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
STATE_BYTES = _STATE.itemsize
_RUN = 2**15  # numbers
_FLOAT32, _INT64, _MANTISSA = np.dtype("float32"), np.dtype("int64"), 2**53 - 1
# By the size of a float. NumPy is slower with Python's numbers than with these.
_BITS = {size: (np.array(2**bits - 1), np.array(2.0**-bits, f"f{size}")) for size, bits in ((4, 24), (8, 53))}
_CONSTANTS = {size: [np.array(value, f"f{size}") for value in (1, -2, 2 * math.pi)] for size in (4, 8)}


def _in_runs(method: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    @functools.wraps(method)
    def draw(self: Generator, count: int, *args: Any) -> np.ndarray:
        return method(self, count, *args) if count < _RUN else self.in_runs(count, lambda run: method(self, run, *args))

    return draw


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
            raise RuntimeError(f"the CPU's random state has {STATE_BYTES} bytes, not {raw.size}. The GPU's has 16")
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

    def on_host(self) -> Generator:
        """The stream for a draw that only the CPU can make."""
        return self

    def in_runs(self, count: int, draw: Callable[[int], np.ndarray]) -> np.ndarray:
        """`draw(count)`, a run at a time, so that temporaries stay in the cache. The last run takes what is left."""
        if count < 2 * _RUN or pending.draws.source is not None:  # compiled code has no temporaries
            return draw(count)
        first = draw(_RUN)
        values = np.empty(count, first.dtype)
        values[:_RUN] = first
        for start, stop in itertools.pairwise([*range(_RUN, count - _RUN + 1, _RUN), count]):
            values[start:stop] = draw(stop - start)
        return values

    def words(self, count: int) -> np.ndarray:
        """32-bit words, as uint64."""
        source = pending.draws.source
        return self._twister.random_raw(count) if source is None else source(self._words, count)

    def _words(self, count: int) -> np.ndarray:
        return self._twister.random_raw(count)

    def _bookmark(self) -> Callable[[], None]:
        """A function that takes the stream back to where it is now."""
        twister, spare = self._twister, self._spare_normal
        # The words and the position, where they lie: reading `twister.state` takes as long as a small training step.
        state = ctypes.string_at(twister.ctypes.state_address, 4 * (_WORDS + 1))

        def go_back() -> None:
            ctypes.memmove(twister.ctypes.state_address, state, len(state))
            self._spare_normal = spare

        return go_back

    def pairs(self, count: int) -> np.ndarray:
        """64-bit integers, each from two words, the high one first."""
        source = pending.draws.source
        return self._pairs(count) if source is None else source(self._pairs, count)

    def _pairs(self, count: int) -> np.ndarray:
        if count > 2048:  # quicker, but slow to call
            return np.random.Generator(self._twister).integers(2**64, size=count, dtype=np.uint64)
        return self._twister.random_raw(2 * count).astype(">u4").view(">u8").astype(np.uint64)

    @_in_runs
    def uniform(self, count: int, dtype: np.dtype) -> np.ndarray:
        """Numbers in [0, 1), with as many random bits as the dtype holds."""
        if dtype.itemsize == 2:
            return self.uniform(count, _FLOAT32).astype(dtype) % 1  # rounding may reach 1
        draws, (mask, unit) = (self.pairs if dtype.itemsize == 8 else self.words)(count), _BITS[dtype.itemsize]
        return (draws.view(_INT64) & mask).astype(dtype) * unit

    @_in_runs
    def below(self, count: int, probability: float) -> np.ndarray:
        """Whether each of `count` float64 uniforms is below `probability`, compared as integers."""
        return self.pairs(count) & (2**53 - 1) < math.ceil(probability * 2**53)

    @_in_runs
    def normal(self, count: int, dtype: np.dtype, in_blocks: bool = True) -> np.ndarray:
        """Standard normals, by the Box-Muller transform."""
        if count < _BLOCK or not in_blocks:
            source = pending.draws.source
            return self._normals_one_by_one(count) if source is None else source(self._normals_one_by_one, count)
        whole, is_half = count - count % _BLOCK, dtype.itemsize == 2
        dtype = _FLOAT32 if is_half else dtype
        if whole == count:
            return _box_muller(self.uniform(count, dtype))
        # Numbers are drawn for a last, partial block too, and then replaced; but not in float16.
        uniforms = self.uniform((whole if is_half else count) + _BLOCK, dtype)
        values = _box_muller(np.concatenate([uniforms[:whole], uniforms[-_BLOCK:]]))
        return np.concatenate([values[: count - _BLOCK], values[whole:]])

    def _normals_one_by_one(self, count: int) -> np.ndarray:
        # Each two uniforms give two normals. An unused second one is kept, even for a later call.
        values: Any = [] if self._spare_normal is None else [self._spare_normal]
        pairs = (count - len(values) + 1) // 2
        if pairs <= _BLOCK // 2:  # Python's own arithmetic is quicker for so few
            words = iter(self._twister.random_raw(4 * pairs).tolist())
            for a, b, c, d in zip(words, words, words, words):
                values += _polar(math, ((a << 32 | b) & _MANTISSA) / 2**53, ((c << 32 | d) & _MANTISSA) / 2**53)
        else:
            uniforms = (self._pairs(2 * pairs) & _MANTISSA) / 2**53
            values = np.concatenate([values, np.stack(_polar(np, uniforms[0::2], uniforms[1::2]), 1).reshape(-1)])
        self._spare_normal = float(values[-1]) if len(values) > count else None
        return np.array(values[:count])

    @_in_runs
    def integers(self, count: int, low: int, high: int) -> np.ndarray:
        """Integers from `low` up to but not including `high`."""
        draws = self.pairs(count) if high - low >= 2**28 else self.words(count)
        values = (draws % (high - low)).view(_INT64)
        return values + low if low else values

    def permutation(self, count: int) -> np.ndarray:
        """0 to `count` - 1, shuffled: position i swaps with a random position from i on."""
        order, done = np.arange(count), 0
        while count - done > _RUN:
            # So few swaps among so many places seldom touch one twice, and can then be made all at once.
            run = math.isqrt(count - done) * 2 // 3
            _swap(order, done, self._partners(done, run, count))
            done += run
        rest = order[done:].tolist()
        for position, partner in enumerate((self._partners(done, len(rest) - 1, count) - done).tolist()):
            rest[position], rest[partner] = rest[partner], rest[position]
        order[done:] = rest
        return order

    def _partners(self, first: int, run: int, count: int) -> np.ndarray:
        positions = np.arange(first, first + run)
        return positions + self.words(len(positions)).view(_INT64) % (count - positions)


def _swap(order: np.ndarray, first: int, partners: np.ndarray) -> None:
    """Swap the elements from `first` on, one after another, with those at `partners`."""
    end, sorted_partners = first + len(partners), np.sort(partners)
    if len(partners) == 1 or (sorted_partners[0] >= end and (sorted_partners[1:] != sorted_partners[:-1]).all()):
        order[first:end], order[partners] = order[partners], order[first:end].copy()
    else:
        _swap(order, first, partners[: len(partners) // 2])
        _swap(order, first + len(partners) // 2, partners[len(partners) // 2 :])


def _polar(library: Any, turn: Any, uniform: Any) -> tuple[Any, Any]:
    radius, angle = library.sqrt(-2 * library.log1p(-uniform)), 2 * math.pi * turn
    return radius * library.cos(angle), radius * library.sin(angle)


def _box_muller(uniforms: np.ndarray) -> np.ndarray:
    """In each block, the first half gives radii and the second half angles."""
    halves = uniforms.reshape(-1, 2, _BLOCK // 2)
    one, minus_two, turn = _CONSTANTS[uniforms.itemsize]
    radius, angle = np.sqrt(minus_two * np.log(one - halves[:, 0])), turn * halves[:, 1]
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], 1).reshape(-1)
