"""Functions of one tensor, applied to each element."""

from __future__ import annotations

import math

import numpy as np

from microtorch.arrays import Array, kernels, pieces, special
from microtorch.arrays.dtypes import floating, require_floating
from microtorch.extensions.declaring import op
from microtorch.ops.selection import zero_unless

__all__ = [
    "exp", "log", "tanh", "sigmoid", "relu", "sqrt", "rsqrt", "reciprocal", "abs", "sin", "cos", "tan", "asin", "acos",
    "atan", "sinh", "cosh", "expm1", "log1p", "log2", "log10", "erf", "sign", "floor", "ceil", "trunc", "round",
]  # fmt: skip


@op(input=lambda grad, out: grad * out)
def exp(input: Array) -> Array:
    """e to the power of each element."""
    return np.exp(floating(input))


@op(input=lambda grad, input: grad / input)
def log(input: Array) -> Array:
    """The natural logarithm."""
    return np.log(floating(input))


@op(input=lambda grad, out: _tanh_backward(grad, out))
def tanh(input: Array) -> Array:
    """The hyperbolic tangent."""
    return np.tanh(floating(input))


# A rule may be an op itself. Networks that are differentiated twice mostly use tanh, and this gives them one node
# where the formula would give three.
@op(
    incoming=lambda grad, y: _tanh_backward(grad, y),
    y=lambda grad, incoming, y: grad * incoming * (y * kernels.number_for(y, -2)),
)
def _tanh_backward(incoming: Array, y: Array) -> Array:
    return incoming * (kernels.number_for(y, 1) - y * y)


@op(input=lambda grad, out: grad * (out * (kernels.number_for(out, 1) - out)))
def sigmoid(input: Array) -> Array:
    """`1 / (1 + exp(-input))`."""
    odds_against = np.exp(-floating(input))
    one = kernels.number_for(odds_against, 1)
    return one / (one + odds_against)


@op(input=lambda grad, out: _relu_backward(grad, out))
def relu(input: Array) -> Array:
    """`max(input, 0)`."""
    if input.dtype.kind == "b":
        raise RuntimeError("relu of a bool tensor is not supported: convert it with .float()")
    return kernels.maximum(input, 0)


# Its zero rule keeps a relu network's gradient connected to the input, so that a second derivative is 0, not an error.
@op(incoming=lambda grad, y: _relu_backward(grad, y), y=lambda grad: _flat(grad))
def _relu_backward(incoming: Array, y: Array) -> Array:
    if y.size <= 2048:  # for so few, a cast is the quicker test
        return kernels.zero_unless(incoming, y.astype(bool))
    return pieces.apply(lambda y, incoming: kernels.zero_unless(incoming, y != 0), (), y, incoming)


@op(input=lambda grad, out: grad / (2 * out))
def sqrt(input: Array) -> Array:
    """The square root."""
    return np.sqrt(floating(input))


@op(input=lambda grad, out: -0.5 * grad * (out * out * out))
def rsqrt(input: Array) -> Array:
    """`1 / sqrt(input)`."""
    return np.reciprocal(np.sqrt(floating(input)))


@op(input=lambda grad, out: -grad * (out * out))
def reciprocal(input: Array) -> Array:
    """`1 / input`."""
    return np.reciprocal(floating(input))


@op(input=lambda grad, input: grad * sign(input))
def abs(input: Array) -> Array:
    """The absolute value."""
    return np.abs(input)


@op(input=lambda grad, input: grad * cos(input))
def sin(input: Array) -> Array:
    """The sine."""
    return np.sin(floating(input))


@op(input=lambda grad, input: -grad * sin(input))
def cos(input: Array) -> Array:
    """The cosine."""
    return np.cos(floating(input))


@op(input=lambda grad, out: grad * (1 + out * out))
def tan(input: Array) -> Array:
    """The tangent."""
    return np.tan(floating(input))


@op(input=lambda grad, input: grad * rsqrt(1 - input * input))
def asin(input: Array) -> Array:
    """The inverse sine."""
    return np.arcsin(floating(input))


@op(input=lambda grad, input: -grad * rsqrt(1 - input * input))
def acos(input: Array) -> Array:
    """The inverse cosine."""
    return np.arccos(floating(input))


@op(input=lambda grad, input: grad / (1 + input * input))
def atan(input: Array) -> Array:
    """The inverse tangent."""
    return np.arctan(floating(input))


@op(input=lambda grad, input: grad * cosh(input))
def sinh(input: Array) -> Array:
    """The hyperbolic sine."""
    return np.sinh(floating(input))


@op(input=lambda grad, input: grad * sinh(input))
def cosh(input: Array) -> Array:
    """The hyperbolic cosine."""
    return np.cosh(floating(input))


@op(input=lambda grad, out: grad * (out + 1))
def expm1(input: Array) -> Array:
    """`exp(input) - 1`, accurate near 0."""
    return np.expm1(floating(input))


@op(input=lambda grad, input: grad / (input + 1))
def log1p(input: Array) -> Array:
    """`log(1 + input)`, accurate near 0."""
    return np.log1p(floating(input))


@op(input=lambda grad, input: grad / (input * math.log(2)))
def log2(input: Array) -> Array:
    """The logarithm to base 2."""
    return np.log2(floating(input))


@op(input=lambda grad, input: grad / (input * math.log(10)))
def log10(input: Array) -> Array:
    """The logarithm to base 10."""
    return np.log10(floating(input))


@op(input=lambda grad, input: grad * exp(-input * input) * (2 / math.sqrt(math.pi)))
def erf(input: Array) -> Array:
    """The error function."""
    return special.erf(floating(input))


def _flat(grad: Array) -> Array:
    """The rule of a step function, whose slope is zero wherever it has one."""
    return zero_unless(grad, False)


@op(input=_flat)
def sign(input: Array) -> Array:
    """1 where positive, -1 where negative, and otherwise 0."""
    return input.copy() if input.dtype.kind == "b" else (input > 0).astype(input.dtype) - (input < 0)


@op(input=_flat)
def floor(input: Array) -> Array:
    """Round down."""
    return np.floor(input) if input.dtype.kind == "f" else input.copy()


@op(input=_flat)
def ceil(input: Array) -> Array:
    """Round up."""
    return np.ceil(input) if input.dtype.kind == "f" else input.copy()


@op(input=_flat)
def trunc(input: Array) -> Array:
    """Round towards zero."""
    return np.trunc(input) if input.dtype.kind == "f" else input.copy()


@op(input=_flat)
def round(input: Array, decimals: int = 0) -> Array:
    """Round to the nearest value, with halves going to the even neighbour."""
    if decimals:
        require_floating("round with decimals", input, NotImplementedError)
    return input.round(decimals) if input.dtype.kind == "f" else input.copy()
