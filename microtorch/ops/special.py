"""The logarithm of the gamma function, and its derivatives."""

from __future__ import annotations

from microtorch.arrays import Array, special
from microtorch.arrays.dtypes import floating
from microtorch.extensions.declaring import op

__all__ = ["lgamma", "digamma"]


@op(input=lambda grad, input: grad * digamma(input))
def lgamma(input: Array) -> Array:
    """`log(abs(gamma(input)))`. For a whole number n, that is the logarithm of (n - 1)!."""
    return special.lgamma(floating(input))


@op(input=lambda grad, input: grad * _polygamma(input, 1))
def digamma(input: Array) -> Array:
    """The derivative of `lgamma`."""
    return special.polygamma(floating(input), 0)


@op(input=lambda grad, input, n: grad * _polygamma(input, n + 1))
def _polygamma(input: Array, n: int) -> Array:
    return special.polygamma(floating(input), n)
