"""Layers that learn how many inputs they have from the first batch, or from a state dict, and then become ordinary."""

from __future__ import annotations

from typing import Any

from microtorch.arrays import Shape
from microtorch.arrays.devices import DeviceLike
from microtorch.nn.functional.convolution import Sizes
from microtorch.nn.modules.convolution import Conv1d, Conv2d
from microtorch.nn.modules.linear import Linear
from microtorch.nn.modules.module import Module
from microtorch.nn.modules.normalization import BatchNorm1d, BatchNorm2d
from microtorch.nn.parameter import UninitializedParameter
from microtorch.tensors import Tensor
from microtorch.tensors.creation import DType

__all__ = ["LazyLinear", "LazyConv1d", "LazyConv2d", "LazyBatchNorm1d", "LazyBatchNorm2d"]


class _Lazy(Module):
    """A subclass says where its input has the size that is missing, and which shapes follow from that."""

    cls_to_become: type[Module] | None
    _mt_size_name: str
    _mt_is_waiting = True

    def _mt_size_in(self, input: Tensor) -> int:
        raise NotImplementedError

    def _mt_shapes(self, size: int) -> dict[str, Shape]:
        raise NotImplementedError

    def _mt_blank_parameters(self) -> None:
        for name, parameter in list(self.named_parameters(recurse=False)):
            setattr(self, name, UninitializedParameter(device=parameter.device, dtype=parameter.dtype))

    def has_uninitialized_params(self) -> bool:
        """Whether the size is still unknown."""
        return self._mt_is_waiting

    def reset_parameters(self) -> None:
        """As for the ordinary layer, once the size is known."""
        if not self._mt_is_waiting:
            super().reset_parameters()  # type: ignore[misc]

    def initialize_parameters(self, input: Tensor) -> None:
        """Give the parameters their shapes and their first values, if they have none yet."""
        if self._mt_is_waiting:
            self._mt_materialize(self._mt_size_in(input))
            self.reset_parameters()

    def _mt_materialize(self, size: int) -> None:
        for name, shape in self._mt_shapes(size).items():
            if isinstance(member := getattr(self, name), UninitializedParameter):
                member.materialize(shape)
            elif member is not None and not member.numel():
                setattr(self, name, member.new_zeros(shape))
        setattr(self, self._mt_size_name, size)
        self._mt_is_waiting = False

    def forward(self, input: Tensor) -> Tensor:
        self.initialize_parameters(input)
        forward = super().forward
        if self.cls_to_become is not None:
            del self._mt_is_waiting
            self.__class__ = self.cls_to_become  # type: ignore[assignment]
        return forward(input)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, ones in self._mt_shapes(groups := getattr(self, "groups", 1)).items():
            saved, twos = state_dict.get(prefix + name), self._mt_shapes(2 * groups)[name]
            sizes = [size for size, one, two in zip(getattr(saved, "shape", ()), ones, twos) if one != two]
            if self._mt_is_waiting and any(sizes):
                self._mt_materialize(sizes[0] * groups)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class LazyLinear(_Lazy, Linear):
    """A `Linear` without `in_features`."""

    cls_to_become, _mt_size_name = Linear, "in_features"

    def __init__(self, out_features: int, bias: bool = True, device: DeviceLike = None, dtype: DType = None) -> None:
        super().__init__(0, out_features, bias, device, dtype)
        self._mt_blank_parameters()

    def _mt_size_in(self, input: Tensor) -> int:
        return input.size(-1)

    def _mt_shapes(self, size: int) -> dict[str, Shape]:
        return {"weight": (self.out_features, size), "bias": (self.out_features,)}


class _LazyConv(_Lazy):
    _mt_size_name = "in_channels"

    def __init__(
        self,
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
        super().__init__(
            0, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self._mt_blank_parameters()

    def _mt_size_in(self, input: Tensor) -> int:
        dims = len(self.kernel_size)
        if input.ndim - dims not in (1, 2):
            raise RuntimeError(
                f"{type(self).__name__} needs {dims + 1} or {dims + 2} dimensions, not {list(input.shape)}"
            )
        if input.size(-dims - 1) % self.groups:
            raise ValueError(f"groups={self.groups} must divide the input's {input.size(-dims - 1)} channels")
        return input.size(-dims - 1)

    def _mt_shapes(self, size: int) -> dict[str, Shape]:
        return {"weight": (self.out_channels, size // self.groups, *self.kernel_size), "bias": (self.out_channels,)}


class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` without `in_channels`."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` without `in_channels`."""

    cls_to_become = Conv2d


class _LazyBatchNorm(_Lazy):
    _mt_size_name = "num_features"

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self._mt_blank_parameters()

    def _mt_size_in(self, input: Tensor) -> int:
        self._check_input_dim(input)
        return input.size(1)

    def _mt_shapes(self, size: int) -> dict[str, Shape]:
        return dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (size,))


class LazyBatchNorm1d(_LazyBatchNorm, BatchNorm1d):
    """A `BatchNorm1d` without `num_features`."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyBatchNorm, BatchNorm2d):
    """A `BatchNorm2d` without `num_features`."""

    cls_to_become = BatchNorm2d
