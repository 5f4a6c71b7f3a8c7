"""The mark by which `transforms.v2` tells an image from the other tensors of a sample."""

from __future__ import annotations

from typing import Any, Self

from microtorch.arrays.devices import DeviceLike
from microtorch.compat import unsupported
from microtorch.engine.tensor import wrap
from microtorch.tensors import Tensor
from microtorch.tensors.creation import DType, as_tensor
from microtorch.vision.extras import is_pil
from microtorch.vision.transforms.functional import pil_to_tensor

__all__ = ["Image"]


class Image(Tensor):
    """A tensor of shape `[..., C, H, W]` that is known to be an image. Ops on it give plain tensors."""

    def __new__(
        cls, data: Any, *, dtype: DType = None, device: DeviceLike = None, requires_grad: bool | None = None
    ) -> Self:
        source = as_tensor(pil_to_tensor(data) if is_pil(data) else data, dtype, device)
        if source.ndim < 2:
            raise ValueError(f"an image needs a height and a width, but this has shape {list(source.shape)}")
        image = retyped(source[None] if source.ndim == 2 else source, cls)
        return image if requires_grad is None else image.requires_grad_(requires_grad)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


def retyped(tensor: Tensor, cls: type[Tensor]) -> Any:
    """The memory and history of `tensor`, as an instance of `cls`."""
    view = tensor.view(tensor.shape) if tensor.requires_grad else tensor
    return wrap(view._array, view._current_node(), cls)


unsupported.explain_missing_names(__name__)
