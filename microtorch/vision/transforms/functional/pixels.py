"""Changing the values of pixels."""

from __future__ import annotations

from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.tensors import Tensor
from microtorch.tensors.creation import as_tensor
from microtorch.vision.extras import is_pil
from microtorch.vision.transforms.functional.conversion import get_dimensions

__all__ = ["normalize", "convert_image_dtype", "rgb_to_grayscale", "to_grayscale"]


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """`(tensor - mean) / std`, with one `mean` and `std` for each channel, or for all."""
    return standardized(tensor, mean, std, inplace, may_add_channels=False)


def standardized(image: Any, mean: Any, std: Any, inplace: bool, may_add_channels: bool) -> Tensor:
    """`normalize`. In `v2`, one channel with three means becomes three channels."""
    if not isinstance(image, Tensor) or not image.is_floating_point():
        found = f"one of {image.dtype}" if isinstance(image, Tensor) else f"a {type(image).__name__}"
        raise TypeError(f"Normalize needs a floating-point tensor, not {found}: put ToTensor() first")
    if image.ndim < 3:
        raise ValueError(f"Normalize needs a tensor of shape [..., C, H, W], not {list(image.shape)}")
    if not (std.all() if isinstance(std, Tensor) else np.all(np.asarray(std, image.dtype.numpy))):
        raise ValueError(f"Normalize cannot divide by std={std}, which has a zero in {image.dtype}")
    mean, std = (_by_channel(values, image, may_add_channels) for values in (mean, std))
    return (image.sub_(mean) if inplace else image - mean).div_(std)


def _by_channel(values: Any, image: Tensor, may_add_channels: bool) -> Tensor:
    found, channels = as_tensor(values, image.dtype, image.device), image.shape[-3]
    if found.ndim != 1:
        return found
    if len(found) not in (1, channels) and not (may_add_channels and channels == 1):
        raise RuntimeError(
            f"Normalize has {len(found)} values for an image of shape {list(image.shape)}, [..., C, H, W]"
        )
    return found.view(-1, 1, 1)


def convert_image_dtype(image: Tensor, dtype: dtypes.dtype = dtypes.float32) -> Tensor:
    """The image in another dtype. White is 1 for floats, and the largest value for integers."""
    if not isinstance(image, Tensor):
        raise TypeError(f"only a tensor has a dtype to convert, not a {type(image).__name__}: put PILToTensor() first")
    if image.dtype is dtype or (image.is_floating_point() and dtype.is_floating_point):
        return image.to(dtype)
    if dtype.is_floating_point:
        return image.to(dtype) / white(image.dtype)
    levels = white(dtype) + 1
    if image.is_floating_point():
        if levels * dtypes.finfo(image.dtype).eps > 2 and dtype.numpy.itemsize >= 4:
            raise RuntimeError(f"{image.dtype} has too few digits to be scaled to {dtype} safely")
        return (image * (levels - 1e-3)).to(dtype)  # so that 1 stays in range
    own_levels = white(image.dtype) + 1
    if own_levels > levels:
        return (image // (own_levels // levels)).to(dtype)
    return image.to(dtype) * (levels // own_levels)


def white(dtype: dtypes.dtype) -> int:
    """The value of white in an integer or boolean dtype."""
    return 1 if dtype.numpy.kind == "b" else int(np.iinfo(dtype.numpy).max)


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """The brightness of an image, in 1 channel or in 3 equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, not {num_output_channels}")
    if is_pil(img):
        return img.convert("L") if num_output_channels == 1 else img.convert("L").convert("RGB")
    channels, height, width = get_dimensions(img)
    if img.ndim < 3 or channels not in (1, 3):
        raise TypeError(f"Grayscale needs a tensor [..., C, H, W] of 1 or 3 channels, not {list(img.shape)}")
    if channels == 1:
        grey = img.clone()
    else:
        red, green, blue = img.split(1, -3)
        grey = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return grey.expand(*img.shape[:-3], num_output_channels, height, width)


to_grayscale = rgb_to_grayscale
