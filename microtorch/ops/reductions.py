"""Ops that combine the elements along some dimensions. Their rules spread the gradient out again."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from microtorch.arrays import Array, Shape, devices, dtypes, kernels, pieces, shapes, sums
from microtorch.arrays.shapes import Dims
from microtorch.extensions.adjoints import spread
from microtorch.extensions.declaring import array_of, composite, op
from microtorch.extensions.sparse import TAKERS, SparseGradient, dense, place
from microtorch.ops.conversion import in_float32
from microtorch.ops.elementwise import exp
from microtorch.ops.joining import cat
from microtorch.ops.selection import zero_unless
from microtorch.ops.shaping import flip

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = [
    "sum", "mean", "prod", "all", "any", "count_nonzero", "cumsum", "cumprod", "logsumexp", "softmax", "log_softmax",
]  # fmt: skip


def unreduced(result: Array, axes: Shape, input_shape: Shape) -> Array:
    """A reduction's result, or its gradient, shaped to broadcast against the reduction's input."""
    return result if result.ndim in (0, len(input_shape)) else result.reshape(shapes.kept(input_shape, axes))


@op(
    lambda node: f"SumBackward{int(node.shape != ())}",
    input=lambda grad, axes, input_shape: spread(unreduced(grad, axes, input_shape), input_shape),
)
def sum_over(input: Array, axes: Shape, keepdim: bool) -> Array:
    """`sum`, for dimensions that have been checked and sorted."""
    return sums.total(input, axes, keepdim)


def kept_sum(input: Array, axes: Shape) -> Array:
    """`sum_over`, keeping the dimensions, for use within rules: plain arrays go straight to the kernel."""
    return sums.total(input, axes, True) if type(input) is np.ndarray else sum_over(input, axes, True)


def kept_dot(a: Array, b: Array, axes: Shape) -> Array:
    """`kept_sum(a * b, axes)`."""
    return sums.dot(a, b, axes) if type(a) is type(b) is np.ndarray else sum_over(a * b, axes, True)


@composite
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum of all elements, or along `dim`.

    >>> import microtorch as torch
    >>> x = torch.tensor([[1, 2], [3, 4]])
    >>> x.sum(), x.sum(dim=0)
    (tensor(10), tensor([4, 6]))
    """
    total = sum_over(_converted(input, dtype), shapes.axes(dim, input.ndim), keepdim)
    return _converted(total, dtype)


def _mean_gradient(grad: Array, axes: Shape, input_shape: Shape) -> Array:
    return spread(unreduced(grad, axes, input_shape) / shapes.count(input_shape, axes), input_shape)


@in_float32
@op(lambda node: f"MeanBackward{int(node.shape != ())}", input=_mean_gradient)
def mean_over(input: Array, axes: Shape, keepdim: bool) -> Array:
    """`mean`, for dimensions that have been checked and sorted."""
    dtypes.require_floating("mean", input)
    return sums.average(input, axes, keepdim)


@composite
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The mean of all elements, or along `dim`.

    >>> import microtorch as torch
    >>> torch.tensor([[1.0, 2.0], [3.0, 4.0]]).mean(dim=1, keepdim=True)
    tensor([[1.5000],
            [3.5000]])
    """
    return mean_over(_converted(input, dtype), shapes.axes(dim, input.ndim), keepdim)


def _prod_gradient(grad: Array, input: Array, dim: int, out: Array) -> Array:
    # d/dx_i = the product of all the others
    grad, out = (unreduced(value, (dim,), input.shape) for value in (grad, out))
    if _may_divide_by(input):
        return grad * (out / input)
    return grad * _product_before(input, dim) * flip(_product_before(flip(input, (dim,)), dim), (dim,))


def _may_divide_by(input: Array) -> bool:
    """Whether `input` is known to hold no zero. Asking the GPU would make the host wait for it."""
    return devices.on_host(array_of(input)) and bool((input != 0).all())


def _product_before(input: Array, dim: int) -> Array:
    """For each element, the product of those that come before it."""
    ones = zero_unless(input[shapes.along(dim, slice(1))], False) + 1
    return _cumprod(cat([ones, input[shapes.along(dim, slice(-1))]], dim), dim)


@in_float32
@op(input=_prod_gradient)
def _prod(input: Array, dim: int, keepdim: bool) -> Array:
    return _narrowed(input.prod(axis=dim, dtype=_widest(input), keepdims=keepdim), input)


@composite
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The product of all elements, or along `dim`."""
    axis = shapes.axis(dim or 0, input.ndim)
    if dim is None or input.ndim == 0:
        input, keepdim = input.reshape(-1), False
    return _converted(_prod(_converted(input, dtype), axis, keepdim), dtype)


@op()
def _all(input: Array, axes: Shape, keepdim: bool) -> Array:
    return _truth(input.all(axis=axes, keepdims=keepdim), input)


@composite
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    return _all(input, shapes.axes(dim, input.ndim), keepdim)


@op()
def _any(input: Array, axes: Shape, keepdim: bool) -> Array:
    return _truth(input.any(axis=axes, keepdims=keepdim), input)


@composite
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is non-zero."""
    return _any(input, shapes.axes(dim, input.ndim), keepdim)


@op()
def _count_nonzero(input: Array, axes: Shape) -> Array:
    return sums.total(input.astype(bool), axes)


@composite
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are non-zero."""
    return _count_nonzero(input, shapes.axes(dim, input.ndim))


@op(input=lambda grad, dim: flip(_cumsum(flip(grad, (dim,)), dim), (dim,)))
def _cumsum(input: Array, dim: int) -> Array:
    if _has_large_slices(input, dim):
        return _slice_by_slice(np.add, input, dim)
    return _narrowed(
        input.cumsum(axis=dim, dtype=_widest(input)) if input.ndim else input.astype(_widest(input)), input
    )


@composite
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running sum along `dim`."""
    _refuse_bool_result("cumsum", dtype)
    return _converted(_cumsum(_converted(input, dtype), shapes.axis(dim, input.ndim)), dtype)


def _cumprod_gradient(grad: Array, input: Array, dim: int, out: Array) -> Array:
    if _may_divide_by(input):
        return flip(_cumsum(flip(grad * out, (dim,)), dim), (dim,)) / input
    # Without division: d/dx_i = (x_0 ... x_{i-1}) r_i, where r_i = grad_i + x_{i+1} r_{i+1}.
    # Each round doubles how many steps of that recurrence an element of `later` and of `factors` holds.
    later, factors, reach = grad, input[shapes.along(dim, slice(1, None))], 1
    while reach < input.shape[dim]:
        head, tail, rest = (
            shapes.along(dim, part) for part in (slice(-reach), slice(-reach, None), slice(reach, None))
        )
        later = cat([later[head] + factors * later[rest], later[tail]], dim)
        factors, reach = factors[head] * factors[rest], 2 * reach
    return _product_before(input, dim) * later


@in_float32
@op(input=_cumprod_gradient)
def _cumprod(input: Array, dim: int) -> Array:
    if _has_large_slices(input, dim):
        return _slice_by_slice(np.multiply, input, dim)
    return _narrowed(input.cumprod(axis=dim, dtype=_widest(input)), input)


@composite
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running product along `dim`."""
    _refuse_bool_result("cumprod", dtype)
    dim = shapes.axis(dim, input.ndim)
    return _converted(_cumprod(_converted(input, dtype), dim), dtype) if input.ndim else prod(input, dtype=dtype)


def _logsumexp_gradient(grad: Array, input: Array, axes: Shape, out: Array) -> Array:
    return unreduced(grad, axes, input.shape) * exp(input - unreduced(out, axes, input.shape))


@in_float32
@op(input=_logsumexp_gradient)
def _logsumexp(input: Array, axes: Shape, keepdim: bool) -> Array:
    input = dtypes.floating(input)
    if input.size == 0:
        return np.log(sums.total(input, axes, keepdim))
    largest = kernels.largest(input, axes)
    shift = kernels.zero_unless(largest, np.isfinite(largest))
    result = np.log(sums.total(np.exp(input - shift), axes, keepdim))
    return result + shift.reshape(result.shape)


@composite
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` along `dim`, without overflow."""
    return _logsumexp(input, shapes.axes(dim, input.ndim), keepdim)


def softmax_gradient(out: Array, grad: Array, axes: Shape) -> Array:
    """The gradient of the input of a softmax."""
    return out * (grad - kept_dot(grad, out, axes))


@in_float32
@op(input=lambda grad, axes, out: pieces.apply(softmax_gradient, axes, out, grad, axes))
def _softmax(input: Array, axes: Shape) -> Array:
    return pieces.apply(_normalized_exp, axes, input, axes)


def _normalized_exp(input: Array, axes: Shape) -> Array:
    if type(input) is np.ndarray and input.size > 2048 and input.dtype in dtypes.PLAIN_FLOATS:
        # Finding each maximum takes as long as all the rest, and most scores are moderate enough to do without.
        totals = sums.total(weights := np.exp(input, order="C"), axes, True)
        if kernels.all_between(totals, 1e-3, 1e30):
            weights /= totals
            return weights
    weights = np.exp(_shifted("softmax", input, axes))
    return weights / sums.total(weights, axes, True)


softmax_over = _softmax  # for rules, which cannot call a composite


@composite
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`.

    >>> import microtorch as torch
    >>> torch.tensor([1.0, 2.0, 3.0]).softmax(dim=0)
    tensor([0.0900, 0.2447, 0.6652])
    """
    return _softmax(_converted(input, dtype), shapes.axes([dim], input.ndim))


def _log_softmax_gradient(grad: Array, axes: Shape, out: Array) -> Array:
    if type(grad) is SparseGradient and _is_scattered(grad) and axes == (1,):  # as from `nll_loss` over many classes
        totals = place(grad.values, grad.index[:1], out.shape[:1])[:, None]
        result = pieces.apply(lambda out, totals: exp(out) * -totals, axes, out, totals)
        kernels.add_at(result, grad.index, grad.values)
        return result
    return pieces.apply(lambda out, grad: grad - exp(out) * kept_sum(grad, axes), axes, out, dense(grad))


def _is_scattered(grad: SparseGradient) -> bool:
    """Whether `grad` is single elements of a wide matrix."""
    are_vectors = [getattr(part, "shape", None) == grad.values.shape and part.dtype.kind == "i" for part in grad.index]
    return len(grad.shape) == 2 and grad.shape[1] >= 256 and grad.values.ndim == 1 and are_vectors == [True, True]


@op("LogSoftmaxBackward0", input=_log_softmax_gradient)
def _log_softmax(input: Array, axes: Shape) -> Array:
    return pieces.apply(_less_logsumexp, axes, kernels.contiguous(input), axes)


log_softmax_over = in_float32(_log_softmax)  # for a dimension that has been checked
TAKERS.add(_log_softmax.op)  # type: ignore[attr-defined]


def _less_logsumexp(input: Array, axes: Shape) -> Array:
    shifted = _shifted("log_softmax", input, axes)
    shifted -= np.log(sums.total(np.exp(shifted), axes, True))
    return shifted


@composite
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """`log(softmax(input))`, without overflow or underflow."""
    return log_softmax_over(_converted(input, dtype), shapes.axes([dim], input.ndim))


def _shifted(name: str, input: Array, axes: Shape) -> Array:
    """`input` less its maximum, which changes no softmax and keeps `exp` from overflowing."""
    dtypes.require_floating(name, input, NotImplementedError)
    return kernels.contiguous(input - kernels.largest(input, axes)) if input.size else input.copy()


def _converted(input: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    return input if dtype is None else input.to(dtype)


def _refuse_bool_result(name: str, dtype: dtypes.dtype | None) -> None:
    if dtype is dtypes.boolean:
        raise NotImplementedError(f"{name} cannot give bools: leave out dtype")


def _has_large_slices(input: Array, dim: int) -> bool:
    """Then a loop over the slices beats NumPy, which runs along `dim` for one element at a time."""
    if type(input) is not np.ndarray or input.size < 4096 or input.size < 1024 * input.shape[dim]:
        return False
    return input.shape[dim] <= 8 or input.strides[dim] >= 32 * input.itemsize


def _slice_by_slice(combine: np.ufunc, input: Array, dim: int) -> Array:
    result = np.empty(input.shape, input.dtype if input.dtype.kind == "f" else np.int64)
    sources, targets = input.swapaxes(0, dim), result.swapaxes(0, dim)
    targets[0] = total = sources[0].astype(_widest(input))
    for source, target in zip(sources[1:], targets[1:]):
        target[...] = combine(total, source, total)
    return result


def _widest(input: Array) -> type:
    """The dtype for a running total or product, which would drift in float32."""
    return np.float64 if input.dtype.kind == "f" else np.int64


def _narrowed(result: Array, input: Array) -> Array:
    return kernels.contiguous(result.astype(input.dtype, copy=False) if input.dtype.kind == "f" else result)


def _truth(result: Array, input: Array) -> Array:
    return kernels.contiguous(result.astype(np.uint8) if input.dtype == np.uint8 else result)  # as for old masks
