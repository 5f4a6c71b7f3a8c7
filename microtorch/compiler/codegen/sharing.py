"""Which loops are worth several threads, and along which dimension they are cut."""

from __future__ import annotations

import math

from microtorch.arrays import threads
from microtorch.compiler.codegen.fusion import Group

MOST_PIECES = 256
_WORK_OF_A_PIECE = 2**17  # steps on one element each; a few microseconds
_PIECES_A_THREAD = 4  # so that one which is held up can be relieved
_SHORTEST_RUN = 256  # of an innermost loop


def pieces_for(work: int) -> int:
    """Into how many pieces to cut so much work."""
    if work < 2 * _WORK_OF_A_PIECE or (count := threads.usable()) == 1:
        return 1
    worth = work // _WORK_OF_A_PIECE
    return min(worth if worth < count else min(worth // count, _PIECES_A_THREAD) * count, MOST_PIECES)


def cut(group: Group) -> tuple[int | None, int]:
    """The dimension to cut and the number of pieces. No two write one element, so no sum depends on the cut."""
    shape, outs = group.shape or (), [step.out for step in group.steps]
    wanted = pieces_for(math.prod(shape) * (len(group.steps) + 2))
    if wanted == 1 or any(step.out is None or step.scattered for step in group.steps):
        return None, 1
    most = {
        dim: min(size // _SHORTEST_RUN if dim == len(shape) - 1 else size, wanted)
        for dim, size in enumerate(shape)
        if all(out is not None and out.strides[dim] for out in outs)
    }
    dim = max(most, key=most.__getitem__, default=None)
    return (None, 1) if dim is None or most[dim] < 2 else (dim, most[dim])
