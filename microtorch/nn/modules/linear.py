"""The fully connected layer, and layers that only pass their input on."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, ClassVar

from microtorch.arrays.devices import DeviceLike
from microtorch.nn import functional as F
from microtorch.nn.modules.module import Module, show
from microtorch.nn.parameter import Parameter
from microtorch.tensors import Tensor
from microtorch.tensors.creation import DType, empty

__all__ = ["Linear", "Identity", "Flatten", "Unflatten"]


def draw_uniformly(parameters: Iterable[Tensor | None], inputs: int) -> None:
    """Fill each parameter from within 1 / sqrt(inputs) of zero, so that outputs start neither huge nor tiny."""
    bound = 1 / math.sqrt(inputs) if inputs else 0
    for parameter in parameters:
        if parameter is not None:
            parameter.detach().uniform_(-bound, bound)


class Linear(Module):
    """`input @ weight.T + bias`, over the last dimension.

    >>> import microtorch as torch
    >>> layer = torch.nn.Linear(3, 2)
    >>> layer.weight.shape, layer(torch.ones(8, 3)).shape
    (torch.Size([2, 3]), torch.Size([8, 2]))
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: DeviceLike = None, dtype: DType = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter(empty(out_features, in_features, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(empty(out_features, device=device, dtype=dtype)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight, then the bias, uniformly within 1 / sqrt(in_features) of zero."""
        draw_uniformly([self.weight, self.bias], self.in_features)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Identity(Module):
    """Returns its input. It accepts any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Module):
    """Merges dimensions: by default, all but the first."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return show(self, "start_dim", "end_dim")


class Unflatten(Module):
    """Splits one dimension into several."""

    _mt_ignored_hooks: ClassVar = {"_require_tuple_int": "__init__"}

    def __init__(self, dim: int, unflattened_size: tuple[int, ...]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)

    def extra_repr(self) -> str:
        return show(self, "dim", "unflattened_size")
