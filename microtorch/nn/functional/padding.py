"""Adding a border to a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from microtorch.arrays import shapes
from microtorch.extensions.declaring import composite
from microtorch.ops import cat
from microtorch.tensors import Tensor

__all__ = ["pad"]

_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@composite
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad the last dimension by `pad[0:2]`, the one before by `pad[2:4]`, and so on. Negative amounts crop."""
    amounts = shapes.ints(pad)
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(f"pad needs two amounts for each padded dimension of {list(input.shape)}, not {list(pad)}")
    if mode != "constant" and (mode not in _NUMPY_MODES or value):
        error = RuntimeError if mode in _NUMPY_MODES else NotImplementedError
        raise error(f'pad takes mode "constant", with a value, or one of {list(_NUMPY_MODES)}; not {mode=}, {value=}')
    shape, source, target = list(input.shape), [slice(None)] * input.ndim, [slice(None)] * input.ndim
    for dim, before, after in zip(reversed(range(input.ndim)), amounts[::2], amounts[1::2]):
        size = shape[dim]
        if size + min(before, 0) + min(after, 0) < 0:
            raise RuntimeError(f"pad cannot crop {list(input.shape)} by {list(pad)}")
        shape[dim] += before + after
        source[dim] = slice(max(-before, 0), size - max(-after, 0))
        target[dim] = slice(max(before, 0), shape[dim] - max(after, 0))
        if mode != "constant":
            if not size or (mode != "replicate" and max(before, after) > size - (mode == "reflect")):
                raise RuntimeError(f"{mode} padding of {list(pad)} is too wide for shape {list(input.shape)}")
            border = max(before, 0), max(after, 0)
            if mode == "circular":  # it wraps what the cropping leaves; the others pad before they crop
                picks = np.pad(np.arange(size)[source[dim]], border, "wrap")
            else:
                picks = np.pad(np.arange(size), border, _NUMPY_MODES[mode])[max(-before, 0) :][: shape[dim]]
            parts = picks[: border[0]], source[dim], picks[len(picks) - border[1] :]  # a slice is quicker than picks
            input = cat([input[shapes.along(dim, part)] for part in parts], dim)
    if mode != "constant":
        return input
    result = input.new_full(shape, value or 0)
    result[tuple(target)] = input[tuple(source)]
    return result
