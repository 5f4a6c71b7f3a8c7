"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from microtorch.arrays import Shape, shapes
from microtorch.arrays.devices import DeviceLike
from microtorch.extensions.events import event
from microtorch.extensions.inplace import edit
from microtorch.nn import functional as F
from microtorch.nn.modules.module import Module, show
from microtorch.nn.parameter import Parameter
from microtorch.tensors import Tensor
from microtorch.tensors.creation import DType, ones, tensor, zeros

__all__ = ["LayerNorm", "BatchNorm1d", "BatchNorm2d", "InstanceNorm1d", "InstanceNorm2d", "GroupNorm", "RMSNorm"]


def _counted(count: Tensor, *args: Any) -> Tensor:
    result = F.batch_norm(*args)
    array = edit(count)
    array[...] = array[()] + 1  # `+=` takes three times as long on a 0-d array
    return result


_counted_as_one_event, _OUR_BATCH_NORM = event(_counted), F.batch_norm


class _Norm(Module):
    def _mt_add_scale_and_shift(self, shape: Shape, scale: bool, shift: bool, device: DeviceLike, dtype: DType) -> None:
        self.register_parameter("weight", Parameter(ones(shape, device=device, dtype=dtype)) if scale else None)
        self.register_parameter("bias", Parameter(zeros(shape, device=device, dtype=dtype)) if shift else None)

    def reset_parameters(self) -> None:
        """Go back to scaling by 1 and shifting by 0."""
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                parameter.detach().fill_(value)


class LayerNorm(_Norm):
    """Standardises each sample over its last dimensions, then applies a learned scale and shift.

    >>> import microtorch as torch
    >>> torch.nn.LayerNorm(3)(torch.tensor([[1.0, 2.0, 3.0]])).detach()
    tensor([[-1.2247,  0.0000,  1.2247]])
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = (
            shapes.ints([normalized_shape]),
            eps,
            elementwise_affine,
        )
        self._mt_add_scale_and_shift(
            self.normalized_shape, elementwise_affine, elementwise_affine and bias, device, dtype
        )
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {show(self, 'eps', 'elementwise_affine')}, bias={self.bias is not None}"


class _ByChannel(_Norm):
    _version = 2  # the first to count its batches
    _mt_input_dims: Shape

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._mt_add_scale_and_shift((num_features,), affine, affine and bias, device, dtype)
        statistics = {
            "running_mean": zeros(num_features, device=device, dtype=dtype),
            "running_var": ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": tensor(0, device=device),
        }
        for name, buffer in statistics.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Go back to scaling by 1 and shifting by 0, and forget the batches seen so far."""
        super().reset_parameters()
        self.reset_running_stats()

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        if (local_metadata.get("version") or 1) < 2 and self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in (allowed := self._mt_input_dims):
            raise ValueError(f"{type(self).__name__} needs ndim in {allowed}, not shape {list(input.shape)}")

    def extra_repr(self) -> str:
        settings = show(self, "eps", "momentum", "affine")
        return f"{self.num_features}, {settings}, bias={self.bias is not None}, {show(self, 'track_running_stats')}"


class _BatchNorm(_ByChannel):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        tracking = self.training and self.track_running_stats and self.running_mean is not None
        mean, var = (self.running_mean, self.running_var) if tracking or not self.training else (None, None)
        momentum: Any = self.momentum
        if momentum is None:  # a plain average over all batches; `.item()` would wait for a GPU
            momentum = 1 / (self.num_batches_tracked + 1).double() if tracking else 0
        args = input, mean, var, self.weight, self.bias, self.training or mean is None, momentum, self.eps
        if not tracking:
            return F.batch_norm(*args)
        # `compile` skips the Python within an event, so a function that a user has patched in must not be in one.
        return (_counted_as_one_event if F.batch_norm is _OUR_BATCH_NORM else _counted)(self.num_batches_tracked, *args)


class BatchNorm1d(_BatchNorm):
    """Standardises each feature of [batch, features] or [batch, features, length] over the batch."""

    _mt_input_dims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardises each channel of [batch, channels, height, width] over the batch.

    >>> import microtorch as torch
    >>> out = torch.nn.BatchNorm2d(3)(torch.randn(8, 3, 4, 4) * 5 + 2)
    >>> round(out.std().item(), 1)
    1.0
    """

    _mt_input_dims = (4,)


class _InstanceNorm(_ByChannel):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batch = input if input.ndim == self._mt_input_dims[1] else input[None]
        if self.affine and batch.size(1) != self.num_features:
            raise ValueError(f"{type(self).__name__} needs {self.num_features} channels, not shape {list(input.shape)}")
        members = self.running_mean, self.running_var, self.weight, self.bias
        result = F.instance_norm(
            batch, *members, self.training or not self.track_running_stats, self.momentum or 0, self.eps
        )
        return result if batch is input else result[0]


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each sample of [batch, channels, length]."""

    _mt_input_dims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Standardises each channel of each image of [batch, channels, height, width]."""

    _mt_input_dims = (3, 4)


class GroupNorm(_Norm):
    """Standardises each sample over each group of its channels, then applies a learned scale and shift."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_channels % num_groups:
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._mt_add_scale_and_shift((num_channels,), affine, affine and bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {show(self, 'eps', 'affine')}, bias={self.bias is not None}"


class RMSNorm(Module):
    """Divides each sample by the root of its mean square over its last dimensions, then applies a learned scale."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps = shapes.ints([normalized_shape]), eps
        self.elementwise_affine, scale = elementwise_affine, ones(self.normalized_shape, device=device, dtype=dtype)
        self.register_parameter("weight", Parameter(scale) if elementwise_affine else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to scaling by 1."""
        if self.weight is not None:
            self.weight.detach().fill_(1)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {show(self, 'eps', 'elementwise_affine')}"
