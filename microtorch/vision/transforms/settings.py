"""Checks of the arguments that both versions of the transforms take."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from microtorch.vision.transforms.functional.cropping import pair


def interval(name: str, bounds: Any) -> Any:
    """`bounds`, if it is a least and a greatest value."""
    if not isinstance(bounds, Sequence) or len(bounds) != 2:
        raise TypeError(f"{name} is a pair (min, max), not {bounds!r}")
    if bounds[0] > bounds[1]:
        raise ValueError(f"{name} is a pair (min, max), but {bounds[0]} is more than {bounds[1]}")
    return bounds


def angles(degrees: Any) -> list[float]:
    """The least and greatest angle. One number stands for that much either way."""
    bounds = (-float(degrees), degrees) if isinstance(degrees, numbers.Real) else degrees
    return [float(bound) + 0.0 for bound in interval("degrees", bounds)]  # adding 0 turns -0 into 0


def probability(p: float) -> float:
    """`p`, if it is from 0 to 1."""
    if not 0 <= p <= 1:
        raise ValueError(f"p is a probability from 0 to 1, not {p}")
    return p


def size(given: Any) -> Any:
    """A height and a width. A list of both stays a list, as torchvision prints it."""
    both = pair(given)
    return given if isinstance(given, Sequence) and len(given) == 2 else both


def room(image_size: Sequence[int], window_size: Sequence[int]) -> tuple[int, int]:
    """The rows and columns that a window leaves over."""
    rows, columns = image_size[0] - window_size[0], image_size[1] - window_size[1]
    if rows < 0 or columns < 0:
        raise ValueError(
            f"cannot crop {tuple(window_size)} from an image of size {tuple(image_size)}: pass pad_if_needed=True"
        )
    return rows, columns
