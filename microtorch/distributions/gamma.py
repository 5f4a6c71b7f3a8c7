"""The gamma distribution."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from microtorch.arrays import Array, dtypes
from microtorch.distributions import rejection
from microtorch.distributions.distribution import SCALAR, Distribution, as_parameters, is_not_negative, times_log
from microtorch.extensions.declaring import op
from microtorch.ops import elementwise
from microtorch.ops.reductions import sum_over
from microtorch.ops.selection import zero_unless
from microtorch.ops.special import digamma, lgamma
from microtorch.tensors import Tensor

# Points and weights for an integral from 0 to infinity: the trapezoid rule in t, where r = exp(t - exp(-t)).
_TIMES = np.arange(-28, 37) / 8
_POINTS = np.exp(_TIMES - np.exp(-_TIMES))
_QUADRATURE = np.stack([_POINTS, _POINTS * (1 + np.exp(-_TIMES)) / 8])


def _draw_gradient(grad: Array, shape: Array, out: Array, quadrature: Array) -> Array:
    # A draw x moves with the shape a so as to keep its quantile: dx/da = -(d cdf / da) / pdf. Over either tail, with
    # side = 1 or -1 and s = side * r, that is side * x * the integral over r of
    # (log x - digamma(a) + s) exp(a s - x expm1(s)). We take the tail that lies away from the peak.
    a, x = shape.reshape(-1, 1), out.reshape(-1, 1)
    is_upper = (x > a) & (x > 0.1)
    side = zero_unless(0 * a + 2, is_upper) - 1
    bend = zero_unless(1 + elementwise.sqrt(x), is_upper) + zero_unless(a / elementwise.sqrt(1 + a), ~is_upper)
    decay = elementwise.relu(side * (x - a)) + bend  # about how quickly the integrand falls
    reach, offset = side / decay, elementwise.log(x) - digamma(a)
    total, run = 0 * a, max(1, 2**16 // max(1, len(x)))  # a run of points at a time, to bound the memory
    for start in range(0, quadrature.shape[1], run):
        s, weights = reach * quadrature[0, start : start + run], quadrature[1, start : start + run]
        terms = (offset + s) * elementwise.exp(a * s - x * elementwise.expm1(s))
        total = total + sum_over(terms * weights, (1,), True)
    return grad * (x * reach * total).reshape(out.shape)


@op("StandardGammaBackward0", shape=_draw_gradient, draws=None, quadrature=None)
def _as_drawn_from(shape: Array, draws: Array, quadrature: Array) -> Array:
    """`draws` from the gamma distributions of `shape` and rate 1, made a function of that."""
    return draws.copy()


class Gamma(Distribution):
    """The wait for `concentration` events that come `rate` times in a unit of time, on average."""

    has_rsample = True
    _parameter_names = ("concentration", "rate")

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = as_parameters(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)
        self._require_positive(concentration=self.concentration, rate=self.rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate.square()

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        shape = self.concentration.expand(self._extended_shape(sample_shape))
        draws = rejection.gamma(shape)
        if shape.requires_grad:
            precise = draws.double()
            draws = _as_drawn_from(shape.double(), precise, precise.new_tensor(_QUADRATURE)).to(draws.dtype)
        return (draws / self.rate).clamp(min=dtypes.finfo(draws.dtype).tiny)

    def log_prob(self, value: Tensor | float) -> Tensor:
        value = value if isinstance(value, Tensor) else self.rate.new_tensor(value)
        self._require_value(value, is_not_negative, "at least 0")
        shape = self.concentration
        return shape * self.rate.log() + times_log(shape - 1, value) - self.rate * value - lgamma(shape)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + lgamma(shape) + (1 - shape) * digamma(shape)
