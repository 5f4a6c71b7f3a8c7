"""The Mersenne Twister in vectorised loops, working on NumPy's own state. Its speed is what limits dropout."""

from __future__ import annotations

import ctypes

import numpy as np

from microtorch.arrays.stream import Generator
from microtorch.compiler.codegen import native

# The state is 624 words and then a position among them. Word i is renewed from words i, i + 1 and i + 397.
_TWIST = """\
            for i in range({}, {}):
                mixed = uint32((state[i] & 0x80000000) | (state[{}] & 0x7FFFFFFF))
                state[i] = state[i + {}] ^ (mixed >> 1) ^ ((mixed & 1) * 0x9908B0DF)
"""
_SOURCE = f"""\
@kernel(uint32, {{word}}, int64)
def loop(state, out, size):
    count, done, at = size[0], 0, int64(state[624])
    while done < count:
        if at == 624:
            at = 0
{_TWIST.format(0, 227, "i + 1", 397)}{_TWIST.format(227, 623, "i + 1", -227)}{_TWIST.format(623, 624, 0, -227)}\
        run = min(count - done, 624 - at)
        for i in range(run):
            word = uint32(state[at + i] ^ (state[at + i] >> 11))
            word = uint32(word ^ ((word << 7) & 0x9D2C5680))
            word = uint32(word ^ ((word << 15) & 0xEFC60000))
            out[done + i] = word ^ (word >> 18)
        done, at = done + run, at + run
    state[624] = at
{{swap}}\
    return 0
"""
# In memory, the high word of a pair comes second.
_SWAP = """\
    for i in range(count // 2):
        out[2 * i], out[2 * i + 1] = out[2 * i + 1], out[2 * i]
"""
_WORDS, _PAIRS = _SOURCE.format(word="uint64", swap=""), _SOURCE.format(word="uint32", swap=_SWAP)
_Kernel = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))


def words(generator: Generator, count: int) -> np.ndarray:
    """`generator.words(count)`."""
    return _drawn(_WORDS, generator, count, count)


def pairs(generator: Generator, count: int) -> np.ndarray:
    """`generator.pairs(count)`."""
    return _drawn(_PAIRS, generator, count, 2 * count)


def _drawn(source: str, generator: Generator, count: int, words: int) -> np.ndarray:
    out, twister = np.empty(count, np.uint64), generator._twister
    with twister.lock:
        _Kernel(native.load(source))(twister.ctypes.state_address, out.ctypes.data, ctypes.c_int64(words))
    return out
