"""Initialisers. Each fills a tensor in place, without recording, and returns it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable

import numpy as np

from microtorch.arrays import errors
from microtorch.compat import unsupported as _unsupported
from microtorch.extensions.grad_mode import no_grad
from microtorch.random import Source, randn
from microtorch.tensors import Tensor
from microtorch.tensors.creation import eye, from_numpy

__all__ = [
    "zeros_", "ones_", "constant_", "eye_", "uniform_", "normal_", "trunc_normal_", "calculate_gain",
    "xavier_uniform_", "xavier_normal_", "kaiming_uniform_", "kaiming_normal_", "orthogonal_",
]  # fmt: skip

_LINEAR = ("linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
_GAINS = {"sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4} | dict.fromkeys(_LINEAR, 1)
_UNIFORM_BOUND = math.sqrt(3)  # uniform numbers within this of zero have a standard deviation of 1


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return constant_(tensor, 1)


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    return tensor.fill_(val)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with 1 on the diagonal and 0 elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_ needs a matrix, not shape {list(tensor.shape)}")
    return tensor.copy_(eye(tensor.size(0), tensor.size(1)))


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Source = None) -> Tensor:
    """Fill with uniform numbers from `a` up to but not including `b`."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Source = None) -> Tensor:
    """Fill with normal numbers."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: Source = None
) -> Tensor:
    """Fill with normal numbers that lie between `a` and `b`."""
    if not (a <= b and std > 0 and math.isfinite(mean)):
        raise RuntimeError(
            f"trunc_normal_ needs a <= b, std > 0 and a finite mean, but got {a=}, {b=}, {std=}, {mean=}"
        )
    if not a - 2 * std <= mean <= b + 2 * std:
        errors.warn(f"{mean=} lies over 2 std outside [{a}, {b}]: the bounds are values, not counts of std")
    blank = tensor.clone()

    def normal_proposal() -> tuple[Tensor, Tensor]:
        values = blank.clone().normal_(mean, std, generator=generator)
        return values, (values < a) | (values > b)

    def uniform_proposal() -> tuple[Tensor, Tensor]:
        # Keep each value with the probability: its density over the highest density in the interval.
        values, peak = blank.clone().uniform_(a, b, generator=generator), min(max(mean, a), b)
        log_ratio = (((peak - mean) / std) ** 2 - ((values - mean) / std) ** 2) / 2
        return values, blank.uniform_(generator=generator).log() > log_ratio

    mass_inside = (math.erf((b - mean) / std / math.sqrt(2)) - math.erf((a - mean) / std / math.sqrt(2))) / 2
    return tensor.copy_(_rejection_sample(normal_proposal if mass_inside > 0.3 else uniform_proposal))


def _rejection_sample(propose: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
    """Draw again where values were rejected, until none is. `propose` gives values, and which of them to reject."""
    values, pending = propose()
    while pending.any():
        proposed, rejected = propose()
        values, pending = proposed.where(pending, values), pending & rejected
    return values


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on weights that makes up for how `nonlinearity` shrinks a signal. `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, numbers.Real):
            raise ValueError(f"the negative slope must be a number, not {param!r}")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"Unsupported nonlinearity {nonlinearity!r}: choose from {['leaky_relu', *_GAINS]}")
    return _GAINS[nonlinearity]


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Source = None) -> Tensor:
    """Fill with uniform numbers of standard deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = _UNIFORM_BOUND * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Source = None) -> Tensor:
    """Fill with normal numbers of standard deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Source = None
) -> Tensor:
    """Fill with uniform numbers of standard deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    bound = _UNIFORM_BOUND * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Source = None
) -> Tensor:
    """Fill with normal numbers of standard deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Source = None) -> Tensor:
    """Fill with `gain` times a random matrix of orthonormal rows or columns. Later dimensions count as columns."""
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_ needs at least 2 dimensions, not shape {list(tensor.shape)}")
    if tensor.numel() == 0:
        return tensor
    rows, columns = len(tensor), tensor.numel() // len(tensor)
    noise = randn(rows, columns, generator=generator, dtype=tensor.dtype).double().numpy()
    q, r = np.linalg.qr(noise.T if rows < columns else noise)
    q *= np.sign(r.diagonal()) * float(gain)  # QR leaves each column's sign open; a positive diagonal settles it
    return tensor.copy_(from_numpy(q.T if rows < columns else q).reshape(tensor.shape))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """How many inputs feed one output, and the reverse. Programs call this by its private name in PyTorch."""
    if tensor.ndim < 2:
        raise ValueError(
            f"fan in and fan out need at least 2 dimensions, not shape {list(tensor.shape)}: for a bias, use zeros_"
        )
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor)))
    if mode.lower() not in fans:
        raise ValueError(f'mode must be "fan_in" or "fan_out", not {mode!r}')
    if tensor.numel() == 0:
        errors.warn(f"a tensor of shape {list(tensor.shape)} has no elements to initialise")
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fans[mode.lower()], 1))  # an empty tensor's fan is 0


_unsupported.explain_missing_names(__name__)
