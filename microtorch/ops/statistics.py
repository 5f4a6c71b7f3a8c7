"""Spread, size and counts of a tensor's values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from microtorch.arrays import Array, Shape, devices, dtypes, errors, shapes, sums
from microtorch.arrays.shapes import Dims
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions.declaring import composite, op
from microtorch.ops.arithmetic import pow
from microtorch.ops.conversion import in_float32
from microtorch.ops.joining import cat
from microtorch.ops.reductions import sum_over, unreduced
from microtorch.ops.selection import zero_unless

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = [
    "var", "std", "norm", "bincount", "histogram", "unique", "var_mean", "std_mean", "nansum", "nanmean", "cdist",
    "cov", "corrcoef",
]  # fmt: skip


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
    return _var(input, *_axes_and_divisor("var", input, dim, unbiased, correction), keepdim)


def _axes_and_divisor(
    name: str, input: Tensor, dim: Dims, unbiased: bool, correction: float | None
) -> tuple[Shape, float]:
    dtypes.require_floating(name, input)
    if isinstance(dim, bool):  # var(x, False)
        unbiased, dim = dim, None
    axes = shapes.axes(dim, input.ndim)
    count = shapes.count(input.shape, axes)
    divisor = count - (bool(unbiased) if correction is None else correction)
    if divisor <= 0:
        errors.warn(f"{name}(): degrees of freedom is <= 0, as there are only {count} values to compare")
    return axes, max(divisor, 0)


@op(input=lambda grad, axes: centred(grad, axes))
def centred(input: Array, axes: Shape) -> Array:
    """`input` less its mean over `axes`."""
    return sums.centred(input, axes)


def _var_gradient(grad: Array, input: Array, axes: Shape, divisor: float) -> Array:
    return centred(input, axes) * (2 * unreduced(grad, axes, input.shape) / divisor)


@in_float32
@op(input=_var_gradient)
def _var(input: Array, axes: Shape, divisor: float, keepdim: bool) -> Array:
    return (sums.squared_deviations(input, axes, keepdim) / divisor).astype(input.dtype)


def _std_gradient(grad: Array, input: Array, axes: Shape, divisor: float, out: Array) -> Array:
    # d std = d var / (2 std), which is taken as 0 where there is no spread
    return _var_gradient(zero_unless(grad / (2 * out + (out == 0)), out != 0), input, axes, divisor)


@in_float32
@op(input=_std_gradient)
def _std(input: Array, axes: Shape, divisor: float, keepdim: bool) -> Array:
    return np.sqrt(sums.squared_deviations(input, axes, keepdim) / divisor).astype(input.dtype)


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
    return _std(input, *_axes_and_divisor("std", input, dim, unbiased, correction), keepdim)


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
    dtypes.require_floating("norm", input)
    return _norm(input, p, shapes.axes(dim, input.ndim), keepdim)


@in_float32
def _norm(input: Tensor, p: float | str | None, axes: Shape, keepdim: bool) -> Tensor:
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
    counts = np.bincount(input.astype(np.intp, copy=False), weights, minlength)
    if weights is None:
        return dtypes.long(counts)
    return counts.astype(np.float32) if weights.dtype == np.float32 else counts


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
    dtypes.require_floating("histogram", input, NotImplementedError)
    values, dtype = input.numpy(force=True), input._array.dtype
    edges = bins.numpy(force=True) if isinstance(bins, TensorBase) else bins
    weights = None if weight is None else weight.numpy(force=True)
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
    values, inverse, counts = np.unique(input.numpy(force=True), False, True, True, axis, equal_nan=False)
    inverse = inverse.reshape(input.shape if dim is None else -1)
    wanted = [values] + [dtypes.long(inverse)] * bool(return_inverse) + [dtypes.long(counts)] * bool(return_counts)
    results = tuple(wrap(np.ascontiguousarray(array).reshape(array.shape)).to(input.device) for array in wanted)
    return results if len(results) > 1 else results[0]


@composite
def var_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """`var`, and then `mean`."""
    return var(input, dim, unbiased, keepdim, correction=correction), input.mean(_dims(dim), keepdim)


@composite
def std_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    """`std`, and then `mean`."""
    return std(input, dim, unbiased, keepdim, correction=correction), input.mean(_dims(dim), keepdim)


def _dims(dim: Dims) -> Dims:
    return None if isinstance(dim, bool) else dim  # var_mean(x, False)


@composite
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """`sum`, leaving out nan."""
    return zero_unless(input, input == input).sum(dim, keepdim, dtype=dtype)


@composite
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """`mean`, leaving out nan."""
    dtypes.require_floating("nanmean", input)
    return nansum(input, dim, keepdim, dtype=dtype) / (input == input).sum(dim, keepdim)


@composite
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The p-norm of the difference between each row of `x1` and each row of `x2`."""
    if min(x1.ndim, x2.ndim) < 2 or x1.size(-1) != x2.size(-1) or p < 0:
        raise RuntimeError(f"cdist needs p >= 0 and rows of one width, not {p=}, {list(x1.shape)} and {list(x2.shape)}")
    dtypes.require_same("cdist", x1, x2)
    dtypes.require_floating("cdist", x1)
    many = {
        "use_mm_for_euclid_dist_if_necessary": 25,
        "use_mm_for_euclid_dist": -1,
        "donot_use_mm_for_euclid_dist": math.inf,
    }
    if compute_mode not in many:
        raise ValueError(f"compute_mode must be one of {list(many)}, not {compute_mode!r}")
    if p == 2 and max(x1.size(-2), x2.size(-2)) > many[compute_mode]:  # |a - b|^2 = |a|^2 - 2 a.b + |b|^2
        first, second = (one.square().sum(-1, True) for one in (x1, x2))
        squares = cat([x1 * -2, first, first * 0 + 1], -1) @ cat([x2, second * 0 + 1, second], -1).mT
        return _root(squares.clamp(min=0), 0.5)
    rows = max(2**22 // max(x2.numel(), 1), 1)  # at a time, so that the differences stay small unless they are saved
    return cat(
        [norm(part.unsqueeze(-2) - x2.unsqueeze(-3), p if x1.size(-1) else 1, -1) for part in x1.split(rows, -2)], -2
    )


@composite
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariance of each row with each other. A column is one observation, of a frequency and an importance."""
    if input.ndim > 2 or input.dtype is dtypes.boolean:
        raise RuntimeError(f"cov needs numbers in at most 2 dimensions, not {input.dtype} in {input.ndim}")
    rows = input if input.ndim == 2 else input.reshape(1, input.numel())
    weights = rows.new_ones(rows.size(1), dtype=dtypes.int64)
    for given, kind in ((fweights, "integer fweights"), (aweights, "floating-point aweights")):
        if given is not None:
            fits = given.ndim < 2 and given.numel() == len(weights) and given.is_floating_point() == (given is aweights)
            if not fits or (given < 0).any() or (given.numel() and not given.any()):
                raise RuntimeError(f"cov needs {len(weights)} {kind}, none negative and not all zero")
            weights = weights * given
    total = weights.sum()
    deviations = rows - (rows * weights).sum(1, True) / total
    lost = correction if aweights is None or not correction else correction * (weights * aweights).sum() / total
    return (deviations @ (deviations * weights).T / (total - lost).clamp(min=0)).squeeze()


@composite
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlation of each row with each other."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    spread = covariance.diagonal().sqrt()
    return (covariance / spread[:, None] / spread).clamp(-1, 1)
