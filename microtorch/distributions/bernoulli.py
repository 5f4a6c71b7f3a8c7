"""The distribution of a yes or a no."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from microtorch.arrays import Array, dtypes
from microtorch.distributions.distribution import SCALAR, Distribution, as_parameters, is_a_number
from microtorch.extensions.grad_mode import enable_grad
from microtorch.nn.functional import binary_cross_entropy_with_logits
from microtorch.ops import broadcast_tensors
from microtorch.random import bernoulli
from microtorch.tensors import Tensor


def _is_a_probability(values: Array) -> Array:
    return (values >= 0) & (values <= 1)


def _is_binary(values: Array) -> Array:
    return (values == 0) | (values == 1)


class Bernoulli(Distribution):
    """1 with probability `probs`, or with log-odds `logits`, and otherwise 0."""

    _parameter_names = ("probs", "logits")

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if (probs is None) == (logits is None):
            raise ValueError("Bernoulli needs either `probs` or `logits`, and not both")
        (given,) = as_parameters(logits if probs is None else probs)
        super().__init__(given.shape, validate_args=validate_args)
        if probs is None:
            self.logits, name, test, rule = given, "logits", is_a_number, "free of nan"
        else:
            self.probs, name, test, rule = given, "probs", _is_a_probability, "between 0 and 1"
        if self._validate_args:
            self._require(test, (given,), name, given, rule)

    @functools.cached_property
    def probs(self) -> Tensor:
        """The probability of 1."""
        with enable_grad():
            return self.logits.sigmoid()

    @functools.cached_property
    def logits(self) -> Tensor:
        """The log-odds of 1."""
        epsilon = dtypes.finfo(self.probs.dtype).eps  # keeps the logarithms and their gradients finite
        with enable_grad():
            probs = self.probs.clamp(epsilon, 1 - epsilon)
            return probs.log() - (-probs).log1p()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        """The likelier value, or nan for a tie."""
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, float("nan"))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._require_value(value, _is_binary, "0 or 1")
        logits, value = broadcast_tensors(self.logits, value)
        return -binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")
