"""Treating part of a batch as one event."""

from __future__ import annotations

from collections.abc import Sequence

from microtorch.distributions.distribution import SCALAR, Distribution
from microtorch.tensors import Tensor


def sum_last(values: Tensor, count: int) -> Tensor:
    """The sum over the last `count` dimensions, which may be none."""
    return values.sum(tuple(range(-count, 0))) if count else values


class Independent(Distribution):
    """`base_distribution`, with its last batch dimensions made part of the event. `log_prob` sums over them."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch, count = base_distribution.batch_shape, reinterpreted_batch_ndims
        if not 0 <= count <= len(batch):
            raise ValueError(f"cannot take {count} dimensions from a batch of shape {list(batch)}")
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, count
        self.has_rsample, kept = base_distribution.has_rsample, len(batch) - count
        super().__init__(batch[:kept], (*batch[kept:], *base_distribution.event_shape), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        return self.base_dist.mode  # type: ignore[attr-defined]

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"
