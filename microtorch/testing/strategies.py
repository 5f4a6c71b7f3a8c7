"""Hypothesis strategies for shapes and tensors."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import Shape, devices, dtypes
from microtorch.tensors import Tensor
from microtorch.tensors.creation import tensor

try:
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as numpy_strategies
except ImportError as error:
    raise ImportError("property tests need hypothesis: run `pip install hypothesis`") from error

_MOST_DRAWN_ONE_BY_ONE = 64
_ROUND_NUMBERS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5)
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_scale = contextvars.ContextVar("scale", default=1.0)


@contextlib.contextmanager
def scaled(scale: float) -> Iterator[None]:
    """Within this, the ends that a floating-point `tensors` leaves open lie `scale` times as far out."""
    token = _scale.set(scale)
    try:
        yield
    finally:
        _scale.reset(token)


def shapes(min_dims: int = 0, max_dims: int = 3, min_side: int = 0, max_side: int = 3) -> st.SearchStrategy[Shape]:
    """Small shapes. By default they include `()` and, now and then, a size of 0."""
    sides = [*range(max(min_side, 1), max_side + 1)]
    # Most sizes are not 0, since an empty tensor hides every other fault.
    side = st.sampled_from(sides * 4 + [0] * (min_side == 0))
    return st.lists(side, min_size=min_dims, max_size=max_dims).map(tuple)


@st.composite
def broadcastable_shapes(
    draw: st.DrawFn, count: int = 2, min_dims: int = 0, max_dims: int = 3, min_side: int = 0, max_side: int = 3
) -> tuple[Shape, ...]:
    """`count` shapes that broadcast together: each may lack leading dimensions, or have 1 in place of a size."""
    full = draw(shapes(min_dims, max_dims, min_side, max_side))
    result = []
    for _ in range(count):
        dropped = draw(st.integers(0, len(full) - min_dims))
        result.append(tuple(draw(st.sampled_from([size, size, 1])) for size in full[dropped:]))
    return tuple(result)


@st.composite
def tensors(
    draw: st.DrawFn,
    shape: Sequence[int] | st.SearchStrategy[Shape] | None = None,
    low: float | None = None,
    high: float | None = None,
    *,
    dtype: dtypes.dtype = dtypes.float64,
    device: devices.DeviceLike = None,
    requires_grad: bool | None = None,
    contiguous: bool = False,
) -> Tensor:
    """Tensors with elements from `low` to `high`, some of them transposed or strided in memory.

    An end that is left open is -2 or 2, and `check_gradients` tries it larger and smaller too.
    Some hold round numbers, ties and zeros, and others arbitrary values. Floating-point ones require gradients.
    """
    shape = shapes() if shape is None else shape
    size = tuple(draw(shape) if isinstance(shape, st.SearchStrategy) else shape)
    unit = _scale.get() if dtype.is_floating_point and None in (low, high) else 1
    if low is None:
        low = -2 * unit if high is None or high > -2 * unit else high - 2 * unit
    if high is None:
        high = 2 * unit if low < 2 * unit else low + 2 * unit
    result = tensor(_values(draw, size, low / unit, high / unit, dtype) * unit, dtype=dtype, device=device)
    layout = "plain" if contiguous or not size else draw(st.sampled_from(["plain", "plain", "transposed", "strided"]))
    if layout == "transposed":
        result = result.T.contiguous().T
    elif layout == "strided":
        result = result[..., None].repeat(*[1] * len(size), 2)[..., 0]
    return result.detach().requires_grad_(dtype.is_floating_point if requires_grad is None else requires_grad)


def broadcastable_tensors(
    count: int = 2, low: float | None = None, high: float | None = None, *, min_side: int = 0, **options: Any
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    """`count` tensors that broadcast together. The options are those of `tensors`."""
    return broadcastable_shapes(count, min_side=min_side).flatmap(
        lambda sizes: st.tuples(*(tensors(size, low, high, **options) for size in sizes))
    )


def _values(draw: st.DrawFn, shape: Shape, low: float, high: float, dtype: dtypes.dtype) -> np.ndarray:
    if not dtype.is_floating_point:
        lowest = max(math.ceil(low), 0) if not dtype.is_signed else math.ceil(low)
        highest = min(math.floor(high), 1) if dtype is dtypes.boolean else math.floor(high)
        return draw(numpy_strategies.arrays(np.int64, shape, elements=st.integers(lowest, highest), fill=st.nothing()))
    count = math.prod(shape)
    if count > _MOST_DRAWN_ONE_BY_ONE:
        return np.random.default_rng(draw(st.integers(0, 2**16))).uniform(low, high, shape)
    # Each element is drawn as a code. The lowest codes mean round numbers, so that is what a failure shrinks to.
    # The others spread evenly over the range: a value such as 1e-300 would test floating point, not derivatives.
    simple = [value for value in _ROUND_NUMBERS if low <= value <= high] or [(low + high) / 2]
    highest = draw(st.sampled_from([2**16, 2**16, len(simple) - 1]))
    codes = draw(st.lists(st.integers(0, highest), min_size=count, max_size=count))
    values = [simple[code] if code < len(simple) else low + (high - low) * (code * _GOLDEN_RATIO % 1) for code in codes]
    return np.array(values, np.float64).reshape(shape)
