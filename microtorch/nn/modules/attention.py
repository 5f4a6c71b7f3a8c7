"""Multi-head attention."""

from __future__ import annotations

from typing import ClassVar

from microtorch.arrays.devices import DeviceLike
from microtorch.compat import unsupported
from microtorch.nn import functional as F
from microtorch.nn import init
from microtorch.nn.functional.attention import additive, attend, attention_weights
from microtorch.nn.modules.linear import Linear
from microtorch.nn.modules.module import Module
from microtorch.nn.parameter import Parameter
from microtorch.tensors import Tensor
from microtorch.tensors.creation import DType, empty, zeros

__all__ = ["MultiheadAttention"]


class NonDynamicallyQuantizableLinear(Linear):
    """`Linear`, under the name that PyTorch prints for the output projection."""


class MultiheadAttention(Module):
    """Several attentions side by side, each on its own projection of queries, keys and values."""

    _mt_ignored_hooks: ClassVar = {"merge_masks": "forward"}

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        if add_bias_kv or add_zero_attn:
            raise unsupported.setting("MultiheadAttention", "add_bias_kv" if add_bias_kv else "add_zero_attn", True)
        if embed_dim < 1 or num_heads < 1:
            raise ValueError(f"embed_dim={embed_dim} and num_heads={num_heads} must be greater than 0")
        if embed_dim % num_heads:
            raise AssertionError(f"embed_dim={embed_dim} must be divisible by num_heads={num_heads}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim, self.dropout, self.batch_first = (
            kdim or embed_dim,
            vdim or embed_dim,
            dropout,
            batch_first,
        )
        sizes = {"in_proj_weight": (3 * embed_dim, embed_dim)}
        if self.kdim != embed_dim or self.vdim != embed_dim:
            sizes = {
                f"{name}_proj_weight": (embed_dim, width)
                for name, width in zip("qkv", (embed_dim, self.kdim, self.vdim))
            }
            self.register_parameter("in_proj_weight", None)
        for name, size in sizes.items():
            self.register_parameter(name, Parameter(empty(size, device=device, dtype=dtype)))
        self.register_parameter(
            "in_proj_bias", Parameter(zeros(3 * embed_dim, device=device, dtype=dtype)) if bias else None
        )
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        separate = self.in_proj_weight is None
        for weight in (
            [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight] if separate else [self.in_proj_weight]
        ):
            init.xavier_uniform_(weight)
        if self.in_proj_bias is not None:
            init.zeros_(self.in_proj_bias)
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output, and the attention weights if needed. A boolean mask is True where attention is barred."""
        widths = (self.embed_dim, self.kdim, self.vdim)
        if (
            query.ndim not in (2, 3)
            or key.shape[:-1] != value.shape[:-1]
            or key.ndim != query.ndim
            or tuple(one.size(-1) for one in (query, key, value)) != widths
        ):
            got = [list(one.shape) for one in (query, key, value)]
            raise AssertionError(f"expected a query, key and value of 2 or 3 dimensions and widths {widths}, not {got}")
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal only describes attn_mask: pass the mask too")
        batched = query.ndim == 3
        queries, keys, values = map(self._mt_heads, self._mt_projections(query, key, value))
        if len(queries) != len(keys):
            raise RuntimeError(f"the query has a batch of {len(queries)}, but the key of {len(keys)}")
        mask = self._mt_mask(attn_mask, key_padding_mask, queries, keys.size(2), batched)
        dropout = self.dropout if self.training else 0
        if need_weights:
            attended = (weights := attention_weights(queries, keys, mask, dropout)) @ values
        else:
            attended = attend(queries, keys, values, mask, dropout, False, None)
        # Steps come first in memory, as in PyTorch: a dropout that follows draws its mask in that order.
        joined = attended.permute(2, 0, 1, 3).flatten(2)
        output = F.linear(joined, self.out_proj.weight, self.out_proj.bias)  # PyTorch does not run its hooks either
        output = output[:, 0] if not batched else output.transpose(0, 1) if self.batch_first else output
        if not need_weights:
            return output, None
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights if batched else weights[0]

    def _mt_projections(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        if query is key and key is value:
            return F.linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
        weights = (
            [getattr(self, f"{name}_proj_weight") for name in "qkv"]
            if self.in_proj_weight is None
            else self.in_proj_weight.chunk(3)
        )
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return tuple(map(F.linear, (query, key, value), weights, biases))

    def _mt_heads(self, projected: Tensor) -> Tensor:
        """As [batch, head, step, width of a head]."""
        split = projected.reshape(*projected.shape[:-1], self.num_heads, self.head_dim)
        if split.ndim == 3:
            return split.transpose(0, 1)[None]
        return split.transpose(1, 2) if self.batch_first else split.permute(1, 2, 0, 3)

    def _mt_mask(
        self, attn_mask: Tensor | None, padding: Tensor | None, queries: Tensor, keys: int, batched: bool
    ) -> Tensor | None:
        batch, heads, steps, _ = queries.shape
        mask = None
        if attn_mask is not None:
            if attn_mask.shape not in ((steps, keys), (batch * heads, steps, keys)):
                raise RuntimeError(
                    f"attn_mask must be {[steps, keys]} or {[batch * heads, steps, keys]}, not {list(attn_mask.shape)}"
                )
            mask = additive(attn_mask if attn_mask.ndim == 2 else attn_mask.unflatten(0, (batch, heads)), queries)
        if padding is not None:
            if padding.shape != ((batch, keys) if batched else (keys,)):
                raise AssertionError(f"key_padding_mask must be {[batch, keys]}, not {list(padding.shape)}")
            padding = additive(padding.reshape(batch, 1, 1, keys), queries)
            mask = padding if mask is None else mask + padding
        return mask
