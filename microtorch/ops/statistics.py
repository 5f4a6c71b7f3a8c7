"""Spread, size and counts of a tensor's values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from microtorch.arrays import Array, Shape, devices, dtypes, shapes
from microtorch.arrays.shapes import Dims
from microtorch.engine.arguments import composite
from microtorch.engine.op import op
from microtorch.engine.tensor_base import TensorBase, wrap
from microtorch.ops.arithmetic import pow
from microtorch.ops.reductions import mean_over, sum_over, unreduced
from microtorch.ops.selection import zero_unless

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = ["var", "std", "norm", "bincount", "histogram", "unique"]


@composite
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance. The sum of squares is divided by `n - correction`: n - 1, unless `unbiased=False`."""
    dtypes.require_floating("var and std", input._array)
    if input.dtype is dtypes.float16:
        return var(input.float(), dim, unbiased, keepdim, correction=correction).half()
    if isinstance(dim, bool):  # var(x, False)
        unbiased = dim
        dim = None
    if correction is None:
        correction = 1 if unbiased else 0
    axes = shapes.axes(dim, input.ndim)
    return _var(input, axes, keepdim, max(shapes.count(input._array.shape, axes) - correction, 0))


def _var_gradient(grad: Array, input: Array, axes: Shape, divisor: float) -> Array:
    return (input - mean_over(input, axes, True)) * (2 * unreduced(grad, axes, input.shape) / divisor)


@op(input=_var_gradient)
def _var(input: Array, axes: Shape, keepdim: bool, divisor: float) -> Array:
    centred = input - mean_over(input, axes, True)
    return sum_over(centred * centred, axes, keepdim) / divisor


@composite
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation: the square root of `var`."""
    return _root(var(input, dim, unbiased, keepdim, correction=correction), 0.5)


@op(
    input=lambda grad, input, exponent: zero_unless(
        grad * exponent * pow(input + (input == 0), exponent - 1), input != 0
    )
)
def _root(input: Array, exponent: float) -> Array:
    """`input ** exponent`, with a gradient of 0 at 0 where the true one would be infinite."""
    return pow(input, exponent)


@composite
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The p-norm of all elements or along `dim`; by default the Euclidean length."""
    input = input if dtype is None else input.to(dtype)
    dtypes.require_floating("norm", input._array)
    if input.dtype is dtypes.float16:
        return norm(input.float(), p, dim, keepdim).half()
    axes = shapes.axes(dim, input.ndim)
    if p is None or p in ("fro", 2):
        return _root(sum_over(pow(input, 2), axes, keepdim), 0.5)
    if isinstance(p, str):
        raise RuntimeError(f'norm: p must be a number or "fro", not {p!r}')
    if math.isinf(p):
        return input.abs().amax(axes, keepdim) if p > 0 else input.abs().amin(axes, keepdim)
    if p in (0, 1):
        return sum_over(input.abs() if p else input.abs().sign(), axes, keepdim)
    return _root(sum_over(_root(input.abs(), p), axes, keepdim), 1 / p)


@op()
def bincount(input: Array, weights: Array = None, minlength: int = 0) -> Array:
    """How often each of 0, 1, 2, ... occurs; or, with `weights`, their total weight."""
    if input.dtype.kind not in "iu":
        raise NotImplementedError(f"bincount needs integers, not {input.dtype}")
    if input.ndim != 1 or (input.size and input.min() < 0) or minlength < 0:
        raise RuntimeError("bincount needs a vector of integers, and a minlength, that are not negative")
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(f"bincount needs weights of shape {list(input.shape)}, not {list(weights.shape)}")
    if input.size == 0:
        return devices.library_of(input).zeros(minlength, np.int64)
    counts = np.bincount(input, weights, minlength)
    return counts.astype(np.float32) if weights is not None and weights.dtype == np.float32 else counts


class Histogram(NamedTuple):
    """The count in each bin, and the edges between the bins."""

    hist: Tensor
    bin_edges: Tensor


@composite
def histogram(
    input: Tensor,
    bins: Tensor | int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """Count the elements in equal bins, or between the given edges."""
    dtypes.require_floating("histogram", input._array, NotImplementedError)
    values, dtype = devices.to_host(input._array), input._array.dtype
    edges = devices.to_host(bins._array) if isinstance(bins, TensorBase) else bins
    weights = None if weight is None else devices.to_host(weight._array)
    try:
        with np.errstate(all="ignore"):
            results = np.histogram(values, edges, range and (range[0], range[1]), density, weights)  # type: ignore[arg-type]
    except ValueError as error:
        raise RuntimeError(f"histogram: {error}") from None
    return Histogram(*(wrap(result.astype(dtype)).to(input.device) for result in results))


@composite
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements in order, and optionally where each element went and how often each occurs."""
    axis = None if dim is None else shapes.axis(dim, input.ndim)
    values, inverse, counts = np.unique(devices.to_host(input._array), False, True, True, axis, equal_nan=False)
    inverse = inverse.reshape(input.shape if dim is None else -1)
    wanted = [values] + [inverse] * bool(return_inverse) + [counts] * bool(return_counts)
    results = tuple(wrap(np.ascontiguousarray(array).reshape(array.shape)).to(input.device) for array in wanted)
    return results if len(results) > 1 else results[0]
