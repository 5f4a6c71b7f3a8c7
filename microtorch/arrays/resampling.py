"""Resizing along one axis: each result is a weighted sum of a few neighbouring elements. So is the transpose."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from microtorch.arrays import Array, devices


class Resampling(NamedTuple):
    """From `size` elements to `length`, along the `axis` that is counted from the end."""

    axis: int
    size: int
    length: int
    step: float  # between results, in elements
    mode: str  # "nearest", "nearest-exact", "linear" or "cubic"
    align_corners: bool
    antialias: bool
    transposed: bool = False


def resample(input: Array, how: Resampling) -> Array:
    """`input`, resized along one axis."""
    library = np if devices.on_host(input) else devices.cupy()
    total = None
    for sources, weights in _taps(how, input.dtype if input.dtype.kind == "f" else np.dtype("float32"), library):
        term = input.take(sources, input.ndim + how.axis)
        if weights is not None:
            term *= weights
        total = term if total is None else np.add(total, term, out=total)
    return total


@functools.lru_cache(maxsize=64)
def _taps(how: Resampling, dtype: np.dtype, library: Any) -> list[tuple[Array, Array]]:
    """For each term of the sums: the element that each result takes, and its weight; None if all those are 1."""
    sources, weights = _table(how, dtype.type)
    if how.transposed:
        sources, weights = _transposed(sources, weights, how.size)
    weights = weights.astype(dtype).reshape(*weights.shape, *[1] * (-1 - how.axis))
    return [
        (library.asarray(one.copy()), None if (weight == 1).all() else library.asarray(weight.copy()))
        for one, weight in zip(sources, weights)
    ]


def _table(how: Resampling, real: type) -> tuple[np.ndarray, np.ndarray]:
    """Sources and weights, as [tap, result]. Positions are rounded to `real`, as PyTorch's are."""
    results, last = np.arange(how.length), how.size - 1
    if how.mode.startswith("nearest"):
        places = (results.astype("f4") + np.float32(0.5 * (how.mode != "nearest"))) * np.float32(how.step)
        is_plain = how.mode == "nearest" and how.length in (how.size, 2 * how.size)
        sources = results * how.size // how.length if is_plain else np.minimum(places.astype(np.int64), last)
        return sources[None], np.ones((1, how.length))
    radius, step = 1 if how.mode == "linear" else 2, real(how.step)
    if how.antialias:  # the filter is stretched to cover all the elements that a result stands for
        stretch, centres = max(step, 1), step * (results.astype(real) + real(0.5))
        sources = (centres - radius * stretch + 0.5).astype(np.int64).clip(0) + np.arange(
            int(2 * radius * stretch) + 2
        )[:, None]
        weights = _filter(np.abs(sources - centres + 0.5) / stretch, radius, -0.5) * (sources <= last)
        return sources.clip(0, last), weights / weights.sum(0)
    places = step * results.astype(real) if how.align_corners else step * (results.astype(real) + real(0.5)) - real(0.5)
    places = places.clip(0) if radius == 1 else places
    sources = np.floor(places).astype(np.int64) + np.arange(1 - radius, 1 + radius)[:, None]
    return sources.clip(0, last), _filter(np.abs(sources - places), radius, -0.75)


def _filter(distance: np.ndarray, radius: int, a: float) -> np.ndarray:
    """A triangle, or Keys's cubic."""
    if radius == 1:
        return (1 - distance).clip(0)
    near, far = ((a + 2) * distance - (a + 3)) * distance**2 + 1, (((distance - 5) * distance + 8) * distance - 4) * a
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _transposed(sources: np.ndarray, weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each source, the results that took it. Those with fewer are filled up with weights of 0."""
    used = np.nonzero(weights)
    order = np.argsort(sources[used], kind="stable")
    taken = sources[used][order]
    rank = np.arange(len(taken)) - np.searchsorted(taken, taken)
    results, shares = np.zeros((rank.max() + 1, size), np.int64), np.zeros((rank.max() + 1, size))
    results[rank, taken], shares[rank, taken] = used[1][order], weights[used][order]
    return results, shares
