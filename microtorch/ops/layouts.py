"""The order of a tensor's elements in memory, as `memory_format=` names it."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING

from microtorch.extensions.views import not_a_view
from microtorch.ops import shaping

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = ["memory_format", "contiguous_format", "preserve_format", "channels_last", "layout", "strided", "clone"]


class _Named(enum.Enum):
    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__


class memory_format(_Named):
    """Row-major; as the input is; or for a batch of images, with the channels of each pixel together."""

    contiguous_format, preserve_format, channels_last = range(3)


class layout(_Named):
    """Every tensor is strided: there are no sparse ones."""

    strided = 0


contiguous_format, preserve_format, channels_last = memory_format
strided = layout.strided


def is_contiguous(input: Tensor, memory_format: memory_format = contiguous_format) -> bool:
    """Whether the elements lie in memory in that order."""
    array = input._array
    if memory_format is channels_last:
        return array.ndim == 4 and array.transpose(0, 2, 3, 1).flags.c_contiguous
    return array.flags.c_contiguous


def laid_out(input: Tensor, format: memory_format | None) -> Tensor:
    """`input` if its elements lie in that order, or else a copy in which they do."""
    if format is None or format is preserve_format:
        return input
    if not isinstance(format, memory_format):
        raise TypeError(f"memory_format must be one such as torch.contiguous_format, not {format!r}")
    if format is contiguous_format:
        return shaping.contiguous(input)
    if input.ndim != 4:
        raise RuntimeError(f"channels_last is for 4 dimensions, not shape {list(input.shape)}")
    return (
        input
        if is_contiguous(input, format)
        else not_a_view(input.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2))
    )


def contiguous(input: Tensor, memory_format: memory_format = contiguous_format) -> Tensor:
    """This tensor if its elements lie in that order; or else a copy in which they do."""
    return shaping.contiguous(input) if memory_format is contiguous_format else laid_out(input, memory_format)


def clone(input: Tensor, *, memory_format: memory_format | None = None) -> Tensor:
    """A copy that gradients flow through."""
    result = input if memory_format is None else laid_out(input, memory_format)
    return shaping.clone(input) if result is input else result
