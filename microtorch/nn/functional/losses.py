"""Losses that compare a prediction with a target element by element."""

from __future__ import annotations

import math

import numpy as np

from microtorch.arrays import Array, dtypes, errors, kernels, shapes, sums
from microtorch.arrays.array_mode import as_array
from microtorch.extensions.declaring import array_of, op
from microtorch.extensions.grad_mode import is_grad_enabled
from microtorch.nn.functional.activations import logsigmoid
from microtorch.ops import broadcast_tensors, clamp, log, log1p, sigmoid
from microtorch.ops.conversion import in_float32
from microtorch.ops.reductions import mean_over, sum_over
from microtorch.tensors import Tensor

__all__ = [
    "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits",
    "kl_div", "cosine_similarity",
]  # fmt: skip


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction to apply. The two older arguments overrule `reduction` when either is given."""
    if size_average is not None or reduce is not None:
        return "none" if reduce is not None and not reduce else "mean" if size_average in (None, True) else "sum"
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'{reduction!r} is not a valid value for reduction: use "mean", "sum" or "none"')
    return reduction


def reduced(losses: Array, reduction: str) -> Array:
    """The mean or sum of `losses`, or `losses` themselves."""
    if reduction == "none":
        return losses
    if isinstance(losses, Tensor):
        return (mean_over if reduction == "mean" else sum_over)(losses, tuple(range(losses.ndim)), False)
    total = sums.sum_to(losses, ())  # within an op
    return total / losses.size if reduction == "mean" else total


def _per_element(grad: Array, reduction: str, losses: Array) -> Array:
    """The gradient that each of `losses` gets from `reduced(losses)`."""
    return grad / (array_of(losses).size or 1) if reduction == "mean" else grad


def _squared_error_gradient(grad: Array, input: Array, target: Array, reduction: str) -> Array:
    error = input - target
    count = error.size if type(error) is np.ndarray else math.prod(error.shape)
    return error * (grad * (2 / (count or 1) if reduction == "mean" else 2))


@op(
    input=_squared_error_gradient,
    target=lambda grad, input, target, reduction: _squared_error_gradient(grad, target, input, reduction),
)
def _mse_loss(input: Array, target: Array, reduction: str) -> Array:
    if input.dtype is not target.dtype:
        input, target = dtypes.promote(input, target)
    error = input - target
    if reduction == "none":
        return error * error
    total = sums.sum_of_squares(error)
    return total / error.size if reduction == "mean" else total


@in_float32
def mse_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """The squared error."""
    _check_pair("mse_loss", input, target)
    return _mse_loss(input, target, chosen_reduction(size_average, reduce, reduction))


@in_float32
def l1_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """The absolute error."""
    _check_pair("l1_loss", input, target)
    return reduced((input - target).abs(), chosen_reduction(size_average, reduce, reduction))


@op(error=lambda grad, error, delta: grad * clamp(error, -delta, delta))
def _huber(error: Array, delta: float) -> Array:
    size = np.abs(error)
    near = kernels.minimum(size, delta)
    return near * (size - 0.5 * near)


@in_float32
def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, continued as a straight line."""
    _check_pair("huber_loss", input, target)
    if not delta > 0:
        raise RuntimeError(f"huber_loss needs a positive delta, not {delta}")
    return reduced(_huber(input - target, float(delta)), chosen_reduction(None, None, reduction))


@in_float32
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error, rounded off into a parabola within `beta` of zero."""
    if beta == 0:
        return l1_loss(input, target, size_average, reduce, reduction)
    loss = huber_loss(input, target, chosen_reduction(size_average, reduce, reduction), beta)
    return loss if beta == 1 else loss / beta


# The logs stop at -100, and the divisor at 1e-12, so that a certain prediction gives finite numbers.
def _logs(input: Array) -> tuple[Array, Array]:
    return clamp(log(input), -100.0, None), clamp(log1p(-input), -100.0, None)


def _probability_gradient(grad: Array, input: Array, target: Array, weight: Array, reduction: str) -> Array:
    scale = _weighted(_per_element(grad, reduction, input), weight)
    return scale * (input - target) / clamp(input * (1 - input), 1e-12, None)


def _label_gradient(grad: Array, input: Array, weight: Array, reduction: str) -> Array:
    log_yes, log_no = _logs(input)
    return _weighted(_per_element(grad, reduction, input), weight) * (log_no - log_yes)


@op(input=_probability_gradient, target=_label_gradient, weight=None)
def _binary_cross_entropy(input: Array, target: Array, weight: Array, reduction: str) -> Array:
    log_yes, log_no = _logs(input)
    return reduced(_weighted((target - 1) * log_no - target * log_yes, weight), reduction)


@in_float32
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The log loss of probabilities: `-(target * log(input) + (1 - target) * log(1 - input))`."""
    _check_binary("binary_cross_entropy", input, target, weight)
    dtypes.require_same("binary_cross_entropy", input, target)
    for name, array in (("input", input._array), ("target", target._array)):
        if not kernels.all_between(array, 0, 1):
            raise RuntimeError(f"all elements of {name} should be between 0 and 1: for logits, use BCEWithLogitsLoss")
    return _binary_cross_entropy(input, target, _like(weight, input), chosen_reduction(size_average, reduce, reduction))


def _both_classes(target: Array, pos_weight: Array) -> Array:
    return 1 - target + pos_weight * target


def _logit_gradient(
    grad: Array, input: Array, target: Array, weight: Array, pos_weight: Array, reduction: str
) -> Array:
    if pos_weight is None:
        slope = sigmoid(input) - target
    else:
        slope = sigmoid(input) * _both_classes(target, pos_weight) - pos_weight * target
    return slope * as_array(_weighted(_per_element(grad, reduction, input), weight))


def _logit_label_gradient(grad: Array, input: Array, weight: Array, pos_weight: Array, reduction: str) -> Array:
    slope = -input if pos_weight is None else (1 - pos_weight) * logsigmoid(input) - input
    return slope * _weighted(_per_element(grad, reduction, input), weight)


@op(input=_logit_gradient, target=_logit_label_gradient, weight=None, pos_weight=None)
def _binary_cross_entropy_with_logits(
    input: Array, target: Array, weight: Array, pos_weight: Array, reduction: str
) -> Array:
    # log(1 - sigmoid(x)) = log(sigmoid(x)) - x, so one logsigmoid serves both classes.
    negatives = kernels.number_for(target, 1) - target
    log_yes = kernels.log_sigmoid(input)
    losses = negatives * input - (log_yes if pos_weight is None else log_yes * _both_classes(target, pos_weight))
    return reduced(_weighted(losses, weight), reduction)


@in_float32
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy(sigmoid(input), target)`, but accurate for large logits."""
    _check_binary("binary_cross_entropy_with_logits", input, target, weight, pos_weight)
    dtypes.require_floating("the target of binary_cross_entropy_with_logits", target._array)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if weight is not None or pos_weight is not None or input._array.dtype is not target._array.dtype:
        input, weight, pos_weight = input.to(target.dtype), _like(weight, target), _like(pos_weight, target)
    return _binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction)


def _weighted(values: Array, weight: Array) -> Array:
    return values if weight is None else values * weight


def _like(tensor: Tensor | None, model: Tensor) -> Tensor | None:
    return tensor if tensor is None or tensor._array.dtype == model._array.dtype else tensor.to(model.dtype)


def require_tensors(name: str, input: Tensor, target: Tensor) -> None:
    """Refuse arrays and lists."""
    if not isinstance(input, Tensor) or not isinstance(target, Tensor):
        raise errors.not_a_tensor(name, target if isinstance(input, Tensor) else input)


def require_constant(name: str, weight: Tensor | None) -> None:
    """Refuse a weight that wants a gradient, which a loss does not provide."""
    if weight is not None and weight.requires_grad and is_grad_enabled():
        raise RuntimeError(f"{name} is not differentiable with respect to its weights: pass weight.detach()")


def _check_pair(name: str, input: Tensor, target: Tensor) -> None:
    if type(input) is not Tensor or type(target) is not Tensor:
        require_tensors(name, input, target)
    if target._array.dtype.kind != "f":
        dtypes.require_floating(name, input._array, NotImplementedError)
    if input._array.shape != target._array.shape:
        errors.warn(
            f"{name}: the target has shape {list(target.shape)} and the input {list(input.shape)}. They will be "
            "broadcast, which is rarely meant: give them the same shape"
        )


def _check_binary(name: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    require_tensors(name, input, target)
    if input._array.shape != target._array.shape:
        raise ValueError(
            f"{name}: the target has shape {list(target.shape)} but the input {list(input.shape)}; "
            "make them equal with squeeze() or unsqueeze()"
        )
    dtypes.require_floating(name, input._array)
    for weight in weights:
        if weight is None:
            continue
        require_constant(name, weight)
        if not shapes.stretches_to(weight.shape, input.shape):
            raise RuntimeError(f"{name}: a weight of shape {list(weight.shape)} does not fit input {list(input.shape)}")


@in_float32
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities `input`. "batchmean" gives the divergence itself."""
    require_tensors("kl_div", input, target)
    by_batch = reduction == "batchmean" and size_average is reduce is None
    reduction = chosen_reduction(size_average, reduce, "sum" if reduction == "batchmean" else reduction)
    for operand in (input, target):
        dtypes.require_floating("kl_div", operand)
    shares, logs = (target.exp(), target) if log_target else (target, log(target + (target == 0)))
    losses = shares * (logs - input)
    return reduced(losses, reduction) / len(input) if by_batch and input.ndim else reduced(losses, reduction)


@in_float32
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors that run along `dim`."""
    require_tensors("cosine_similarity", x1, x2)
    units = []
    for one in broadcast_tensors(x1, x2):
        length = one.norm(2, dim, True)
        units.append(one / (length + (length.clamp(min=eps) - length).detach()))  # the floor is hidden from autograd
    return (units[0] * units[1]).sum(dim)
