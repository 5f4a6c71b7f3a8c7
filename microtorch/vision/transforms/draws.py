"""The random choices of the transforms, in torchvision's order. `batches.py` makes some for many images at once."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from microtorch.random import default_generator

_FLOAT32 = np.dtype(np.float32)


def chance() -> np.float32:
    """What `rand(1)` draws."""
    return default_generator.uniform(1, _FLOAT32)[0]


def below(count: int) -> int:
    """What `randint(count, (1,))` draws."""
    return int(default_generator.integers(1, 0, count)[0])


def between(low: float, high: float) -> np.float32:
    """What `empty(1).uniform_(low, high)` draws."""
    start, end = np.float32(low), np.float32(high)
    return np.float32(float(chance()) * float(end - start) + float(start))


def window(height: int, width: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
    """The top, left, height and width of a window with a share of the area in `scale`, and a shape in `ratio`."""
    least, most = (math.log(np.float32(bound)) for bound in ratio)
    for _ in range(10):
        area = height * width * float(between(*scale))
        aspect = float(np.float32(math.exp(between(least, most))))
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            return below(height - rows + 1), below(width - columns + 1), rows, columns
    # None fitted, so take the largest central window of an allowed shape.
    rows, columns = min(height, round(width / min(ratio))), min(width, round(height * max(ratio)))
    return (height - rows) // 2, (width - columns) // 2, rows, columns
