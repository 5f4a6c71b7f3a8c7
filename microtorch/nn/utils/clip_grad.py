"""Limiting gradients, so that one bad batch cannot throw the parameters far."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from microtorch.arrays import errors
from microtorch.extensions.events import event
from microtorch.extensions.grad_mode import no_grad
from microtorch.ops import stack
from microtorch.tensors import Tensor
from microtorch.tensors.creation import zeros

__all__ = ["clip_grad_norm_", "clip_grad_norm", "clip_grad_value_"]

Parameters = Tensor | Iterable[Tensor]


def clip_grad_norm_(
    parameters: Parameters,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Shrink the gradients so that their norm, taken as one vector, is at most `max_norm`. Returns the norm before."""
    grads, norm_type = _gradients(parameters), float(norm_type)
    if not grads:
        return zeros(())
    return _clipped(grads, float(max_norm), norm_type, error_if_nonfinite)


@event
def _clipped(grads: list[Tensor], max_norm: float, norm_type: float, error_if_nonfinite: bool) -> Tensor:
    with no_grad():
        device = grads[0].device
        total = stack([grad.norm(norm_type).to(device) for grad in grads]).norm(norm_type)
        if error_if_nonfinite and not total.isfinite():
            raise RuntimeError(f"the gradients' total norm is non-finite ({total.item()}), so they cannot be clipped")
        scale = (max_norm / (total + 1e-6)).clamp(max=1.0)
        for grad in grads:
            grad.mul_(scale.to(grad.device))
    return total


def clip_grad_norm(
    parameters: Parameters,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The old name of `clip_grad_norm_`."""
    errors.warn("clip_grad_norm is deprecated: use clip_grad_norm_", FutureWarning)
    return clip_grad_norm_(parameters, max_norm, norm_type, error_if_nonfinite, foreach)


def clip_grad_value_(parameters: Parameters, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of each gradient to within `clip_value` of zero."""
    with no_grad():
        for grad in _gradients(parameters):
            grad.clamp_(-float(clip_value), float(clip_value))


def _gradients(parameters: Parameters) -> list[Tensor]:
    tensors = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if not tensors and isinstance(parameters, Iterator):
        errors.warn("`parameters` is an empty generator, so nothing is clipped: keep them in a list")
    return [tensor.grad for tensor in tensors if tensor.grad is not None]
