"""Giving buffers their places. A temporary reuses the memory of one that is no longer needed, while it is in cache."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from microtorch.compiler.program import Buffer

_CACHE_LINE = 64


def aligned(size: int) -> np.ndarray:
    """`size` bytes that start on a cache line."""
    block = np.zeros(size + _CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % _CACHE_LINE :][:size]


def place(uses: Sequence[Collection[Buffer]], results: Collection[Buffer]) -> None:
    """Set `memory` for each buffer that lacks it. `uses` lists the buffers that each call touches, in order."""
    last_use = {buffer: at for at, buffers in enumerate(uses) for buffer in buffers}
    free: dict[int, list[np.ndarray]] = defaultdict(list)
    blocks: dict[Buffer, np.ndarray] = {}
    for at, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer.memory is None:
                size = buffer.size * buffer.dtype.itemsize
                blocks[buffer] = free[size].pop() if free[size] else aligned(size)
                buffer.memory = blocks[buffer].view(buffer.dtype)
        for buffer in buffers:
            if last_use[buffer] == at and buffer in blocks and buffer not in results:
                block = blocks.pop(buffer)
                free[len(block)].append(block)
