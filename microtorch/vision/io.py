"""Reading image files as uint8 tensors, through Pillow."""

from __future__ import annotations

import enum
import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.compat import unsupported
from microtorch.engine.tensor import wrap
from microtorch.ops import stack
from microtorch.tensors import Tensor
from microtorch.vision.extras import pillow
from microtorch.vision.transforms.functional import pil_to_tensor

__all__ = ["ImageReadMode", "read_file", "read_image", "decode_image"]

_FORMATS = ("JPEG", "PNG", "GIF", "WEBP")
_PIL_MODES = {"GRAY": "L", "GRAY_ALPHA": "LA", "RGB": "RGB", "RGB_ALPHA": "RGBA"}


class ImageReadMode(enum.Enum):
    """The channels to decode to."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = 4


def read_file(path: str | os.PathLike[str]) -> Tensor:
    """The bytes of a file, as a uint8 vector."""
    try:
        return wrap(np.frombuffer(Path(path).read_bytes(), np.uint8).copy())
    except OSError as error:
        raise RuntimeError(f"cannot read {path}: {error.strerror}") from error


def decode_image(
    input: Tensor | str | os.PathLike[str],
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """A JPEG, PNG, GIF or WebP image, from its path or its bytes, as `[C, H, W]`; an animated GIF as `[N, C, H, W]`."""
    name = mode.upper() if isinstance(mode, str) else mode.name
    if name not in ImageReadMode.__members__:
        raise ValueError(f"mode must be one of {list(ImageReadMode.__members__)}, not {mode!r}")
    data, source = (input, "the data") if isinstance(input, Tensor) else (read_file(input), input)
    if data.dtype is not dtypes.uint8 or data.ndim != 1:
        raise RuntimeError(f"an encoded image is a vector of torch.uint8, not {data.dtype} of shape {list(data.shape)}")
    try:
        with pillow().open(io.BytesIO(data.numpy().tobytes())) as image:
            if image.format not in (*_FORMATS, "MPO"):  # Pillow's name for the JPEGs of many cameras
                raise OSError(f"it is a {image.format} file")
            return _decoded(image, _PIL_MODES.get(ImageReadMode[name].name), apply_exif_orientation)
    except (OSError, SyntaxError) as error:  # Pillow raises either for a damaged file
        raise RuntimeError(f"cannot decode {source} as one of {', '.join(_FORMATS)}: {error}") from error


def read_image(
    path: str | os.PathLike[str],
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """The older name of `decode_image`."""
    return decode_image(path, mode, apply_exif_orientation)


def _decoded(image: Any, mode: str | None, upright: bool) -> Tensor:
    if image.format == "GIF":  # always RGB, as in torchvision
        frames = [pil_to_tensor(frame.convert("RGB")) for frame in pillow("ImageSequence").Iterator(image)]
        return stack(frames) if len(frames) > 1 else frames[0]
    if image.mode.startswith("I"):
        raise NotImplementedError(f"16-bit images need torch.uint16, which is not offered. {unsupported.advice()}")
    if mode == "L":
        image.draft("L", None)  # a JPEG stores its brightness, so there is no need to go through RGB
    if upright:
        image = pillow("ImageOps").exif_transpose(image)
    mode = mode or ("L" if image.mode == "1" else image.mode)
    return pil_to_tensor(image if mode == image.mode else image.convert(mode))


unsupported.explain_missing_names(__name__)
