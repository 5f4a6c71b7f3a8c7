"""Matrix products. Large ones are shared among our own threads.

BLAS's threads are never woken: after each product they would spin for a tenth of a second, on the cores that ours need.
"""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np
from numpy import ndarray

from microtorch.arrays import Array, kernels, threads

FEW = 400_000  # multiplications: BLAS keeps so few on the calling thread
_WORTH_A_THREAD = 4_000_000  # multiplications
_THIN = 24  # reading an element from memory takes as long as this many multiplications
_MOST_UNPACKED = 900_000  # multiplications: OpenBLAS reads the operands of a product of up to a million where they lie
_HALF_TILE = 1024


def matmul(a: Array, b: Array) -> Array:
    """`a @ b`. `dot` is quicker to call, and one large product is quicker than a stack of small ones."""
    if b.ndim > 2:  # BLAS is quickest on a stack of small matrices when their rows lie together
        b = b if b.strides[-1] == b.itemsize or b.shape[-2] * b.shape[-1] > 2**14 else b.copy()
        if type(a) is not ndarray or a.size * b.size < FEW or not a.size:
            return kernels.contiguous(a @ b)
        return _large(a, b) if a.ndim > 1 else _large(a[None], b)[..., 0, :]
    if a.ndim > 2:
        return dot(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b).reshape(a.shape[:-1] + b.shape[1:])
    return dot(a, b)


def dot(a: Array, b: Array) -> Array:
    """`a @ b`, for matrices and vectors."""
    if a.size * b.size < FEW or type(a) is not ndarray or type(b) is not ndarray:
        return a.dot(b)
    if a.size * b.size < FEW * len(b) and a.itemsize != 2:
        return a.dot(b)
    if a.ndim == b.ndim == 2:
        return _large(a, b)
    return _large(a.reshape(-1, len(b)), b.reshape(len(b), -1)).reshape(a.shape[:-1] + b.shape[1:])


def _large(a: ndarray, b: ndarray) -> ndarray:
    (rows, terms), columns = a.shape[-2:], b.shape[-1]
    stack = a.shape[:-2] if a.shape[:-2] == b.shape[:-2] else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = np.empty((*stack, rows, columns), a.dtype if a.dtype is b.dtype else np.result_type(a, b))
    if out.dtype == np.float16:
        return _in_float32(a, b, out)
    worth = max(out.size * terms, _THIN * max(a.size, b.size)) // _WORTH_A_THREAD
    if worth < 2 and rows * terms * columns < FEW:
        return np.matmul(a, b, out=out)
    with threads.cores as count:
        if (count := min(count, worth)) < 2:
            for span in threads.spans(columns, strips(rows, columns, terms) if b.strides[-1] == b.itemsize else 1):
                np.matmul(a, b[..., span], out=out[..., span])
            return out
        if not stack and terms > 16 * max(rows, columns):  # as for the weights' gradient of a tall table
            partial = threads.each(lambda span: a[:, span] @ b[span], threads.spans(terms, count))
            return functools.reduce(np.add, partial)
        threads.each(lambda tile: np.matmul(tile[0], tile[1], out=tile[2]), _tiles(a, b, out, count))
    return out


def _tiles(a: ndarray, b: ndarray, out: ndarray, count: int) -> list[tuple[ndarray, ndarray, ndarray]]:
    """The product as about `count` smaller ones."""
    if out.ndim > 2 and max(out.shape[:-2]) >= count:
        a, b = (np.broadcast_to(one, out.shape[:-2] + one.shape[-2:]) for one in (a, b))
        axis = next(axis for axis, length in enumerate(out.shape) if length >= count)
        parts = [(*[slice(None)] * axis, span) for span in threads.spans(out.shape[axis], count)]
        return [(a[part], b[part], out[part]) for part in parts]
    down, across = grid(*out.shape[-2:], count)
    tiles = itertools.product(threads.spans(out.shape[-2], down), threads.spans(out.shape[-1], across))
    return [(a[..., rows, :], b[..., columns], out[..., rows, columns]) for rows, columns in tiles]


@functools.lru_cache(maxsize=256)
def grid(rows: int, columns: int, count: int) -> tuple[int, int]:
    """Into how many parts to cut each side of a result, to get `count` tiles that read as little as may be."""
    ways = [(down, count // down) for down in range(count, 0, -1) if count % down == 0]
    return min(ways, key=lambda way: rows / way[0] + columns / way[1])


def strips(rows: int, columns: int, terms: int) -> int:
    """Into how many strips of columns to cut a product of few rows, so that BLAS does not copy the other matrix."""
    count = -(-rows * columns * terms // _MOST_UNPACKED)
    return count if rows <= 32 and columns >= 48 * count else 1


def _in_float32(a: ndarray, b: ndarray, out: ndarray) -> ndarray:
    """BLAS has no float16. A tile is converted at a time, so that the copies stay small."""
    starts = (range(0, length, _HALF_TILE) for length in out.shape[-2:])
    for rows, columns in itertools.product(*([slice(at, at + _HALF_TILE) for at in one] for one in starts)):
        out[..., rows, columns] = _large(a[..., rows, :].astype(np.float32), b[..., columns].astype(np.float32))
    return out
