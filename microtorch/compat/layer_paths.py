"""What PyTorch's `nn.modules.*` files hold: the layers, their base classes, and a few helpers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from microtorch import nn
from microtorch.nn.modules import convolution, lazy, losses, normalization, pooling, recurrent


def _times(count: int) -> Any:
    return lambda value: tuple(value) if isinstance(value, Iterable) else (value,) * count


def members() -> dict[str, Any]:
    layers = {name: value for name, value in vars(nn).items() if isinstance(value, type)}
    return layers | {
        "_BatchNorm": normalization._BatchNorm,
        "_InstanceNorm": normalization._InstanceNorm,
        "_ConvNd": convolution._Conv,
        "_Loss": losses._Loss,
        "_WeightedLoss": losses._WeightedLoss,
        "_MaxPoolNd": pooling._MaxPool,
        "LazyModuleMixin": lazy._Lazy,
        "RNNBase": recurrent.RNNBase,
        "_single": _times(1),
        "_pair": _times(2),
    }
