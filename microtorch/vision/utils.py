"""Laying out a batch of images as one picture, and saving it."""

from __future__ import annotations

import math
from typing import Any

from microtorch.arrays import dtypes
from microtorch.compat import unsupported
from microtorch.nn.functional import pad
from microtorch.ops import stack
from microtorch.tensors import Tensor
from microtorch.vision.extras import pillow

__all__ = ["make_grid", "save_image"]


def make_grid(
    tensor: Tensor | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Images `[N, C, H, W]` as one `[C, H, W]`, with `nrow` in each row. Grey images become RGB."""
    images = _as_batch(tensor)
    if nrow < 1 or padding < 0:
        raise ValueError(f"make_grid needs nrow >= 1 and padding >= 0, not {nrow} and {padding}")
    if normalize and scale_each:
        images = stack([_stretched(image, value_range) for image in images])
    elif normalize:
        images = _stretched(images, value_range)
    if len(images) == 1:
        return images[0]
    columns = min(nrow, len(images))
    rows = math.ceil(len(images) / columns)
    # Each cell has a border above and to its left, and blank cells fill the last row.
    cells = pad(images, (padding, 0, padding, 0, 0, 0, 0, rows * columns - len(images)), value=pad_value)
    _, channels, height, width = cells.shape
    grid = cells.reshape(rows, columns, channels, height, width).permute(2, 0, 3, 1, 4)
    return pad(grid.reshape(channels, rows * height, columns * width), (0, padding, 0, padding), value=pad_value)


def save_image(tensor: Tensor | list[Tensor], fp: Any, format: str | None = None, **kwargs: Any) -> None:
    """Write images with values from 0 to 1 to a path or an open file. `kwargs` go to `make_grid`."""
    levels = (make_grid(tensor, **kwargs) * 255 + 0.5).clamp(0, 255).to(dtypes.uint8)
    pillow().fromarray(levels.permute(1, 2, 0).cpu().numpy()).save(fp, format=format)


def _as_batch(given: Any) -> Tensor:
    for part in given if isinstance(given, list) else [given]:
        if not isinstance(part, Tensor):
            raise TypeError(f"make_grid needs a tensor or a list of tensors, not a {type(part).__name__}")
    images = (stack(given) if isinstance(given, list) else given).detach()
    if not 2 <= images.ndim <= 4 or not images.numel():
        raise ValueError(f"make_grid needs images of shape [N, C, H, W], [C, H, W] or [H, W], not {list(images.shape)}")
    images = images[(None,) * (4 - images.ndim)]
    return images.repeat(1, 3, 1, 1) if images.shape[1] == 1 else images


def _stretched(images: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    if not images.is_floating_point():
        raise RuntimeError(f"normalize=True needs floating-point images, not {images.dtype}")
    low, high = value_range or (images.min().item(), images.max().item())
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


unsupported.explain_missing_names(__name__)
