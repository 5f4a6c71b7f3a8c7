"""Draws that use a varying count of random numbers. They are made one by one, to follow PyTorch's stream."""

from __future__ import annotations

import math
from typing import Self

import numpy as np

from microtorch.arrays import dtypes
from microtorch.random import stream_for
from microtorch.tensors import Tensor


class _Stream:
    """Single numbers from the default generator. It reads ahead, and at the end gives back what it has not used."""

    def __init__(self, like: Tensor) -> None:
        self.source = stream_for(None, like).on_host()

    def __enter__(self) -> Self:
        self.spare, self.ahead = self.source._spare_normal, iter(list[float]())
        self.go_back, self.run = self.source._bookmark(), 0
        return self

    def __exit__(self, *exception: object) -> None:
        self.go_back()
        self.source.pairs(self.run - len(list(self.ahead)))
        self.source._spare_normal = self.spare

    def uniform(self) -> float:
        for number in self.ahead:
            return number
        self.go_back, self.run = self.source._bookmark(), min(2 * self.run + 64, 4096)
        self.ahead = iter(self.source.uniform(self.run, np.dtype(np.float64)).tolist())
        return next(self.ahead)

    def normal(self) -> float:
        if (number := self.spare) is not None:
            self.spare = None
            return number
        angle, radius = 2 * math.pi * self.uniform(), math.sqrt(-2 * math.log1p(-self.uniform()))
        self.spare = radius * math.sin(angle)
        return radius * math.cos(angle)


def _parameters(name: str, given: Tensor) -> np.ndarray:
    dtypes.require_floating(name, given, NotImplementedError)
    values = given.numpy(force=True).ravel()
    if not (np.isfinite(values) & (values >= 0)).all():
        raise RuntimeError(f"{name} can draw only with parameters that are finite and not negative")
    return values


def gamma(shape: Tensor) -> Tensor:
    """A draw from the gamma distribution of each `shape`, at rate 1."""
    shapes = _parameters("Gamma", shape)
    with np.errstate(all="ignore"):  # these are rounded as in PyTorch
        powers, centres = np.where(shapes < 1, 1 / shapes, 0), shapes + (shapes < 1) - np.float32(1 / 3)
    with _Stream(shape) as stream:
        draws = [_gamma(stream, *pair) for pair in zip(powers.tolist(), centres.tolist())]
    return shape.new_tensor(np.maximum(draws, np.finfo(shapes.dtype).tiny).reshape(shape.shape))


def _gamma(stream: _Stream, power: float, centre: float) -> float:
    """Marsaglia and Tsang's method (2000). A shape below 1 is raised by 1, and a uniform to `power` undoes that."""
    if power == math.inf:
        return 0.0
    shrink, spread = (1 - stream.uniform()) ** power if power else 1.0, 1 / math.sqrt(9 * centre)
    while True:
        normal = stream.normal()
        cube = (1 + spread * normal) ** 3
        if cube > 0 and math.log(1 - stream.uniform()) < normal * normal / 2 + centre * (1 - cube + math.log(cube)):
            return shrink * centre * cube


def poisson(rate: Tensor) -> Tensor:
    """A draw from the Poisson distribution of each `rate`."""
    rates = _parameters("Poisson", rate).tolist()
    with _Stream(rate) as stream:
        draws = [(_few_events if one < 10 else _many_events)(stream, one) if one else 0 for one in rates]
    return rate.new_tensor(np.array(draws, np.float64).reshape(rate.shape))


def _few_events(stream: _Stream, rate: float) -> int:
    """Count exponential waits until the time is up, by multiplying uniforms."""
    count, left, end = 0, stream.uniform(), math.exp(-rate)
    while left > end:
        count, left = count + 1, left * stream.uniform()
    return count


def _many_events(stream: _Stream, rate: float) -> int:
    """Hoermann's transformed rejection with a squeeze (1993), with the constants of that paper."""
    b = 0.931 + 2.53 * math.sqrt(rate)
    a, height, surely_below = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    while True:
        u, v = stream.uniform() - 0.5, stream.uniform()
        margin = 0.5 - abs(u)
        count = math.floor((2 * a / margin + b) * u + rate + 0.43)
        if margin >= 0.07 and v <= surely_below:
            return count
        is_possible = count >= 0 and (margin >= 0.013 or v <= margin)
        if is_possible and v * height / (a / margin**2 + b) <= _probability(count, rate):
            return count


def _probability(count: int, rate: float) -> float:
    return math.exp(min(0.0, count * math.log(rate) - rate - math.lgamma(count + 1)))
