"""`einsum`, as a series of matrix products. Built from other ops, it needs no derivative of its own."""

from __future__ import annotations

import math
import re
import string
from typing import TYPE_CHECKING, Any

from microtorch.arrays import dtypes, errors, memory
from microtorch.engine.tensor import TensorBase
from microtorch.extensions.declaring import composite
from microtorch.extensions.events import event
from microtorch.extensions.views import not_a_view

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = ["einsum", "tensordot"]

Labels = list[str]  # a letter for each dimension; those of `...` are numbered from the right


@event
def einsum(equation: str, *operands: Any) -> Tensor:
    """Multiply tensors and sum over the letters that the result lacks: `einsum("ij,jk->ik", a, b)` is `a @ b`."""
    tensors = list(operands[0] if len(operands) == 1 and isinstance(operands[0], (tuple, list)) else operands)
    inputs, output = _parse(equation, tensors)
    sizes: dict[str, int] = {}
    for tensor, labels in zip(tensors, inputs):
        for label, size in zip(labels, tensor.shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise RuntimeError(f"einsum: {label!r} in {equation!r} has both size {sizes[label]} and size {size}")

    def needed_without(*skipped: int) -> set[str]:
        return set(output).union(*(labels for position, labels in enumerate(inputs) if position not in skipped))

    terms = [_simplify(tensor, inputs[at], needed_without(at), sizes) for at, tensor in enumerate(tensors)]
    result, labels = terms[0]
    for position in range(1, len(terms)):
        result, labels = _contract(result, labels, *terms[position], needed_without(*range(position + 1)), sizes)
    result = result.permute([labels.index(label) for label in output])
    if len(terms) > 1:
        return not_a_view(result.contiguous())  # contiguous, so that a program may view() it
    return result if memory.shared(result._array, tensors[0]._array) else not_a_view(result)


def _parse(equation: str, tensors: list[Any]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(tensors):
        raise RuntimeError(f"einsum: {equation!r} names {len(terms)} operands, but got {len(tensors)}")
    for tensor in tensors:
        if not isinstance(tensor, TensorBase):
            raise errors.not_a_tensor("einsum", tensor)
    inputs = [_labels(term, tensor.ndim - len(term) + 3) for term, tensor in zip(terms, tensors)]
    for term, labels, tensor in zip(terms, inputs, tensors):
        if len(labels) != tensor.ndim:
            raise RuntimeError(f"einsum: {term!r} does not fit a tensor of shape {list(tensor.shape)}")
    used = [label for labels in inputs for label in labels]
    if not arrow:
        right = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    output = _labels(right, len({label for label in used if label.isdigit()}))
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise RuntimeError(f"einsum: each letter after the arrow in {equation!r} must be new there and occur before it")
    return inputs, output


def _labels(term: str, hidden: int) -> Labels:
    match = re.fullmatch(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)", term)
    if match is None:
        raise RuntimeError(f"einsum: {term!r} must consist of letters and at most one '...'")
    return [*match[1], *(map(str, range(hidden, 0, -1)) if match[2] else ()), *match[3]]


def _simplify(tensor: Tensor, labels: Labels, needed: set[str], sizes: dict[str, int]) -> tuple[Tensor, Labels]:
    """Take the diagonal of repeated letters, and sum over those that no other term uses or that only broadcast."""
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if tensor.shape[first] != tensor.shape[second]:
                raise RuntimeError(f"einsum: {label!r} is repeated over unequal sizes of shape {list(tensor.shape)}")
            tensor = tensor.diagonal(0, first, second)
            labels = [*labels[:first], *labels[first + 1 : second], *labels[second + 1 :], label]
    gone = [dim for dim, label in enumerate(labels) if label not in needed or tensor.shape[dim] != sizes[label]]
    if not gone:
        return tensor, labels
    return tensor.sum(gone), [label for dim, label in enumerate(labels) if dim not in gone]


def _contract(
    a: Tensor, a_labels: Labels, b: Tensor, b_labels: Labels, needed: set[str], sizes: dict[str, int]
) -> tuple[Tensor, Labels]:
    batch = [label for label in a_labels if label in b_labels and label in needed]
    summed = [label for label in a_labels if label in b_labels and label not in needed]
    rows = [label for label in a_labels if label not in b_labels]
    columns = [label for label in b_labels if label not in a_labels]

    def matrices(tensor: Tensor, labels: Labels, *groups: Labels) -> Tensor:
        ordered = tensor.permute([labels.index(label) for group in groups for label in group])
        return ordered.reshape([math.prod(sizes[label] for label in group) for group in groups])

    left, right = matrices(a, a_labels, batch, rows, summed), matrices(b, b_labels, batch, summed, columns)
    labels = batch + rows + columns
    product = (left @ right if summed else left * right).reshape([sizes[label] for label in labels])
    return _simplify(product, labels, needed, sizes)


@composite
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Multiply and sum over the last `dims` dimensions of `a` and the first of `b`; or over two lists of dimensions."""
    dims = dims.tolist() if hasattr(dims, "tolist") else dims
    if isinstance(dims, int) and not 0 <= dims <= min(a.ndim, b.ndim):
        raise RuntimeError(f"tensordot cannot sum over {dims} dimensions of {list(a.shape)} and {list(b.shape)}")
    mine, theirs = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    if len(mine) != len(theirs):
        raise RuntimeError(f"tensordot needs as many dimensions of each tensor, not {dims}")
    dtypes.require_same("tensordot", a, b)
    left, right = list(string.ascii_lowercase[: a.ndim]), list(string.ascii_uppercase[: b.ndim])
    for one, other in zip(mine, theirs):
        right[other] = left[one]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b).to(a.dtype)
