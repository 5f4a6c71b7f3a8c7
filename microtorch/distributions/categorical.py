"""The distribution of one choice among several."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from microtorch.arrays import Array, dtypes
from microtorch.arrays.shapes import Size
from microtorch.distributions.distribution import SCALAR, Distribution
from microtorch.extensions.grad_mode import enable_grad
from microtorch.ops import broadcast_tensors
from microtorch.tensors import Tensor


def _is_in_order(low: Array, high: Array) -> Array:
    return low <= high


def _is_a_choice(values: Array, count: int) -> Array:
    valid = (values >= 0) & (values < count)
    return valid & (values == np.floor(values)) if values.dtype.kind == "f" else valid


class Categorical(Distribution):
    """Picks an index along the last dimension of `probs`, or of `logits`. Neither needs to be normalised."""

    _parameter_names = ("probs", "logits")

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None):
            raise ValueError("Categorical needs either `probs` or `logits`, and not both")
        if given.ndim == 0 or given.size(-1) == 0:
            raise ValueError(f"Categorical needs a last dimension that lists choices, not shape {list(given.shape)}")
        super().__init__(given.shape[:-1], validate_args=validate_args)
        self._num_events = given.size(-1)
        if probs is not None:
            self.probs = probs / probs.sum(-1, keepdim=True)
            if self._validate_args:  # normalising has turned inf, and a row of zeros, into nan
                self._require(_is_in_order, (0, self.probs), "probs", probs, "finite, not negative and not all zero")
        else:
            self.logits = given.log_softmax(-1, None if given.is_floating_point() else dtypes.get_default_dtype())
            if self._validate_args:
                self._require(_is_in_order, (self.logits, 0), "logits", given, "free of nan and +inf, and not all -inf")

    # The form that was not given is worked out on first use. It is always recorded, as later uses may need gradients.

    @functools.cached_property
    def probs(self) -> Tensor:
        """The probability of each choice."""
        with enable_grad():
            return self.logits.softmax(-1)

    @functools.cached_property
    def logits(self) -> Tensor:
        """The log-probability of each choice."""
        epsilon = float(np.finfo(self.probs.dtype.numpy).eps)  # keeps the logarithm and its gradient finite
        with enable_grad():
            return self.probs.clamp(epsilon, 1 - epsilon).log()

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return Size((*self._batch_shape, self._num_events))

    @property
    def mode(self) -> Tensor:
        """The most likely choice."""
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._num_events)
        picks = rows.multinomial(math.prod(sample_shape), replacement=True)
        return picks.t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._require_fit(value)
            rule = f"whole numbers from 0 to {self._num_events - 1}"
            self._require(_is_a_choice, (value, self._num_events), "the value", value, rule)
        logits, index = self.logits, value.long().unsqueeze(-1)
        if value.shape != self._batch_shape:
            logits, index = broadcast_tensors(logits, index)
            index = index[..., :1]
        return logits.gather(-1, index).squeeze(-1)

    def entropy(self) -> Tensor:
        lowest = float(np.finfo(self.logits.dtype.numpy).min)  # an impossible choice must add 0, not 0 * -inf
        return -(self.probs * self.logits.clamp(min=lowest)).sum(-1)
