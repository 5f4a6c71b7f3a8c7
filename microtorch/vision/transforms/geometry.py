"""Transforms of an image's size and position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from microtorch.nn import Module
from microtorch.nn.modules.module import show
from microtorch.vision.transforms import draws, settings
from microtorch.vision.transforms import functional as F
from microtorch.vision.transforms.functional.cropping import Fill, Size, borders, pair
from microtorch.vision.transforms.functional.resampling import (
    Interpolation,
    InterpolationMode,
    interpolation_mode,
    size_list,
)

__all__ = [
    "Resize", "CenterCrop", "Pad", "RandomCrop", "RandomResizedCrop", "RandomHorizontalFlip", "RandomVerticalFlip",
    "RandomRotation",
]  # fmt: skip


class Resize(Module):
    """Scale to a height and width; or, given one number, scale the shorter side to it."""

    def __init__(
        self,
        size: Size,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        size_list(size, max_size)
        self.size, self.interpolation = size, interpolation_mode(interpolation)
        self.max_size, self.antialias = max_size, antialias

    def forward(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)

    def extra_repr(self) -> str:
        return f"size={self.size}, interpolation={self.interpolation.value}, {show(self, 'max_size', 'antialias')}"


class CenterCrop(Module):
    """The middle of an image, with a black border if it is too small."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = settings.size(size)

    def forward(self, img: Any) -> Any:
        return F.center_crop(img, self.size)

    def extra_repr(self) -> str:
        return show(self, "size")


class Pad(Module):
    """Add a border. `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom)."""

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        borders(padding, padding_mode)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def forward(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)

    def extra_repr(self) -> str:
        return show(self, "padding", "fill", "padding_mode")


class RandomCrop(Module):
    """Pad as `Pad` does, then take a window of `size` at a random place."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size, self.padding, self.pad_if_needed = pair(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: Any, output_size: Sequence[int]) -> tuple[int, int, int, int]:
        """The top, left, height and width of a random window."""
        height, width = output_size
        spare_rows, spare_columns = settings.room(F.get_dimensions(img)[1:], output_size)
        if not (spare_rows or spare_columns):
            return 0, 0, height, width
        return draws.below(spare_rows + 1), draws.below(spare_columns + 1), height, width

    def forward(self, img: Any) -> Any:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        _, height, width = F.get_dimensions(img)
        lacking = max(self.size[1] - width, 0), max(self.size[0] - height, 0)
        if self.pad_if_needed and any(lacking):
            img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))

    def extra_repr(self) -> str:
        return show(self, "size", "padding")


class RandomResizedCrop(Module):
    """A random window, with a share of the area in `scale` and a width to height in `ratio`, resized to `size`."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.interpolation, self.antialias = (
            settings.size(size),
            interpolation_mode(interpolation),
            antialias,
        )
        self.scale, self.ratio = settings.interval("scale", scale), settings.interval("ratio", ratio)

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
        """The top, left, height and width of a random window."""
        _, height, width = F.get_dimensions(img)
        return draws.window(height, width, scale, ratio)

    def forward(self, img: Any) -> Any:
        window = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *window, self.size, self.interpolation, self.antialias)

    def extra_repr(self) -> str:
        scale, ratio = (tuple(round(bound, 4) for bound in bounds) for bounds in (self.scale, self.ratio))
        mode = self.interpolation.value
        return f"size={self.size}, scale={scale}, ratio={ratio}, interpolation={mode}, antialias={self.antialias}"


class _RandomFlip(Module):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = p

    def extra_repr(self) -> str:
        return show(self, "p")


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right, with probability `p`."""

    def forward(self, img: Any) -> Any:
        return F.hflip(img) if draws.chance() < self.p else img


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom, with probability `p`."""

    def forward(self, img: Any) -> Any:
        return F.vflip(img) if draws.chance() < self.p else img


class RandomRotation(Module):
    """Turn a PIL image by a random angle: up to `degrees` either way, or between a pair of angles."""

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Interpolation = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation = settings.angles(degrees), interpolation_mode(interpolation)
        self.expand, self.center, self.fill = expand, center, 0 if fill is None else fill

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        """A random angle."""
        return float(draws.between(*degrees))

    def forward(self, img: Any) -> Any:
        return F.rotate(img, self.get_params(self.degrees), self.interpolation, self.expand, self.center, self.fill)

    def extra_repr(self) -> str:
        rest = ["expand", "fill"] if self.center is None else ["expand", "center", "fill"]
        return f"degrees={self.degrees}, interpolation={self.interpolation.value}, {show(self, *rest)}"
