"""Transforms of an image's size and position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from microtorch.compat import unsupported
from microtorch.vision.transforms import draws, settings
from microtorch.vision.transforms import geometry as v1
from microtorch.vision.transforms.functional.cropping import Fill, Size, borders
from microtorch.vision.transforms.functional.resampling import Interpolation, size_list
from microtorch.vision.transforms.v2 import functional as F
from microtorch.vision.transforms.v2.transform import Params, Transform

__all__ = [
    "Resize", "CenterCrop", "Pad", "RandomCrop", "RandomResizedCrop", "RandomHorizontalFlip", "RandomVerticalFlip",
    "RandomRotation",
]  # fmt: skip


def _common_size(images: list[Any]) -> tuple[int, ...]:
    sizes = {tuple(F.get_size(image)) for image in images}
    if not sizes:
        raise TypeError("the sample has no PIL image or tensor to crop: put ToImage() first")
    if len(sizes) > 1:
        raise ValueError(f"the images of a sample must be of one size to be cropped alike, not {sorted(sizes)}")
    return sizes.pop()


def _one_fill(owner: Transform, fill: Fill) -> Fill:
    if isinstance(fill, dict):
        raise unsupported.setting(type(owner).__name__, "fill", fill)
    return fill


class Resize(Transform):
    """Scale to a height and width; or the shorter side to one number; or, with no `size`, the longer to `max_size`."""

    def __init__(
        self,
        size: Size | None,
        interpolation: Interpolation = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.interpolation = size_list(size, max_size) or None, interpolation
        self.max_size, self.antialias = max_size, antialias

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.resize(inpt, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of an image, with a black border if it is too small."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = settings.size(size)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.center_crop(inpt, self.size)


class Pad(Transform):
    """Add a border. `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom)."""

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        borders(padding, padding_mode)
        self.padding = list(padding) if isinstance(padding, Sequence) else padding
        self.fill, self.padding_mode = _one_fill(self, fill), padding_mode

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.pad(inpt, self.padding, self.fill, self.padding_mode)


class RandomCrop(Transform):
    """Pad as `Pad` does, then take a window of `size` at a random place."""

    get_params = staticmethod(v1.RandomCrop.get_params)

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        left, top, right, bottom = borders(padding or 0, padding_mode)
        self.size, self.padding = settings.size(size), [left, right, top, bottom] if padding else None
        self.pad_if_needed, self.fill, self.padding_mode = pad_if_needed, _one_fill(self, fill), padding_mode

    def borders_for(self, height: int, width: int) -> list[int]:
        """The left, top, right and bottom padding for an image of this size."""
        left, right, top, bottom = self.padding or [0] * 4
        rows = max(self.size[0] - (top + height + bottom), 0) if self.pad_if_needed else 0
        columns = max(self.size[1] - (left + width + right), 0) if self.pad_if_needed else 0
        return [left + columns, top + rows, right + columns, bottom + rows]

    def make_params(self, flat_inputs: list[Any]) -> Params:
        height, width = _common_size(flat_inputs)
        left, top, right, bottom = padding = self.borders_for(height, width)
        spare = settings.room((top + height + bottom, left + width + right), self.size)
        return {"padding": padding, "corner": [draws.below(room + 1) if room else 0 for room in spare]}

    def transform(self, inpt: Any, params: Params) -> Any:
        if any(params["padding"]):
            inpt = F.pad(inpt, params["padding"], self.fill, self.padding_mode)
        return F.crop(inpt, *params["corner"], *self.size)


class RandomResizedCrop(Transform):
    """A random window, with a share of the area in `scale` and a width to height in `ratio`, resized to `size`."""

    get_params = staticmethod(v1.RandomResizedCrop.get_params)

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size = settings.size(size)
        self.scale, self.ratio = settings.interval("scale", scale), settings.interval("ratio", ratio)
        self.interpolation, self.antialias = interpolation, antialias

    def make_params(self, flat_inputs: list[Any]) -> Params:
        height, width = _common_size(flat_inputs)
        return dict(zip(("top", "left", "height", "width"), draws.window(height, width, self.scale, self.ratio)))

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.resized_crop(
            inpt, **params, size=self.size, interpolation=self.interpolation, antialias=self.antialias
        )


class _RandomFlip(Transform):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = settings.probability(p)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"flips": draws.chance() < self.p}


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right, with probability `p`."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.horizontal_flip(inpt) if params["flips"] else inpt


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom, with probability `p`."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.vertical_flip(inpt) if params["flips"] else inpt


class RandomRotation(Transform):
    """Turn a PIL image by a random angle: up to `degrees` either way, or between a pair of angles."""

    get_params = staticmethod(v1.RandomRotation.get_params)

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Interpolation = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation, self.expand = settings.angles(degrees), interpolation, expand
        self.fill, self.center = _one_fill(self, fill), center

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"angle": self.get_params(self.degrees)}

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.rotate(inpt, params["angle"], self.interpolation, self.expand, self.center, self.fill)
