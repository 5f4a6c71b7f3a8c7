"""Attention: each query takes a weighted mean of the values, by how well it matches their keys."""

from __future__ import annotations

import math
from typing import Any

from microtorch.arrays import Array, Shape, dtypes, pieces, shapes, threads
from microtorch.extensions.declaring import composite
from microtorch.extensions.joint import Backward, joint
from microtorch.extensions.views import not_a_view
from microtorch.nn.functional.noise import dropout
from microtorch.ops import broadcast_tensors, cat, transpose, triu
from microtorch.ops.conversion import in_float32
from microtorch.ops.products import product
from microtorch.ops.reductions import softmax_gradient, softmax_over
from microtorch.ops.selection import zero_unless
from microtorch.ops.shaping import contiguous
from microtorch.tensors import Tensor

__all__ = ["scaled_dot_product_attention"]

_BLOCK = 128  # queries
_MOST_KEPT, _MOST_KEPT_ON_GPU = 2**21, 2**27  # weights


@composite
@in_float32
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`. A boolean mask is True where attention is allowed."""
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise RuntimeError(
            f"attention needs [..., length, width], not {[list(one.shape) for one in (query, key, value)]}"
        )
    if enable_gqa:  # each head of the keys and values serves a group of the query's
        if query.size(-3) % key.size(-3) or query.size(-3) % value.size(-3):
            raise RuntimeError(f"enable_gqa: the heads of the key and value must divide the query's {query.size(-3)}")
        key, value = (one.repeat_interleave(query.size(-3) // one.size(-3), -3) for one in (key, value))
    if attn_mask is not None and attn_mask.dtype is dtypes.boolean:
        attn_mask = additive(~attn_mask, query)
    output = attend(query, key, value, attn_mask, dropout_p, is_causal, scale)
    if not dropout_p and query.ndim == 4 and output.shape == query.shape and query.stride(1) < query.stride(2):
        # PyTorch keeps the query's layout here, and programs rely on that to view() the heads side by side.
        return not_a_view(output.transpose(1, 2).contiguous().transpose(1, 2))
    return output


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    """`scaled_dot_product_attention`, given a mask to add."""
    may_be_blind, is_long = mask is not None, not dropout_p and _is_long(query, key, value, mask)
    if is_causal and (may_be_blind or not is_long):
        future = query.new_full((query.size(-2), key.size(-2)), -math.inf).triu(1)
        mask = future if mask is None else mask + future
    if is_long:
        return _long_attention(query, key, value, mask, is_causal, scale)
    return attention_weights(query, key, mask, dropout_p, scale, may_be_blind) @ value


def _is_long(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    """Whether the weights would take much more memory than the operands do. Operands that do not fit count as short."""
    scores = math.prod(query.shape[:-1]) * key.size(-2)
    if min(query.size(-2), key.size(-2)) <= _BLOCK or scores < (_MOST_KEPT_ON_GPU if query.is_cuda else _MOST_KEPT):
        return False
    fit = key.size(-1) == query.size(-1) and key.size(-2) == value.size(-2) and query.is_floating_point()
    return fit and query.dtype is key.dtype is value.dtype and (mask is None or not mask.requires_grad)


def _long_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    threads.take_over_products()
    heads = broadcast_tensors(*(one[..., :1, :1] for one in (query, key, value)))[0].shape[:-2]
    operands = [one.expand(*heads, *one.shape[-2:]) for one in (query, key, value)]
    scale = query.size(-1) ** -0.5 if scale is None else scale
    if mask is None:
        return _in_blocks(*operands, None, is_causal, scale)
    mask = _fitted(mask, (*heads, query.size(-2), key.size(-2)), query)[(None,) * max(2 - mask.ndim, 0)]
    blind = mask.amax(-1, keepdim=True) == -math.inf
    return _in_blocks(*operands, mask.masked_fill(blind, 0), False, scale).masked_fill(blind, 0)


@in_float32
@joint("ScaledDotProductFlashAttentionForCpuBackward0")
def _in_blocks(
    query: Array, key: Array, value: Array, mask: Array | None, is_causal: bool, scale: float
) -> tuple[Array, Backward]:
    """Attention for a few queries at a time. The backward pass works their weights out again, so none is kept."""
    length, last = query.shape[-2], (query.ndim - 1,)
    blocks = [slice(start, min(start + _BLOCK, length)) for start in range(0, length, _BLOCK)]

    def weights_of(rows: slice, query: Array, key: Array, mask: Array) -> tuple[Array, tuple[Any, ...]]:
        """Also the index of the keys that they are for: a causal query has no use for later ones."""
        seen = ..., slice(rows.stop if is_causal else None), slice(None)
        scores = product(query[..., rows, :] * scale, transpose(key[seen], -1, -2))
        if is_causal:
            scores += triu(zero_unless(scores[(0,) * (scores.ndim - 2)], False) - math.inf, rows.start + 1)
        elif mask is not None:
            scores += mask[..., rows, :] if mask.shape[-2] > 1 else mask
        return softmax_over(scores, last), seen

    def forward(query: Array, key: Array, value: Array, mask: Array) -> Array:
        found = (weights_of(rows, query, key, mask) for rows in blocks)
        return cat([product(weights, value[seen]) for weights, seen in found], -2)

    def gradients(query: Array, key: Array, value: Array, mask: Array, grad: Array) -> tuple[Array, ...]:
        for_query, for_key, for_value = [], zero_unless(key, False), zero_unless(value, False)
        for rows in blocks:
            (weights, seen), incoming = weights_of(rows, query, key, mask), grad[..., rows, :]
            for_scores = softmax_gradient(weights, product(incoming, transpose(value[seen], -1, -2)), last)
            for_query.append(product(for_scores, key[seen]) * scale)
            for_key[seen] += product(transpose(for_scores, -1, -2), query[..., rows, :] * scale)
            for_value[seen] += product(transpose(weights, -1, -2), incoming)
        return cat(for_query, -2), for_key, for_value

    matrices, operands = (query.ndim - 2, *last), (contiguous(query), key, value, mask)
    out = pieces.apply(forward, matrices, *operands)
    return out, lambda grad, needed: pieces.apply(gradients, matrices, *operands, grad)


def attention_weights(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    scale: float | None = None,
    zero_if_blind: bool = False,
) -> Tensor:
    """How much each query takes of each value. One whose keys are all masked gets nan, or zeros if asked."""
    scores = (query * (query.size(-1) ** -0.5 if scale is None else scale)) @ key.mT
    if mask is None:
        return dropout(scores.softmax(-1), dropout_p)
    mask = _fitted(mask, scores.shape, scores)
    if not zero_if_blind:
        return dropout((scores + mask).softmax(-1), dropout_p)
    blind = (mask == -math.inf).all(-1, keepdim=True)
    return dropout((scores + mask.masked_fill(blind, 0)).softmax(-1) * (~blind).to(scores.dtype), dropout_p)


def _fitted(mask: Tensor, shape: Shape, like: Tensor) -> Tensor:
    if not shapes.stretches_to(mask.shape, shape) or not mask.is_floating_point():
        raise RuntimeError(f"a {mask.dtype} mask of {list(mask.shape)} does not fit attention scores of {list(shape)}")
    return mask.to(like.dtype)


def additive(forbidden: Tensor, like: Tensor) -> Tensor:
    """A mask to add to the scores: -inf where a boolean mask is True. A floating-point mask is one already."""
    if forbidden.is_floating_point():
        return forbidden
    if forbidden.dtype is not dtypes.boolean:
        raise AssertionError(f"an attention mask must be boolean or floating-point, not {forbidden.dtype}")
    return like.new_zeros(forbidden.shape).masked_fill(forbidden, -math.inf)
