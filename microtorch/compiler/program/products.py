"""Recording matrix products. A small one becomes loops, which fuse with their neighbours; the rest are steps."""

from __future__ import annotations

import math

import numpy as np

from microtorch.arrays import products, threads
from microtorch.compiler.program.steps import Step
from microtorch.compiler.program.tracers import Tracer

_MOST_UNROLLED = 4  # a product with so few terms, or results, is written out
_MOST_LOOPED = 2**16  # multiplications, in a product with a vector
_WORTH_SHARING = 2**20  # multiplications


def matmul(a: Tracer, b: Tracer) -> Tracer:
    """`a @ b`."""
    value = np.asarray(products.matmul(a.value, b.value), order="C")
    is_apples = value.size * a.shape[-1] > _WORTH_SHARING and threads.has_accelerate()
    if is_apples or value.dtype.kind != "f" or not (a.size and b.size and a.recorder.is_variable(a, b)):
        return a.recorder.call(products.matmul, a, b)
    left = (a if a.ndim > 1 else a[None]).astype(value.dtype, copy=False)
    right = (b if b.ndim > 1 else b[:, None]).astype(value.dtype, copy=False)
    result = _product(left, right).reshape(value.shape).disowned()
    result.value[...] = value  # rounded as in an eager run
    return result


def _product(a: Tracer, b: Tracer) -> Tracer:
    recorder, (rows, terms), columns = a.recorder, a.shape[-2:], b.shape[-1]
    if terms == 1 or max(terms, columns) <= _MOST_UNROLLED:
        first, *others = (a[..., k : k + 1] * b[..., k : k + 1, :] for k in range(terms))
        return sum(others, first).astype(a.dtype, "C", copy=False)
    if a.ndim == b.ndim == 2 and rows * columns <= _MOST_UNROLLED:
        entries = [(a[i] * b[:, j]).sum() for i in range(rows) for j in range(columns)]
        return recorder.library.stack(entries).reshape(rows, columns)
    if min(rows, columns) == 1 and max(a.size * columns, b.size * rows) <= _MOST_LOOPED:
        return (a[..., None] * b[..., None, :, :]).sum(-2)
    if columns == 1 < rows and a.strides[-2] == a.itemsize:  # vectors run along the rows of a result
        return _product(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
    parts = math.gcd(terms, min(threads.usable(), 2 * terms // max(rows, columns)) or 1)
    # A weight's gradient sums over the batch. Each thread takes the rows that it has just made, and has in cache.
    is_long_sum = a.strides[0] == a.itemsize or terms > 16 * max(rows, columns)
    if a.ndim == b.ndim == 2 and is_long_sum and parts > 1 and rows * columns * terms > _WORTH_SHARING:
        first, *others = _product(a.T.reshape(parts, -1, rows).swapaxes(1, 2), b.reshape(parts, -1, columns))
        return sum(others, first)
    out = recorder.lift(
        np.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns), a.dtype),
        "temporary",
        is_private=True,
    )
    operands = a, b if columns == 1 or b.itemsize in b.strides[-2:] else b.copy()
    recorder.add(Step("matmul", out.place, [recorder.operand(one, None) for one in operands], a.dtype))
    return out
