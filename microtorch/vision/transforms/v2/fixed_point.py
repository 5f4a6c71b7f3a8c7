"""Resizing bytes as PyTorch does on a CPU: one axis at a time, with 16-bit weights, rounding after each."""

from __future__ import annotations

import functools
import math

import numpy as np

from microtorch.arrays import dtypes
from microtorch.tensors import Tensor
from microtorch.tensors.creation import tensor


def resize_bytes(image: Tensor, height: int, width: int, cubic: bool, antialias: bool) -> Tensor:
    """A uint8 image at a new size, by bilinear or bicubic interpolation."""
    values = image.double()  # which holds these sums exactly
    for size in (width, height):
        if size != values.shape[-1]:
            weights = tensor(_weights(values.shape[-1], size, cubic, antialias), device=image.device)
            values = (values @ weights + 0.5).floor().clamp(0, 255)
        values = values.transpose(-1, -2)
    return values.to(dtypes.uint8).contiguous()


@functools.lru_cache(4)
def _weights(old: int, new: int, cubic: bool, antialias: bool) -> np.ndarray:
    """`[old, new]`: how much each old pixel gives to each new one."""
    scale = old / new
    stretch = max(scale, 1) if antialias else 1
    reach = stretch * (2 if cubic else 1)
    centres = (np.arange(new) + 0.5) * scale
    taps = np.floor(centres - reach + 0.5).astype(int) + np.arange(2 * math.ceil(reach) + 1)[:, None]
    distances = np.abs(taps + 0.5 - centres) / stretch
    shares = _cubic(distances, -0.5 if antialias else -0.75) if cubic else np.maximum(1 - distances, 0)
    if antialias:  # pixels beyond the edge are left out; otherwise the edge stands in for them
        shares *= (taps >= 0) & (taps < old)
        shares /= shares.sum(0)
    weights = np.zeros((old, new))
    np.add.at(weights, (taps.clip(0, old - 1), np.arange(new)), shares)
    largest = weights.max()
    unit = max(2**bits for bits in range(23) if int(largest * 2**bits + 0.5) < 2**15)
    return np.trunc(weights * unit + np.copysign(0.5, weights)) / unit


def _cubic(x: np.ndarray, a: float) -> np.ndarray:
    """Keys's kernel."""
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return np.where(x < 1, near, np.where(x < 2, far, 0))
