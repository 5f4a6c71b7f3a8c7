"""Layers that pad or resize their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from microtorch.nn import functional as F
from microtorch.nn.modules.module import Module
from microtorch.tensors import Tensor

__all__ = [
    "ZeroPad1d", "ZeroPad2d", "ConstantPad1d", "ConstantPad2d", "ReflectionPad1d", "ReflectionPad2d",
    "ReplicationPad1d", "ReplicationPad2d", "Upsample",
]  # fmt: skip


class _Pad(Module):
    _mt_dims: int
    _mt_mode = "constant"
    value: float | None = None

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        self.padding = (padding,) * (2 * self._mt_dims) if isinstance(padding, int) else tuple(padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mt_mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad1d(_Pad):
    """Adds zeros before and after the last dimension."""

    _mt_dims = 1


class ZeroPad2d(_Pad):
    """Adds zeros to the left, right, top and bottom of images."""

    _mt_dims = 2


class _ConstantPad(_Pad):
    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class ConstantPad1d(_ConstantPad):
    """`ZeroPad1d`, with another value."""

    _mt_dims = 1


class ConstantPad2d(_ConstantPad):
    """`ZeroPad2d`, with another value."""

    _mt_dims = 2


class ReflectionPad1d(_Pad):
    """Continues the last dimension with its mirror image."""

    _mt_dims, _mt_mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Continues images with their mirror images."""

    _mt_dims, _mt_mode = 2, "reflect"


class ReplicationPad1d(_Pad):
    """Repeats the first and the last element of the last dimension."""

    _mt_dims, _mt_mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Repeats the edges of images."""

    _mt_dims, _mt_mode = 2, "replicate"


class Upsample(Module):
    """`interpolate`, as a layer."""

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.mode, self.align_corners = size, mode, align_corners
        is_several = isinstance(scale_factor, (tuple, list))
        self.scale_factor = tuple(map(float, scale_factor)) if is_several else scale_factor and float(scale_factor)
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        settings = self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        return F.interpolate(input, *settings)

    def extra_repr(self) -> str:
        amount = f"size={self.size!r}" if self.scale_factor is None else f"scale_factor={self.scale_factor!r}"
        return f"{amount}, mode={self.mode!r}"
