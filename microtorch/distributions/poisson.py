"""The Poisson distribution."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from microtorch.arrays import Array
from microtorch.distributions import rejection
from microtorch.distributions.distribution import SCALAR, Distribution, as_parameters, is_not_negative, times_log
from microtorch.ops.special import lgamma
from microtorch.tensors import Tensor


def _is_a_count(values: Array) -> Array:
    return (values >= 0) & (values == np.floor(values)) if values.dtype.kind == "f" else values >= 0


class Poisson(Distribution):
    """How many independent events come, if `rate` do on average."""

    _parameter_names = ("rate",)

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = as_parameters(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)
        if self._validate_args:
            self._require(is_not_negative, (self.rate,), "rate", self.rate, "at least 0")

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return rejection.poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._require_value(value, _is_a_count, "a whole number, at least 0")
        return times_log(value, self.rate) - self.rate - lgamma(value + 1)
