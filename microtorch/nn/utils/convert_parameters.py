"""All of a model's parameters as one vector, and back."""

from __future__ import annotations

from collections.abc import Iterable

from microtorch.ops import cat
from microtorch.tensors import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and joined. Gradients flow back to them."""
    return cat([param.reshape(-1) for param in _on_one_device(parameters)])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter show its part of `vec`, whose memory they then share."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters needs a Tensor, not {type(vec).__name__}: use torch.tensor(...)")
    params = _on_one_device(parameters)
    sizes = [param.numel() for param in params]
    if vec.ndim == 0 or len(vec) < sum(sizes):
        raise RuntimeError(f"the parameters hold {sum(sizes)} numbers, but the vector has shape {list(vec.shape)}")
    for param, part in zip(params, vec.detach()[: sum(sizes)].split(sizes)):
        param.data = part.view_as(param)


def _on_one_device(parameters: Iterable[Tensor]) -> list[Tensor]:
    params = list(parameters)
    if len({param.device for param in params}) > 1:
        raise TypeError("the parameters are on two devices: move the model to one with .to(device)")
    return params
