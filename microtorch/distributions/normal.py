"""The normal distribution."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

from microtorch.arrays import Array, dtypes
from microtorch.distributions.distribution import SCALAR, Distribution
from microtorch.ops import broadcast_tensors
from microtorch.random import randn
from microtorch.tensors import Tensor
from microtorch.tensors.creation import tensor

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def _is_a_number(values: Array) -> Array:
    return values == values


def _is_positive(values: Array) -> Array:
    return values > 0


class Normal(Distribution):
    """The bell curve with mean `loc` and standard deviation `scale`: numbers, or tensors that broadcast."""

    has_rsample = True
    _parameter_names = ("loc", "scale")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        loc, scale = _as_tensor(loc, like=scale), _as_tensor(scale, like=loc)
        self.loc, self.scale = (loc, scale) if loc.shape == scale.shape else broadcast_tensors(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)
        if self._validate_args:
            self._require(_is_a_number, (loc,), "loc", loc, "free of nan")
            self._require(_is_positive, (scale,), "scale", scale, "positive")

    @property
    def mean(self) -> Tensor:
        """`loc`, which is also the most likely value."""
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        """`scale`."""
        return self.scale

    @property
    def variance(self) -> Tensor:
        """`scale ** 2`."""
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        noise = randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + noise * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardised(value).square() - self.scale.log() - _LOG_ROOT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw below `value`."""
        return (1 + (self._standardised(value) / math.sqrt(2)).erf()) / 2

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_ROOT_TWO_PI)

    def _standardised(self, value: Tensor) -> Tensor:
        """How many standard deviations `value` lies above the mean."""
        if self._validate_args:
            self._require_fit(value)
            self._require(_is_a_number, (value,), "the value", value, "free of nan")
        return (value - self.loc) / self.scale


def _as_tensor(value: Any, like: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, numbers.Real):
        raise ValueError(f"Normal needs numbers or tensors, not a {type(value).__name__}: use microtorch.tensor()")
    if isinstance(like, Tensor):
        return tensor(value, dtype=like.dtype if like.is_floating_point() else None, device=like.device)
    return tensor(value, dtype=dtypes.get_default_dtype())
