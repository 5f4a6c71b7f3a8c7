"""The exponential distribution."""

from __future__ import annotations

from collections.abc import Sequence

from microtorch.distributions.distribution import SCALAR, Distribution, as_parameters, is_not_negative
from microtorch.tensors import Tensor


class Exponential(Distribution):
    """The wait for an event that comes `rate` times in a unit of time, on average."""

    has_rsample = True
    _parameter_names = ("rate",)

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = as_parameters(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)
        self._require_positive(rate=self.rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        return self.rate.new_zeros(self.rate.shape)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return self.rate.new_zeros(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        self._require_value(value, is_not_negative, "at least 0")
        return self.rate.log() - self.rate * value

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw below `value`."""
        self._require_value(value, is_not_negative, "at least 0")
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()
