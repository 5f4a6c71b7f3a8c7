"""Giving buffers their places. A temporary reuses the memory of one that is no longer needed, while it is in cache."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Sequence

import numpy as np

from microtorch.compiler.program.steps import Buffer

_CACHE_LINE = 64


def aligned(size: int) -> np.ndarray:
    """`size` bytes that start on a cache line."""
    block = np.zeros(size + _CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % _CACHE_LINE :][:size]


def place(uses: Sequence[Collection[Buffer]], results: Collection[Buffer], free: list[np.ndarray]) -> None:
    """Set `memory` for each buffer that lacks it. `uses` lists the buffers that each call touches, in order.

    `free` has the blocks that may be used, smallest first. Afterwards it has all but those that hold the `results`.
    """
    last_use = {buffer: at for at, buffers in enumerate(uses) for buffer in buffers}
    blocks: dict[Buffer, np.ndarray] = {}
    for at, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer.memory is None and buffer.position is None:
                size = buffer.size * buffer.dtype.itemsize
                best = bisect.bisect_left(free, size, key=len)
                is_found = best < len(free) and len(free[best]) <= 16 * size
                blocks[buffer] = free.pop(best) if is_found else aligned(size)
                buffer.memory = blocks[buffer][:size].view(buffer.dtype)
        for buffer in buffers:
            if last_use[buffer] == at and buffer in blocks and buffer not in results:
                bisect.insort_left(free, blocks.pop(buffer), key=len)
