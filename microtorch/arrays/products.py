"""Matrix products. Large ones run on BLAS's threads, or are cut into tiles for ours."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np
from numpy import ndarray

from microtorch.arrays import Array, Shape, kernels, threads

FEW = 400_000  # multiplications: BLAS keeps so few on the calling thread
_WORTH_A_THREAD = 4_000_000  # multiplications
_THIN = 24  # reading an element from memory takes as long as this many multiplications
MOST_UNPACKED = 900_000  # multiplications: OpenBLAS reads the operands of a product of up to a million where they lie
_LINE, _MOST_CLEARED = 16, 2**20  # elements


def matmul(a: Array, b: Array) -> Array:
    """`a @ b`. `dot` is quicker to call, and one large product is quicker than a stack of small ones."""
    if b.ndim > 2:  # BLAS is quickest on a stack of small matrices when their rows lie together
        b = b if b.strides[-1] == b.itemsize or b.shape[-2] * b.shape[-1] > 2**13 else b.copy()
        if type(a) is not ndarray or a.size * b.size < FEW or not a.size:
            return kernels.contiguous(a @ b)
        return _large(a, b) if a.ndim > 1 else _large(a[None], b)[..., 0, :]
    if a.ndim > 2:
        return dot(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b).reshape(a.shape[:-1] + b.shape[1:])
    return dot(a, b)


def dot(a: Array, b: Array) -> Array:
    """`a @ b`, for matrices and vectors."""
    if a.size * b.size < FEW * len(b) and a.itemsize != 2:
        return a.dot(b)
    if type(a) is not ndarray or type(b) is not ndarray or a.size * b.size < FEW:
        return a.dot(b)
    if a.ndim == b.ndim == 2:
        return _large(a, b)
    return _large(a.reshape(-1, len(b)), b.reshape(len(b), -1)).reshape(a.shape[:-1] + b.shape[1:])


def _large(a: ndarray, b: ndarray) -> ndarray:
    dtype = a.dtype if a.dtype is b.dtype else np.result_type(a, b)
    shape, worth = _measured(a.shape, b.shape)
    if dtype == np.float16:
        return _converted(a, b, np.empty(shape, dtype), np.float32)
    if dtype.kind == "i" and min(*shape[-2:], b.shape[-2]) >= 32 and _largest(a) * _largest(b) * b.shape[-2] < 2**53:
        return _converted(a, b, np.empty(shape, np.int64), np.float64).astype(dtype, copy=False)  # exact
    if not worth or not threads.cores.run_products:
        # `dot` clears its result first. While that stays in the cache, BLAS's threads are the quicker for it.
        # For an outer product, `matmul` would not use BLAS at all.
        if len(shape) == 2 and (math.prod(shape) <= _MOST_CLEARED or len(b) == 1) and a.flags.forc and b.flags.forc:
            return a.dot(b)
        return np.matmul(a, b, out=np.empty(shape, dtype))
    with threads.cores as count:
        count = min(count, worth)
        if count > 1 and len(shape) == 2 and len(b) > 16 * max(shape):  # as for the weights' gradient of a tall table
            partial = threads.each(lambda span: a[:, span] @ b[span], threads.spans(len(b), count))
            return functools.reduce(np.add, partial)
        out = np.empty(shape, dtype)
        tiles = [(a[i], b[j], out[k]) for i, j, k in _tiles(a.shape, b.shape, count, b.strides[-1] == b.itemsize)]
        if count > 1:
            threads.each(lambda tile: np.matmul(*tile), tiles)
        else:
            for tile in tiles:
                np.matmul(*tile)
    return out


def _largest(integers: ndarray) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


@functools.lru_cache(maxsize=256)
def _measured(a: Shape, b: Shape) -> tuple[Shape, int]:
    """The shape of a product, and how many threads it is worth; 0 if BLAS would not start any either."""
    shape = (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    worth = max(math.prod(shape) * a[-1], _THIN * math.prod(a), _THIN * math.prod(b)) // _WORTH_A_THREAD
    return shape, worth if worth > 1 else int(a[-2] * a[-1] * b[-1] >= FEW)


@functools.lru_cache(maxsize=256)
def _tiles(a: Shape, b: Shape, count: int, has_whole_rows: bool) -> list[tuple[Any, Any, Any]]:
    """A product as `count` or more smaller ones: for each, its indices into the operands and the result."""
    shape, everything = _measured(a, b)[0], slice(None)
    if count > 1 and max(shape[:-2], default=0) >= count:
        back = next(axis for axis, length in enumerate(shape) if length >= count) - len(shape)
        parts = [(..., span, *[everything] * (-1 - back)) for span in threads.spans(shape[back], count)]
        is_cut = [len(one) >= -back and one[back] > 1 for one in (a, b)]
        return [(part if is_cut[0] else ..., part if is_cut[1] else ..., part) for part in parts]
    return [
        ((..., rows, everything), (..., columns), (..., rows, columns))
        for rows, columns in _tiles_of(a[-2], b[-1], a[-1], count, has_whole_rows)
    ]


def _tiles_of(rows: int, columns: int, terms: int, count: int, has_whole_rows: bool) -> list[tuple[slice, slice]]:
    """`count` tiles of a result, shaped to read as little as may be; or more, if that spares BLAS a copy.

    It copies a right-hand matrix that `has_whole_rows` only for a large product, which does not pay for a few rows.
    """
    ways = [(down, count // down) for down in range(count, 0, -1) if count % down == 0]
    down, across = min(ways, key=lambda way: rows / way[0] + columns / way[1])
    strips = -(-rows * columns * terms // (count * MOST_UNPACKED))
    if has_whole_rows and rows <= 32 * down and columns >= 48 * across * strips:
        across *= strips
    lines = threads.spans(-(-columns // _LINE), across)
    spans = [slice(_LINE * span.start, min(_LINE * span.stop, columns)) for span in lines]
    return list(itertools.product(threads.spans(rows, down), spans))


def _converted(a: ndarray, b: ndarray, out: ndarray, dtype: type) -> ndarray:
    """BLAS has no float16 or integers. A tile is converted at a time, so that the copies stay small."""
    for rows, columns in itertools.product(*(threads.spans(size, min(size // 256, 4)) for size in out.shape[-2:])):
        out[..., rows, columns] = _large(a[..., rows, :].astype(dtype), b[..., columns].astype(dtype))
    return out
