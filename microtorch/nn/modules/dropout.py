"""Layers that add noise while training, and do nothing after `eval()`."""

from __future__ import annotations

from microtorch.nn import functional as F
from microtorch.nn.functional.noise import is_active
from microtorch.nn.modules.module import Module, show
from microtorch.tensors import Tensor

__all__ = ["Dropout", "Dropout2d"]


class _Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        is_active(p, True)  # refuses a bad p now, not at the first batch
        self.p, self.inplace = p, inplace

    def extra_repr(self) -> str:
        return show(self, "p", "inplace")


class Dropout(_Dropout):
    """Zeroes each element with probability `p`, and scales the rest to keep the mean.

    >>> import microtorch as torch
    >>> layer = torch.nn.Dropout(0.5)
    >>> layer(torch.ones(100)).unique(), layer.eval()(torch.ones(100)).unique()
    (tensor([0., 2.]), tensor([1.]))
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """`Dropout` of whole channels."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)
