"""Making signals and images larger or smaller."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from microtorch.arrays import Array, dtypes, kernels, pieces, resampling, shapes
from microtorch.arrays.resampling import Resampling
from microtorch.extensions.declaring import composite, op
from microtorch.nn.functional.convolution import laid_out_like
from microtorch.nn.functional.pooling import adaptive_means
from microtorch.ops.conversion import in_float32
from microtorch.tensors import Tensor

__all__ = ["interpolate"]

# Each mode's filter, and the number of spatial dimensions that it is for
_MODES = {"linear": ("linear", 1), "bilinear": ("linear", 2), "trilinear": ("linear", 3), "bicubic": ("cubic", 2)}


@op("UpsampleBackward0", input=lambda grad, how: _resampled(grad, how._replace(transposed=not how.transposed)))
def _resampled(input: Array, how: Resampling) -> Array:
    return kernels.contiguous(
        pieces.apply(resampling.resample, (input.ndim + how.axis,), kernels.contiguous(input), how)
    )


@composite
@in_float32
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize all dimensions after the batch and the channels, to `size` or by `scale_factor`."""
    space = tuple(input.shape[2:])
    kind = _kind(mode, len(space), align_corners, antialias)
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ValueError("interpolate needs either size or scale_factor; recompute_scale_factor goes with the second")
    factors: Sequence[Any] = [None] * len(space) if scale_factor is None else _for_each(scale_factor, space)
    counts = (
        shapes.ints(_for_each(size, space))
        if size is not None
        else [math.floor(n * by) for n, by in zip(space, factors)]
    )
    if min(*counts, *space) < 1:
        raise RuntimeError(f"interpolate cannot resize {list(space)} to {list(counts)}: all sizes must be positive")
    if not kind.startswith("nearest"):
        dtypes.require_floating(f"interpolate with {mode=}", input, NotImplementedError)
    if kind == "area":
        return adaptive_means(input, counts)
    result = input
    for axis in reversed(range(-len(space), 0)):
        n, count, factor = space[axis], counts[axis], None if recompute_scale_factor else factors[axis]
        step = (n - 1) / max(count - 1, 1) * (count > 1) if align_corners else 1 / factor if factor else n / count
        is_copy = n == count and kind == "linear" and not antialias
        result = _resampled(
            result, Resampling(axis, n, count, 1 if is_copy else step, kind, bool(align_corners), antialias)
        )
    return laid_out_like(input, result)


def _kind(mode: str, dims: int, align_corners: bool | None, antialias: bool) -> str:
    if mode not in _MODES and align_corners is not None:
        raise ValueError(f"align_corners goes with the modes {list(_MODES)}, not with {mode!r}")
    if antialias and (mode not in ("bilinear", "bicubic") or dims != 2):
        raise ValueError('antialias goes with the modes "bilinear" and "bicubic", for a batch of images')
    kind, wanted = _MODES.get(mode, (mode, dims))
    if (
        (mode not in _MODES and mode not in ("nearest", "nearest-exact", "area"))
        or dims != wanted
        or not 1 <= dims <= 3
    ):
        raise NotImplementedError(
            f"interpolate has no mode {mode!r} for {dims} dimensions after the batch and channels"
        )
    return kind


def _for_each(given: Any, space: Sequence[int]) -> Sequence[Any]:
    if isinstance(given, (tuple, list)) and len(given) != len(space):
        raise ValueError(f"interpolate needs a size or factor for each of {list(space)}, not {list(given)}")
    return given if isinstance(given, (tuple, list)) else [given] * len(space)
