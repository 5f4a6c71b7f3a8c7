"""Transforms of an image's type and values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.compat import unsupported
from microtorch.tensors import Tensor
from microtorch.vision.extras import is_pil
from microtorch.vision.transforms.v2 import functional as F
from microtorch.vision.transforms.v2.transform import Params, Transform
from microtorch.vision.tv_tensors import Image, retyped

__all__ = ["ToImage", "ToTensor", "PILToTensor", "ToPureTensor", "ToPILImage", "ToDtype", "Normalize", "Grayscale"]


class ToImage(Transform):
    """A PIL image, a tensor or a NumPy array `[H, W, C]` to a `tv_tensors.Image`, with its values as they are."""

    def _takes(self, item: Any) -> bool:
        return isinstance(item, (Tensor, np.ndarray)) or is_pil(item)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.to_image(inpt)


class ToTensor(Transform):
    """A PIL image or NumPy array `[H, W, C]` to a tensor `[C, H, W]`. Bytes become floats from 0 to 1."""

    def _takes(self, item: Any) -> bool:
        return isinstance(item, np.ndarray) or is_pil(item)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.to_tensor(inpt)


class PILToTensor(Transform):
    """A PIL image to a tensor `[C, H, W]`, with its values as they are."""

    def _takes(self, item: Any) -> bool:
        return is_pil(item)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.pil_to_tensor(inpt)


class ToPureTensor(Transform):
    """A `tv_tensors.Image` to a plain tensor."""

    def _takes(self, item: Any) -> bool:
        return isinstance(item, Image)

    def transform(self, inpt: Any, params: Params) -> Any:
        return retyped(inpt, Tensor)


class ToPILImage(Transform):
    """A tensor `[C, H, W]` or NumPy array `[H, W, C]` to a PIL image."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def _takes(self, item: Any) -> bool:
        return isinstance(item, (Tensor, np.ndarray))

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.to_pil_image(inpt, self.mode)


class ToDtype(Transform):
    """A tensor to another dtype. With `scale`, white stays white: 255 becomes 1.0."""

    def __init__(self, dtype: dtypes.dtype, scale: bool = False) -> None:
        super().__init__()
        if isinstance(dtype, dict):
            raise unsupported.setting("ToDtype", "dtype", dtype)
        if not isinstance(dtype, dtypes.dtype):
            raise ValueError(f"ToDtype needs a dtype such as torch.float32, not {dtype!r}")
        self.dtype, self.scale = dtype, scale

    def _takes(self, item: Any) -> bool:
        return isinstance(item, Tensor)

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.to_dtype(inpt, self.dtype, self.scale)


class Normalize(Transform):
    """`(image - mean) / std`, with one `mean` and `std` for each channel, or for all."""

    def __init__(self, mean: Iterable[float], std: Iterable[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = list(mean), list(std), inplace

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.normalize(inpt, self.mean, self.std, self.inplace)


class Grayscale(Transform):
    """The brightness of an image, in 1 channel or in 3 equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def transform(self, inpt: Any, params: Params) -> Any:
        return F.rgb_to_grayscale(inpt, self.num_output_channels)
