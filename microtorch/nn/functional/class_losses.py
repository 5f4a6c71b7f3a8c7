"""Losses for choosing one class out of several."""

from __future__ import annotations

import numpy as np

from microtorch.arrays import Array, Shape, devices, dtypes, kernels, pieces
from microtorch.engine.tensor import wrap
from microtorch.extensions import adjoints
from microtorch.extensions.declaring import array_of, op
from microtorch.extensions.joint import Backward, joint
from microtorch.extensions.sparse import SparseGradient
from microtorch.extensions.views import not_a_view
from microtorch.nn.functional.losses import chosen_reduction, reduced, require_constant, require_tensors
from microtorch.ops import exp, log_softmax
from microtorch.ops.conversion import in_float32
from microtorch.ops.reductions import log_softmax_over, mean_over
from microtorch.ops.selection import zero_unless
from microtorch.tensors import Tensor

__all__ = ["nll_loss", "cross_entropy"]


def _chosen(target: Array) -> tuple[Array, Array]:
    """The index of each row's target."""
    return devices.library_of(target).arange(len(target)), target


def _nll_gradient(grad: Array, target: Array, reduction: str, input_shape: Shape) -> SparseGradient:
    count = target.shape[0]
    share = grad / -max(count, 1) if reduction == "mean" else -grad
    shares = share if share.ndim else adjoints.spread(share, (count,))
    return SparseGradient(shares, _chosen(array_of(target)), input_shape)


@op(input=_nll_gradient, target=None)
def _nll_loss(input: Array, target: Array, reduction: str) -> Array:
    return -reduced(input[_chosen(target)], reduction)


@in_float32
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of each target class. Classes run along dimension 1."""
    require_tensors("nll_loss", input, target)
    return _class_loss(input, target, weight, ignore_index, chosen_reduction(size_average, reduce, reduction), 0.0)


def _is_plain(scores: Array, target: Array, ignore_index: int) -> bool:
    """Whether there is a row of scores for each target, and every target is a class that counts."""
    if scores.ndim != 2 or target.shape != scores.shape[:1] or target.dtype != np.int64:
        return False
    return not 0 <= ignore_index < scores.shape[1] and kernels.all_below(target, scores.shape[1])


@joint("NllLossBackward0")
def _cross_entropy(input: Array, target: Array, reduction: str) -> tuple[Array, Backward]:
    log_probs = log_softmax_over(input, (1,))

    def gradient(log_probs: Array, target: Array, share: Array) -> Array:
        # The two ops' rules in a row simplify to softmax - one_hot.
        if type(log_probs) is np.ndarray:  # which can be had with no passes for the one_hot
            result = np.exp(log_probs)
            result[_chosen(target[:, 0])] -= 1
            return np.multiply(result, share, result)
        classes = devices.library_of(array_of(target)).arange(input.shape[1])
        chosen = target == (wrap(classes) if isinstance(target, Tensor) else classes)
        return (exp(log_probs) - adjoints.cast(chosen, array_of(input).dtype)) * share

    def backward(grad: Array, needed: list[bool]) -> list[Array]:
        share = grad[:, None] if reduction == "none" else grad / max(len(target), 1) if reduction == "mean" else grad
        return [pieces.apply(gradient, (1,), log_probs, target[:, None], share)]

    return _nll_loss(log_probs, target, reduction), backward


@in_float32
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss(log_softmax(input), target)`. The target is class indices, or probabilities shaped like `input`."""
    require_tensors("cross_entropy", input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"label_smoothing must be between 0 and 1, not {label_smoothing}")
    dim = 1 if input._array.ndim > 1 else 0
    if weight is None and not label_smoothing and _is_plain(input._array, target._array, ignore_index):
        return _cross_entropy(input, target, reduction)
    log_probs = log_softmax(input, dim)
    if input._array.shape != target._array.shape:
        return _class_loss(log_probs, target, weight, ignore_index, reduction, label_smoothing)

    dtypes.require_floating("cross_entropy with a target shaped like its input", target)
    if ignore_index >= 0:
        raise RuntimeError("ignore_index needs class indices as the target, not probabilities")
    classes = input.size(dim)
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / classes
    if weight is not None:
        target = target * _class_weights(weight, classes).reshape(-1, *[1] * (input.ndim - dim - 1))
    return reduced(-(log_probs * target).sum(dim), reduction)


def _class_loss(
    log_probs: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    shape, target_shape = log_probs._array.shape, target._array.shape
    if len(shape) == 1 and target_shape == (1,):
        target_shape = ()
    if not shape or target_shape != (shape[:1] + shape[2:] if len(shape) > 1 else ()):
        error = ValueError if len(shape) < 2 or target_shape[:1] != shape[:1] else RuntimeError
        raise error(
            f"a target of shape {list(target_shape)} does not fit scores of shape {list(shape)}: scores of "
            "[batch, classes, ...] need one class index for each of [batch, ...]"
        )
    dtypes.require_floating("nll_loss", log_probs, NotImplementedError)
    if len(shape) != 2:
        classes = shape[min(1, len(shape) - 1)]
        table = log_probs.movedim(min(1, len(shape) - 1), -1).reshape(target.numel(), classes)
        losses = _class_loss(table, target.reshape(-1), weight, ignore_index, reduction, smoothing)
        return not_a_view(losses.reshape(target_shape)) if reduction == "none" else losses

    if target.dtype is dtypes.uint8:
        target = target.long()
    elif target.dtype is not dtypes.int64:
        raise RuntimeError(f"class indices must be int64, not {target._array.dtype}: convert them with .long()")
    classes, kept = shape[1], None
    if 0 <= ignore_index < classes or not kernels.all_below(target._array, classes):
        kept = target != ignore_index
        target = target * kept
        kernels.check_range("the target of this loss", target._array, classes)
    if weight is None and kept is None and not smoothing:
        return _nll_loss(log_probs, target, reduction)

    losses = _nll_loss(log_probs, target, "none")
    shares = log_probs.new_ones(len(target))
    if weight is not None:
        dtypes.require_same("a loss with class weights", log_probs, _class_weights(weight, classes))
        require_constant("nll_loss", weight)
        shares = weight[target]
        losses = losses * shares
    if smoothing:
        weighted = log_probs if weight is None else log_probs * weight
        losses = (1 - smoothing) * losses - smoothing * mean_over(weighted, (1,), False)
    if kept is not None:
        losses, shares = zero_unless(losses, kept), shares * kept
    return losses.sum() / shares.sum() if reduction == "mean" else reduced(losses, reduction)


def _class_weights(weight: Tensor, classes: int) -> Tensor:
    if weight.shape != (classes,):
        raise RuntimeError(f"there are {classes} classes, but the weight has shape {list(weight.shape)}")
    return weight
