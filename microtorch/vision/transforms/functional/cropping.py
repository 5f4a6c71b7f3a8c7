"""Padding, cropping and flipping: moving pixels without changing them."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from microtorch.nn.functional import pad as pad_tensor
from microtorch.tensors import Tensor
from microtorch.vision.extras import is_pil, pillow
from microtorch.vision.transforms.functional.conversion import get_dimensions

__all__ = ["pad", "crop", "center_crop", "hflip", "vflip"]

Size = int | Sequence[int]
Fill = float | Sequence[float] | None
_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def pair(size: Any) -> tuple[int, int]:
    """A height and a width, from one number or two."""
    sizes = [int(float(size))] if isinstance(size, numbers.Real) else list(size)
    if len(sizes) not in (1, 2):
        raise ValueError(f"a size is one number, or a height and a width, not {size}")
    return sizes[0], sizes[-1]


def borders(padding: Any, padding_mode: str = "constant") -> list[int]:
    """The left, top, right and bottom padding, from one number, two or four."""
    amounts = list(padding) if isinstance(padding, Sequence) else [padding]
    if not all(isinstance(amount, numbers.Integral) for amount in amounts):
        raise TypeError(f"padding is a whole number of pixels, or a sequence of those, not {padding!r}")
    if len(amounts) not in (1, 2, 4):
        raise ValueError(f"padding has 1, 2 or 4 numbers, not {len(amounts)}")
    if padding_mode not in _PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {_PADDING_MODES}, not {padding_mode!r}")
    return amounts * (4 // len(amounts))


def pad(img: Any, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Any:
    """Add a border: of `fill`, or made from the image. Negative padding crops."""
    channels, height, width = get_dimensions(img)
    left, top, right, bottom = borders(padding, padding_mode)
    if padding_mode == "constant":
        if is_pil(img):
            return _framed(img, left, top, right, bottom, pil_colour(img, fill))
        return _filled(img, (left, right, top, bottom), _by_channel(fill, channels))
    rows, columns = _sources(height, top, bottom, padding_mode), _sources(width, left, right, padding_mode)
    if not is_pil(img):
        return img[..., rows[:, None], columns]
    result = pillow().fromarray(np.asarray(img)[rows[:, None], columns])
    if img.mode == "P":
        result.putpalette(img.getpalette())
    return result


def _sources(size: int, before: int, after: int, mode: Any) -> np.ndarray:
    kept = np.arange(max(-before, 0), size - max(-after, 0))
    return np.pad(kept, (max(before, 0), max(after, 0)), mode)


def _framed(img: Any, left: int, top: int, right: int, bottom: int, colour: Any) -> Any:
    result = pillow().new(img.mode, (left + img.width + right, top + img.height + bottom), colour)
    if img.mode == "P":
        result.putpalette(img.getpalette())
    result.paste(img, (left, top))
    return result


def _filled(img: Tensor, amounts: tuple[int, ...], colour: list[float]) -> Tensor:
    if len(set(colour)) == 1:
        return pad_tensor(img, amounts, value=colour[0])
    is_inside = pad_tensor(img.new_ones(img.shape[-2:]), amounts).bool()
    return pad_tensor(img, amounts).where(is_inside, img.new_tensor(colour).view(-1, 1, 1))


def _by_channel(fill: Any, channels: int) -> list[float]:
    values = list(fill) if isinstance(fill, Sequence) else [0 if fill is None else fill]
    if not all(isinstance(value, numbers.Real) for value in values):
        raise TypeError(f"fill is a number, or one for each channel, not {fill!r}")
    if len(values) not in (1, channels):
        raise ValueError(f"fill has {len(values)} values, but the image has {channels} channels")
    return values * (channels // len(values))


def pil_colour(img: Any, fill: Fill) -> Any:
    """`fill` as Pillow takes a colour for `img`."""
    values = [value if img.mode == "F" else int(value) for value in _by_channel(fill, len(img.getbands()))]
    return values[0] if len(values) == 1 else tuple(values)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """A rectangle of the image. Any part of it outside the image is black."""
    _, rows, columns = get_dimensions(img)
    bottom, right = top + height, left + width
    if is_pil(img):
        return img.crop((left, top, right, bottom))
    if (margin := max(-top, -left, bottom - rows, right - columns)) > 0:
        return crop(pad(img, margin), top + margin, left + margin, height, width)
    return img[..., top:bottom, left:right]


def center_crop(img: Any, output_size: Size) -> Any:
    """The middle of the image, with a black border if it is too small."""
    _, rows, columns = get_dimensions(img)
    height, width = pair(output_size)
    return crop(img, _centred(rows, height), _centred(columns, width), height, width)


def _centred(size: int, wanted: int) -> int:
    return round((size - wanted) / 2) if wanted <= size else -((wanted - size) // 2)


def hflip(img: Any) -> Any:
    """Swap left and right."""
    get_dimensions(img)
    return img.transpose(pillow().Transpose.FLIP_LEFT_RIGHT) if is_pil(img) else img.flip(-1)


def vflip(img: Any) -> Any:
    """Swap top and bottom."""
    get_dimensions(img)
    return img.transpose(pillow().Transpose.FLIP_TOP_BOTTOM) if is_pil(img) else img.flip(-2)
