"""Convolutional layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from microtorch.arrays import threads
from microtorch.arrays.devices import DeviceLike
from microtorch.nn import functional as F
from microtorch.nn.functional.convolution import Sizes, convolve, each, margins
from microtorch.nn.modules.linear import draw_uniformly
from microtorch.nn.modules.module import Module
from microtorch.nn.parameter import Parameter
from microtorch.tensors import Tensor
from microtorch.tensors.creation import DType, empty

__all__ = ["Conv1d", "Conv2d", "ConvTranspose2d", "ConvTranspose1d"]


class _Conv(Module):
    _mt_dims: int
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        threads.take_over_products()  # now, so that the layers before this one round alike at every call
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide in_channels={in_channels} and out_channels={out_channels}")
        if padding_mode not in (("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")):
            raise ValueError(f"{type(self).__name__} has no padding_mode {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups, self.padding_mode = (
            in_channels,
            out_channels,
            groups,
            padding_mode,
        )
        self.kernel_size = each(self._mt_dims, kernel_size, "kernel_size")
        self.stride, self.dilation = each(self._mt_dims, stride, "stride"), each(self._mt_dims, dilation, "dilation")
        self.padding: Any = padding if isinstance(padding, str) else each(self._mt_dims, padding, "padding", 0)
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or max(self.stride) > 1):
            raise ValueError(f'padding must be ints, "valid", or "same" with a stride of 1, not {padding!r}')
        self.output_padding = (0,) * self._mt_dims
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = Parameter(empty(first, second // groups, *self.kernel_size, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(empty(out_channels, device=device, dtype=dtype)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight, then the bias, uniformly within 1 / sqrt(the size of one filter) of zero."""
        draw_uniformly([self.weight, self.bias], math.prod(self.weight.shape[1:]))

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            before, after = margins(padding, self.kernel_size, self.stride, self.dilation)
            amounts = [amount for pair in zip(before[::-1], after[::-1]) for amount in pair]
            input, padding = F.pad(input, amounts, self.padding_mode), 0
        return convolve(self._mt_dims, input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._mt_dims, (1,) * self._mt_dims
        usual = {
            "padding": zeros,
            "dilation": ones,
            "output_padding": zeros,
            "groups": 1,
            "bias": True,
            "padding_mode": "zeros",
        }
        settings = {name: getattr(self, name) for name in usual} | {"bias": self.bias is not None}
        unusual = "".join(f", {name}={value}" for name, value in settings.items() if value != usual[name])
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}{unusual}"


class Conv1d(_Conv):
    """Learned filters slid along [batch, channels, length]."""

    _mt_dims = 1


class Conv2d(_Conv):
    """Learned filters slid over [batch, channels, height, width].

    >>> import microtorch as torch
    >>> torch.nn.Conv2d(3, 16, kernel_size=5)(torch.ones(8, 3, 32, 32)).shape
    torch.Size([8, 16, 28, 28])
    """

    _mt_dims = 2


class _ConvTranspose(_Conv):
    transposed = True
    _mt_ignored_hooks: ClassVar = {"_output_padding": "forward"}

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = each(self._mt_dims, output_padding, "output_padding", 0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            fields = zip(input.shape[-self._mt_dims :], self.kernel_size, self.stride, self.padding, self.dilation)
            least = [(size - 1) * step - 2 * cut + gap * (kernel - 1) + 1 for size, kernel, step, cut, gap in fields]
            extra = tuple(wanted - size for wanted, size in zip(output_size[-self._mt_dims :], least))
            if not all(0 <= more < step for more, step in zip(extra, self.stride)):
                raise ValueError(f"output_size {list(output_size)} must be {least}, or less than a stride more")
        function = F.conv_transpose1d if self._mt_dims == 1 else F.conv_transpose2d
        return function(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)


class ConvTranspose1d(_ConvTranspose):
    """`Conv1d` run backwards, which makes a signal longer."""

    _mt_dims = 1


class ConvTranspose2d(_ConvTranspose):
    """`Conv2d` run backwards, which makes an image larger."""

    _mt_dims = 2
