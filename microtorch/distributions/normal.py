"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from microtorch.distributions.distribution import SCALAR, Distribution, as_parameters, is_a_number, is_positive
from microtorch.random import randn
from microtorch.tensors import Tensor

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Normal(Distribution):
    """The bell curve with mean `loc` and standard deviation `scale`: numbers, or tensors that broadcast."""

    has_rsample = True
    _parameter_names = ("loc", "scale")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = as_parameters(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)
        if self._validate_args:
            self._require(is_a_number, (self.loc,), "loc", self.loc, "free of nan")
            self._require(is_positive, (self.scale,), "scale", self.scale, "positive")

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
            self._require(is_a_number, (value,), "the value", value, "free of nan")
        return (value - self.loc) / self.scale
