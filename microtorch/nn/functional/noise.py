"""Dropout: multiplying by a random mask."""

from __future__ import annotations

import numpy as np

from microtorch.arrays import dtypes, errors
from microtorch.extensions.declaring import composite
from microtorch.random import in_memory_order, stream_for
from microtorch.tensors import Tensor
from microtorch.tensors.creation import leaf

__all__ = ["dropout", "dropout2d"]


@composite
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the rest by 1 / (1 - p)."""
    if not is_active(p, training) or not (count := input.numel()):
        return input
    return _masked(input, in_memory_order(_noise(input, count, p), input._array), inplace)


@composite
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of [batch, channels, ...]."""
    if input.ndim != 4:
        errors.warn(
            f"dropout2d takes shape {list(input.shape)} as [batch, channels, ...]: give it a 4-d batch of images"
        )
    if not is_active(p, training) or input.numel() == 0:
        return input
    if input.ndim < 2:
        raise RuntimeError(f"dropout2d needs [batch, channels, ...], not shape {list(input.shape)}")
    channels = input.shape[:2]
    return _masked(input, _noise(input, channels.numel(), p).reshape(*channels, *[1] * (input.ndim - 2)), inplace)


def is_active(p: float, training: bool) -> bool:
    """Whether dropout has anything to do."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    return training and p > 0


def _noise(input: Tensor, count: int, p: float) -> np.ndarray:
    dtypes.require_floating("dropout", input._array)
    if p == 1:
        return np.zeros(count, input._array.dtype)
    stream, dtype = stream_for(None, input), input._array.dtype
    return stream.in_runs(count, lambda run: stream.below(run, 1 - p).astype(dtype) * float(1 / (1 - p)))


def _masked(input: Tensor, noise: np.ndarray, inplace: bool) -> Tensor:
    mask = leaf(noise, input.device, False)
    return input.mul_(mask) if inplace else input.mul(mask)
