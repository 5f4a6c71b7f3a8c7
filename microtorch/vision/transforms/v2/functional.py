"""The transforms as functions. Given a `tv_tensors.Image`, each gives one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.compat import unsupported
from microtorch.tensors import Tensor
from microtorch.tensors.creation import from_numpy
from microtorch.vision.extras import is_pil
from microtorch.vision.transforms import functional as v1
from microtorch.vision.transforms.functional import (
    InterpolationMode,
    get_dimensions,
    get_image_num_channels,
    get_image_size,
    pil_to_tensor,
    to_pil_image,
    to_tensor,
)
from microtorch.vision.transforms.functional.conversion import channels_first
from microtorch.vision.transforms.functional.cropping import Size
from microtorch.vision.transforms.functional.pixels import standardized, white
from microtorch.vision.transforms.functional.resampling import Interpolation, interpolation_mode, resized_size
from microtorch.vision.transforms.v2.fixed_point import resize_bytes
from microtorch.vision.tv_tensors import Image, retyped

__all__ = [
    "InterpolationMode", "get_dimensions", "get_image_num_channels", "get_image_size", "get_size", "pil_to_tensor",
    "to_pil_image", "to_tensor", "to_image", "to_dtype", "normalize", "resize", "resized_crop", "pad", "crop",
    "center_crop", "horizontal_flip", "vertical_flip", "hflip", "vflip", "rotate", "rgb_to_grayscale", "to_grayscale",
]  # fmt: skip


def _keeping_images(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def kept(inpt: Any, *args: Any, **kwargs: Any) -> Any:
        result = function(inpt, *args, **kwargs)
        return retyped(result, Image) if isinstance(inpt, Image) and result is not inpt else result

    return kept


pad = _keeping_images(v1.pad)
crop = _keeping_images(v1.crop)
center_crop = _keeping_images(v1.center_crop)
rotate = _keeping_images(v1.rotate)
horizontal_flip = hflip = _keeping_images(v1.hflip)
vertical_flip = vflip = _keeping_images(v1.vflip)
rgb_to_grayscale = to_grayscale = _keeping_images(v1.rgb_to_grayscale)


def get_size(inpt: Any) -> list[int]:
    """The height and width."""
    return get_dimensions(inpt)[1:]


def to_image(inpt: Any) -> Image:
    """A PIL image, a tensor or a NumPy array `[H, W, C]` as a `tv_tensors.Image`, with its values as they are."""
    if isinstance(inpt, np.ndarray):
        return Image(from_numpy(np.ascontiguousarray(channels_first(inpt))))
    if not (isinstance(inpt, Tensor) or is_pil(inpt)):
        raise TypeError(f"ToImage needs a PIL image, a tensor or a NumPy array, not a {type(inpt).__name__}")
    return Image(inpt)


@_keeping_images
def to_dtype(inpt: Tensor, dtype: dtypes.dtype = dtypes.float32, scale: bool = False) -> Tensor:
    """The image in another dtype. With `scale`, white stays white."""
    if not isinstance(inpt, Tensor):
        raise TypeError(f"only a tensor has a dtype to convert, not a {type(inpt).__name__}: put ToImage() first")
    if not scale:
        return inpt.to(dtype)
    if dtype.is_floating_point and not inpt.is_floating_point():
        return inpt.to(dtype) * (1 / white(inpt.dtype))  # which rounds otherwise than the division of `ToTensor`
    return v1.convert_image_dtype(inpt, dtype)


@_keeping_images
def normalize(inpt: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """`(inpt - mean) / std`, with one `mean` and `std` for each channel, or for all."""
    return standardized(inpt, mean, std, inplace, may_add_channels=not inplace)


@_keeping_images
def resize(
    inpt: Any,
    size: Size | None,
    interpolation: Interpolation = "bilinear",
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """Scale to a height and width; or the shorter side to one number; or, with no `size`, the longer to `max_size`."""
    mode = interpolation_mode(interpolation).value
    if isinstance(inpt, Tensor) and inpt.dtype is dtypes.uint8 and mode in ("bilinear", "bicubic"):
        height, width = resized_size(inpt, size, max_size)
        if [height, width] != get_size(inpt):
            return resize_bytes(inpt, height, width, mode == "bicubic", bool(antialias))
    return v1.resize(inpt, size, mode, max_size, antialias)


def resized_crop(
    inpt: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = "bilinear",
    antialias: bool | None = True,
) -> Any:
    """`crop`, then `resize`."""
    return resize(crop(inpt, top, left, height, width), size, interpolation, antialias=antialias)


unsupported.explain_missing_names(__name__)
