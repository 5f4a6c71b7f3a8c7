"""The uniform distribution."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from microtorch.distributions.distribution import SCALAR, Distribution, as_parameters
from microtorch.random import rand
from microtorch.tensors import Tensor


class Uniform(Distribution):
    """Any value from `low` up to but not including `high`, each as likely."""

    has_rsample = True
    _parameter_names = ("low", "high")

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self.low, self.high = as_parameters(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)
        if self._validate_args:
            self._require(operator.lt, (self.low, self.high), "low", self.low, "below high")

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        """nan, as no value is the most likely."""
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return self.icdf(rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device))

    def log_prob(self, value: Tensor) -> Tensor:
        self._require_within(value)
        return ((self.low <= value) & (value < self.high)).to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw below `value`."""
        self._require_within(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def _require_within(self, value: Tensor) -> None:
        if self._validate_args:
            self._require_fit(value)
            self._require(operator.le, (self.low, value), "the value", value, "at least low")
            self._require(operator.le, (value, self.high), "the value", value, "at most high")
