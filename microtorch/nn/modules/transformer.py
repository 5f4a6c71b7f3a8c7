"""The encoder half of the transformer."""

from __future__ import annotations

import copy
from collections.abc import Callable

from microtorch.arrays.devices import DeviceLike
from microtorch.extensions.grad_mode import is_grad_enabled
from microtorch.nn import functional as F
from microtorch.nn.functional.attention import additive
from microtorch.nn.modules.activations import GELU, ReLU
from microtorch.nn.modules.attention import MultiheadAttention
from microtorch.nn.modules.containers import ModuleList
from microtorch.nn.modules.dropout import Dropout
from microtorch.nn.modules.linear import Linear
from microtorch.nn.modules.module import Module
from microtorch.nn.modules.normalization import LayerNorm
from microtorch.tensors import Tensor
from microtorch.tensors.creation import DType

__all__ = ["TransformerEncoderLayer", "TransformerEncoder"]


def activation_for(given: str | Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """The function that a layer's `activation` names."""
    if isinstance(given, str) and given not in ("relu", "gelu"):
        raise RuntimeError(f'activation must be "relu", "gelu" or a function, not {given!r}')
    return getattr(F, given) if isinstance(given, str) else given


class TransformerEncoderLayer(Module):
    """Self-attention, then a two-layer network; each is added to its input, with a layer norm after or before."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype) for _ in range(2))
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.norm_first = norm_first
        self.activation = activation_for(activation)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        # An override of `_sa_block` is given masks to add, as in PyTorch.
        src_mask, padding = (None if mask is None else additive(mask, src) for mask in (src_mask, src_key_padding_mask))
        if self.norm_first:
            src = src + self._sa_block(self.norm1(src), src_mask, padding, is_causal=is_causal)
            return src + self._ff_block(self.norm2(src))
        src = self.norm1(src + self._sa_block(src, src_mask, padding, is_causal=is_causal))
        return self.norm2(src + self._ff_block(src))

    def _sa_block(
        self, x: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        """Self-attention."""
        outputs = self.self_attn(
            x, x, x, attn_mask=attn_mask, key_padding_mask=key_padding_mask, need_weights=False, is_causal=is_causal
        )
        return self.dropout1(outputs[0])

    def _ff_block(self, x: Tensor) -> Tensor:
        """The two-layer network."""
        return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))


class TransformerEncoder(Module):
    """`num_layers` copies of `encoder_layer` in a row, and then `norm` if given."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm, self.enable_nested_tensor = num_layers, norm, enable_nested_tensor

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        output = src
        for layer in self.layers:
            output = layer(output, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))
        if (
            mask is None
            and src_key_padding_mask is not None
            and self._mt_skips_padding(src, src_key_padding_mask.bool())
        ):
            output = output.masked_fill(src_key_padding_mask.bool()[..., None], 0)
        return output if self.norm is None else self.norm(output)

    def _mt_skips_padding(self, src: Tensor, padding: Tensor) -> bool:
        """Whether PyTorch would take its shortcut for inference, which leaves zeros at padded steps."""
        layer = self.layers[0]
        if not self.enable_nested_tensor or not isinstance(layer, TransformerEncoderLayer) or layer.training:
            return False
        attention, recorded = layer.self_attn, src.requires_grad or any(one.requires_grad for one in layer.parameters())
        usual = layer.activation in (F.relu, F.gelu) or isinstance(layer.activation, (ReLU, GELU))
        usual &= attention.batch_first and attention.num_heads % 2 == 0 and attention.in_proj_bias is not None
        usual &= src.ndim == 3 and not layer.norm_first and not (recorded and is_grad_enabled())
        return usual and not (padding[:, :-1] & ~padding[:, 1:]).any()  # all padding is at the end
