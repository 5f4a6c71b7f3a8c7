"""Between PIL images, NumPy arrays `[H, W, C]` and tensors `[C, H, W]`."""

from __future__ import annotations

from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.engine.tensor import wrap
from microtorch.tensors import Tensor
from microtorch.tensors.creation import from_numpy
from microtorch.vision.extras import is_pil, pillow

__all__ = ["get_dimensions", "get_image_size", "get_image_num_channels", "to_tensor", "pil_to_tensor", "to_pil_image"]

# By dtype and channels. The first of each is the default.
_MODES = {
    ("uint8", 1): ["L"],
    ("int16", 1): ["I;16"],
    ("int32", 1): ["I"],
    ("float32", 1): ["F"],
    ("uint8", 2): ["LA"],
    ("uint8", 3): ["RGB", "YCbCr", "HSV"],
    ("uint8", 4): ["RGBA", "CMYK", "RGBX"],
}


def get_dimensions(img: Any) -> list[int]:
    """The channels, height and width of a PIL image or a tensor."""
    if is_pil(img):
        return [len(img.getbands()), img.height, img.width]
    if not isinstance(img, Tensor):
        raise TypeError(f"an image must be a PIL image or a tensor, not a {type(img).__name__}: put ToTensor() first")
    if img.ndim < 2:
        raise TypeError(f"an image needs a height and a width, but this tensor has shape {list(img.shape)}")
    return [1, *img.shape][-3:]


def get_image_size(img: Any) -> list[int]:
    """The width and height, in that order."""
    _, height, width = get_dimensions(img)
    return [width, height]


def get_image_num_channels(img: Any) -> int:
    """The number of channels."""
    return get_dimensions(img)[0]


def to_tensor(pic: Any) -> Tensor:
    """A PIL image or NumPy array as a tensor. Bytes become floats from 0 to 1, and other values stay as they are."""
    if is_pil(pic):
        pixels = np.array(pic.convert("L") if pic.mode == "1" else pic, np.int16 if pic.mode == "I;16" else None)
    elif isinstance(pic, np.ndarray):
        pixels = pic
    else:
        raise TypeError(f"ToTensor needs a PIL image or a NumPy array, not a {type(pic).__name__}")
    planes = channels_first(pixels)
    return unit_range(planes) if planes.dtype == np.uint8 else from_numpy(np.ascontiguousarray(planes))


def pil_to_tensor(pic: Any) -> Tensor:
    """A PIL image as a tensor, with its values as they are."""
    if not is_pil(pic):
        raise TypeError(f"pil_to_tensor needs a PIL image, not a {type(pic).__name__}")
    pixels = np.array(pic, np.int32 if pic.mode.startswith("I") else None)  # there is no uint16
    return wrap(channels_first(pixels).copy())


def to_pil_image(pic: Any, mode: str | None = None) -> Any:
    """A tensor or NumPy array as a PIL image. Floats from 0 to 1 become bytes, unless `mode` is "F"."""
    if not isinstance(pic, (Tensor, np.ndarray)):
        raise TypeError(f"ToPILImage needs a tensor or a NumPy array, not a {type(pic).__name__}")
    planes = pic.numpy(force=True) if isinstance(pic, Tensor) else channels_first(pic)
    planes = planes[None] if planes.ndim == 2 else planes
    if planes.ndim != 3 or len(planes) > 4:
        raise ValueError(f"ToPILImage needs one image of at most 4 channels, not shape {list(pic.shape)}")
    if planes.dtype.kind == "f" and mode != "F":
        with np.errstate(invalid="ignore"):  # values out of range wrap around, as in torchvision
            planes = (planes * 255).astype(np.uint8)
    channels, height, width = planes.shape
    modes = _MODES.get((planes.dtype.name, channels))
    if modes is None:
        raise TypeError(f"no kind of PIL image has {channels} channels of {planes.dtype}")
    if mode is not None and mode not in modes:
        raise ValueError(f"{channels} channels of {planes.dtype} make an image of a mode in {modes}, not {mode!r}")
    return pillow().frombytes(mode or modes[0], (width, height), planes.transpose(1, 2, 0).tobytes())


def channels_first(pixels: np.ndarray) -> np.ndarray:
    """A view `[C, H, W]` of an array `[H, W, C]` or `[H, W]`."""
    if pixels.ndim not in (2, 3):
        raise ValueError(f"an image in a NumPy array has shape [H, W, C] or [H, W], not {list(pixels.shape)}")
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def unit_range(levels: np.ndarray) -> Tensor:
    """Bytes as floats from 0 to 1."""
    values = levels.astype(dtypes.get_default_dtype().numpy, order="C")
    values /= 255
    return wrap(values)
