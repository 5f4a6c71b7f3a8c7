"""Ops on two operands, either of which may be a Python number. The engine undoes their broadcasting."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from microtorch.arrays import Array, dtypes, kernels
from microtorch.arrays.dtypes import NUMBERS, promote, promote_floating
from microtorch.engine.tensor import TensorBase
from microtorch.extensions.declaring import op
from microtorch.ops.conversion import in_float32
from microtorch.ops.elementwise import log, reciprocal, sigmoid
from microtorch.ops.selection import where, zero_unless

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = [
    "mul", "add", "sub", "neg", "true_divide", "div", "floor_divide", "remainder", "pow", "square", "atan2", "lerp",
    "addcmul", "addcdiv", "fmod", "logaddexp",
]  # fmt: skip


@op(input=lambda grad, other: grad * other, other=lambda grad, input: grad * input)
def mul(input: Array, other: Array) -> Array:
    """`input * other`."""
    return kernels.multiply(input, other)


@op(input=lambda grad: grad, other=lambda grad: grad)
def _add(input: Array, other: Array) -> Array:
    input, other = promote(input, other)
    return input + other


@op(input=lambda grad: grad, other=lambda grad: -grad)
def _sub(input: Array, other: Array) -> Array:
    _refuse_bool("subtraction", input, other)
    input, other = promote(input, other)
    return input - other


@op("RsubBackward1", other=lambda grad: grad, input=lambda grad: -grad)
def rsub(other: Array, input: Array) -> Array:
    """`other - input`, which PyTorch counts as an op of its own."""
    return _sub(other, input)


@op(input=lambda grad: -grad)
def neg(input: Array) -> Array:
    """`-input`."""
    _refuse_bool("negation", input, input)
    return -input


@op(
    "DivBackward0",
    input=lambda grad, other: true_divide(grad, other),
    other=lambda grad, input, other: -grad * (true_divide(input, other) / other),
)
def true_divide(input: Array, other: Array) -> Array:
    """`input / other`, always in floating point."""
    return kernels.divide(input, other)


@op(input=lambda grad: zero_unless(grad, False), other=lambda grad: zero_unless(grad, False))
def floor_divide(input: Array, other: Array) -> Array:
    """`input // other`, rounding down."""
    dtypes.refuse_bool("floor division", input, other)
    input, other = promote(input, other)
    return kernels.floor_divide(input, _nonzero_if_integer(other))


@op("DivBackward2", input=lambda grad: zero_unless(grad, False), other=lambda grad: zero_unless(grad, False))
def _trunc_divide(input: Array, other: Array) -> Array:
    if dtypes.result_type(input, other).kind == "f":
        return np.trunc(true_divide(input, other))
    down = floor_divide(input, other)
    return down + ((down < 0) & (remainder(input, other) != 0))


@op(input=lambda grad: grad, other=lambda grad, input, other: -grad * floor_divide(input, other))
def remainder(input: Array, other: Array) -> Array:
    """`input % other`, with the sign of `other`."""
    dtypes.refuse_bool("remainder", input, other)
    input, other = promote(input, other)
    return kernels.remainder(input, _nonzero_if_integer(other))


def _base_gradient(grad: Array, input: Array, exponent: Array) -> Array:
    # d/dx x^n = n x^(n-1), except that x^0 is constant even at x = 0
    if type(exponent) not in NUMBERS:
        return zero_unless(grad * exponent * pow(input, exponent - 1.0 * (exponent != 0)), exponent != 0)
    if exponent == 0:
        return zero_unless(grad, False)
    is_plain_square = exponent == 2 and not isinstance(input, TensorBase)  # which needs no copy, and no node for one
    return grad * exponent * (input if is_plain_square else pow(input, exponent - 1))


def _exponent_gradient(grad: Array, input: Array, exponent: Array, out: Array) -> Array:
    # d/dn x^n = x^n log x, except that 0^n is constant for n >= 0
    if type(input) in NUMBERS:
        log_base: Array = math.log(input) if input > 0 else -math.inf if input == 0 else math.nan
    else:
        log_base = log(input)
    return grad * zero_unless(out * log_base, (exponent < 0) | (input != 0))


@op(input=_base_gradient, exponent=_exponent_gradient)
def pow(input: Array, exponent: Array) -> Array:
    """`input ** exponent`."""
    is_number = type(exponent) in NUMBERS
    if is_number and type(input) not in NUMBERS and input.dtype.kind == "f":
        return kernels.power(input, exponent)
    input, exponent = promote(input, exponent)
    if dtypes.of(exponent).kind == "f" or dtypes.of(input).kind == "f":
        if type(input) in NUMBERS:
            exponent = kernels.contiguous(exponent)  # as PyTorch's result is
        return kernels.power(input, exponent) if is_number else np.power(input, exponent)
    if not is_number:
        dtypes.refuse_bool("pow", input, exponent)
    elif exponent < 0:
        raise RuntimeError("integers to negative integer powers are not allowed: convert the base with .float()")
    # A negative power of an integer rounds to 0, unless the base is 1 or -1.
    return np.power(input, np.abs(exponent)) * np.logical_or(exponent >= 0, np.abs(input) == 1)


def _inverse_square_length(y: Array, x: Array) -> Array:
    """1 / (x^2 + y^2), but 0 at the origin, where the angle is taken to be constant."""
    square = y * y + x * x
    return zero_unless(reciprocal(square), square != 0)


@op(
    input=lambda grad, input, other: grad * other * _inverse_square_length(input, other),
    other=lambda grad, input, other: -grad * input * _inverse_square_length(input, other),
)
def atan2(input: Array, other: Array) -> Array:
    """The angle of the point (x=other, y=input)."""
    return np.arctan2(*promote_floating(input, other))


plus, minus = _add, _sub  # what the operators call, as they have no `alpha`


def add(input: Tensor | float, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    """`input + alpha * other`."""
    return _add(input, other if alpha == 1 else _scaled(other, alpha, input))


def sub(input: Tensor | float, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    """`input - alpha * other`."""
    return _sub(input, other if alpha == 1 else _scaled(other, alpha, input))


def div(input: Tensor | float, other: Tensor | float, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, or that rounded down ("floor") or towards zero ("trunc")."""
    if rounding_mode is None:
        return true_divide(input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise RuntimeError(f'rounding_mode must be None, "trunc" or "floor", not {rounding_mode!r}')
    return floor_divide(input, other) if rounding_mode == "floor" else _trunc_divide(input, other)


def rdiv(number: Tensor | float, input: Tensor) -> Tensor:
    """`number / input`, computed as PyTorch computes it."""
    return mul(reciprocal(input), number)


def square(input: Tensor) -> Tensor:
    """`input ** 2`."""
    return pow(input, 2)


@in_float32
def lerp(input: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    """The point that lies `weight` of the way from `input` to `end`."""
    dtypes.require_floating("lerp", input, NotImplementedError)
    dtypes.require_same("lerp", input, end)
    # Measured from the nearer end, so that weights of 0 and 1 give the ends exactly.
    span = end - input
    if not isinstance(weight, TensorBase):
        return input + span * weight if abs(weight) < 0.5 else end - span * (1 - weight)
    return where(weight.abs() < 0.5, input + span * weight, end - span * (1 - weight))


@in_float32
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    dtypes.refuse_bool("addcmul", input, tensor1, tensor2)
    return add(input, mul(tensor1, tensor2), alpha=value)


@in_float32
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    if not tensor2.is_floating_point():
        dtypes.require_floating("addcdiv", tensor1)
    return add(input, true_divide(tensor1, tensor2), alpha=value)


@op("MulBackward0", input=lambda grad, factor: grad * factor)  # unlike mul, it leaves a graph that can be walked again
def _scale(input: Array, factor: float) -> Array:
    return kernels.multiply(input, factor)


def _scaled(other: Array, alpha: float, partner: Array) -> Array:
    if type(other) in NUMBERS or not isinstance(alpha, (int, float)):
        return other * alpha
    if not other.is_floating_point():
        if type(partner) not in NUMBERS and partner.is_floating_point():
            other = other.to(partner.dtype)
        elif isinstance(alpha, float):
            raise RuntimeError(f"for integer tensors, alpha must be an int, not {alpha}")
    return _scale(other, alpha)


def _refuse_bool(what: str, a: Array, b: Array) -> None:
    if (type(a) not in NUMBERS and a.dtype.kind == "b") or (type(b) not in NUMBERS and b.dtype.kind == "b"):
        raise RuntimeError(
            f"{what} of a bool tensor is not supported: use ~ to invert a mask, or convert with .float()"
        )


def _nonzero_if_integer(divisor: Array) -> Array:
    if type(divisor) not in NUMBERS and divisor.dtype.kind != "f" and not divisor.all():
        raise RuntimeError("ZeroDivisionError: an integer tensor was divided by zero")
    return divisor


@op(input=lambda grad: grad, other=lambda grad, input, other: -grad * _trunc_divide(input, other))
def fmod(input: Array, other: Array) -> Array:
    """The remainder of `input / other`, with the sign of `input`."""
    dtypes.refuse_bool("fmod", input, other)
    input, other = promote(input, other)
    return np.fmod(input, _nonzero_if_integer(other))


@in_float32
@op(
    input=lambda grad, input, other: grad * sigmoid(_sub(input, other)),
    other=lambda grad, input, other: grad * sigmoid(_sub(other, input)),
)
def logaddexp(input: Array, other: Array) -> Array:
    """`log(exp(input) + exp(other))`, without overflow."""
    input, other = promote(input, other)
    dtypes.require_floating("logaddexp", input, NotImplementedError)
    gap = kernels.zero_unless(np.abs(input - other), input != other)  # two equal infinities lie 0 apart
    return np.maximum(input, other) + np.log1p(np.exp(-gap))
