"""Attention: each query takes a weighted mean of the values, by how well it matches their keys."""

from __future__ import annotations

import math

from microtorch.arrays import dtypes, shapes
from microtorch.extensions.declaring import composite
from microtorch.extensions.views import not_a_view
from microtorch.nn.functional.noise import dropout
from microtorch.ops.conversion import in_float32
from microtorch.tensors import Tensor

__all__ = ["scaled_dot_product_attention"]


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
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`. A boolean mask is True where attention is allowed."""
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise RuntimeError(
            f"attention needs [..., length, width], not {[list(one.shape) for one in (query, key, value)]}"
        )
    if attn_mask is not None and attn_mask.dtype is dtypes.boolean:
        attn_mask = additive(~attn_mask, query)
    may_be_blind = attn_mask is not None
    if is_causal:
        future = query.new_full((query.size(-2), key.size(-2)), -math.inf).triu(1)
        attn_mask = future if attn_mask is None else attn_mask + future
    output = attention_weights(query, key, attn_mask, dropout_p, scale, may_be_blind) @ value
    if not dropout_p and query.ndim == 4 and output.shape == query.shape and query.stride(1) < query.stride(2):
        # PyTorch keeps the query's layout here, and programs rely on that to view() the heads side by side.
        return not_a_view(output.transpose(1, 2).contiguous().transpose(1, 2))
    return output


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
    if not shapes.stretches_to(mask.shape, scores.shape) or not mask.is_floating_point():
        raise RuntimeError(
            f"a {mask.dtype} mask of {list(mask.shape)} does not fit attention scores of {list(scores.shape)}"
        )
    mask = mask.to(scores.dtype)
    if not zero_if_blind:
        return dropout((scores + mask).softmax(-1), dropout_p)
    blind = (mask == -math.inf).all(-1, keepdim=True)
    return dropout((scores + mask.masked_fill(blind, 0)).softmax(-1) * (~blind).to(scores.dtype), dropout_p)


def additive(forbidden: Tensor, like: Tensor) -> Tensor:
    """A mask to add to the scores: -inf where a boolean mask is True. A floating-point mask is one already."""
    if forbidden.is_floating_point():
        return forbidden
    if forbidden.dtype is not dtypes.boolean:
        raise AssertionError(f"an attention mask must be boolean or floating-point, not {forbidden.dtype}")
    return like.new_zeros(forbidden.shape).masked_fill(forbidden, -math.inf)
