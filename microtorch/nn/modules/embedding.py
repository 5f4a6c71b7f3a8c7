"""A table of learned vectors."""

from __future__ import annotations

from typing import Self

from microtorch.arrays.devices import DeviceLike
from microtorch.compat import unsupported
from microtorch.nn import functional as F
from microtorch.nn.modules.module import Module
from microtorch.nn.parameter import Parameter
from microtorch.tensors import Tensor
from microtorch.tensors.creation import DType, empty

__all__ = ["Embedding"]


class Embedding(Module):
    """Looks up a vector for each index. The one at `padding_idx` starts as zeros and is not trained.

    >>> import microtorch as torch
    >>> torch.nn.Embedding(100, 8)(torch.tensor([[4, 7, 4]])).shape
    torch.Size([1, 3, 8])
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = False,
        _weight: Tensor | None = None,
        device: DeviceLike = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        if sparse:
            raise unsupported.setting("Embedding", "sparse", sparse)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise AssertionError(f"padding_idx {padding_idx} is not one of the {num_embeddings} rows")
        if _weight is not None and _weight.shape != (num_embeddings, embedding_dim):
            raise AssertionError(f"the weight must be {[num_embeddings, embedding_dim]}, not {list(_weight.shape)}")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.weight = Parameter(
            empty(num_embeddings, embedding_dim, device=device, dtype=dtype) if _weight is None else _weight
        )
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """A table on the memory of the matrix `embeddings`, by default not to be trained."""
        if embeddings.ndim != 2:
            raise AssertionError(f"the embeddings must be a matrix, not shape {list(embeddings.shape)}")
        return cls(len(embeddings), embeddings.size(1), padding_idx, _weight=embeddings).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        """Draw the vectors from the standard normal distribution."""
        self.weight.detach().normal_()
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"
