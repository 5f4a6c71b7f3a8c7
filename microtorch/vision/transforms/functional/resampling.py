"""Resizing and rotating: making new pixels from those nearby."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Sequence
from typing import Any

from microtorch.arrays import dtypes
from microtorch.compat import unsupported
from microtorch.nn import functional as F
from microtorch.tensors import Tensor
from microtorch.vision.extras import is_pil
from microtorch.vision.transforms.functional.conversion import get_dimensions
from microtorch.vision.transforms.functional.cropping import Fill, Size, crop, pil_colour

__all__ = ["InterpolationMode", "resize", "resized_crop", "rotate"]


class InterpolationMode(enum.Enum):
    """How to make a pixel from those nearby. `BOX`, `HAMMING` and `LANCZOS` are for PIL images only."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Interpolation = InterpolationMode | str | int
_PIL_CODES = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "box": 4, "hamming": 5, "nearest-exact": 0}


def interpolation_mode(given: Interpolation) -> InterpolationMode:
    """The mode for a name, or for one of Pillow's constants."""
    name = next((name for name, code in _PIL_CODES.items() if code == given), given)
    return InterpolationMode(name)


def resized_size(img: Any, size: Any, max_size: int | None) -> tuple[int, int]:
    """The height and width that `resize` gives."""
    _, height, width = get_dimensions(img)
    short, long = sorted((height, width))
    sizes = size_list(size, max_size)
    if len(sizes) == 2:
        return sizes[0], sizes[1]
    if sizes:
        short, long = sizes[0], int(sizes[0] * long / short)
    if max_size is not None and (not sizes or long > max_size):
        short, long = int(max_size * short / long), max_size
    return (long, short) if width <= height else (short, long)


def size_list(size: Any, max_size: int | None) -> list[int]:
    """The `size` of a resize, checked, as a list. It is empty if `max_size` alone sets the size."""
    if size is None and max_size is not None:
        return []
    sizes = list(size) if isinstance(size, Sequence) else [size]
    if not all(isinstance(one, numbers.Integral) for one in sizes):
        raise TypeError(f"size is a whole number of pixels, or a height and a width, not {size!r}")
    if len(sizes) not in (1, 2) or min(sizes) < 1:
        raise ValueError(f"size is one positive number, or a height and a width, not {size}")
    if max_size is not None and (len(sizes) == 2 or max_size <= sizes[0]):
        raise ValueError(f"max_size={max_size} needs a size that is one smaller number, not {size}")
    return sizes


def resize(
    img: Any,
    size: Size | None,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """Scale to a height and width; or, given one number, scale the shorter side to it. Pillow always antialiases."""
    mode = interpolation_mode(interpolation).value
    height, width = resized_size(img, size, max_size)
    if [height, width] == get_dimensions(img)[1:]:
        return img
    if is_pil(img):
        return img.resize((width, height), _PIL_CODES[mode])
    if mode in ("box", "hamming", "lanczos"):
        raise unsupported.setting("Resize of a tensor", "interpolation", mode)
    return _interpolated(img, height, width, mode, bool(antialias) and mode in ("bilinear", "bicubic"))


def _interpolated(img: Tensor, height: int, width: int, mode: str, antialias: bool) -> Tensor:
    planes = img.reshape(1, -1, *img.shape[-2:])
    planes = planes if img.dtype is dtypes.float64 else planes.float()
    result = F.interpolate(planes, (height, width), mode=mode, antialias=antialias)
    if img.dtype is dtypes.uint8:
        result = result.clamp(0, 255)  # a cubic overshoots
    result = result if img.is_floating_point() else result.round()
    return result.to(img.dtype).reshape(*img.shape[:-2], height, width)


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Any:
    """`crop`, then `resize`."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def rotate(
    img: Any,
    angle: float,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Any:
    """Turn a PIL image anticlockwise by `angle` degrees."""
    get_dimensions(img)
    if not is_pil(img):
        raise NotImplementedError("only PIL images can be rotated, not tensors: put the rotation before ToTensor()")
    code = _PIL_CODES[interpolation_mode(interpolation).value]
    return img.rotate(angle, code, expand, center, fillcolor=pil_colour(img, fill))
