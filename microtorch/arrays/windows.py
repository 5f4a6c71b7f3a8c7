"""Sliding windows over arrays shaped [batch, channels, *space], for convolution and pooling."""

from __future__ import annotations

import functools
from typing import NamedTuple

from microtorch.arrays import Shape


class Windows(NamedTuple):
    """Where the windows lie. Each field but the last has an entry for each spatial dimension."""

    space: Shape  # the size of the input
    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape  # padding
    after: Shape
    groups: int = 1

    @property
    @functools.lru_cache(maxsize=256)  # noqa: B019
    def padded(self) -> Shape:
        return tuple(map(sum, zip(self.space, self.before, self.after)))

    @property
    @functools.lru_cache(maxsize=256)  # noqa: B019
    def counts(self) -> Shape:
        """How many windows fit along each dimension: the size of the output."""
        fields = zip(self.padded, self.kernel, self.stride, self.dilation)
        return tuple((size - dilation * (kernel - 1) - 1) // stride + 1 for size, kernel, stride, dilation in fields)
