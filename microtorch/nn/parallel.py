"""Data parallelism: every rank has the whole model and a share of each batch.

The mean of the ranks' gradients is the gradient of the whole batch. If the ranks start from the same parameters and
all step along that mean, they stay the same without ever exchanging a parameter again.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from microtorch import distributed
from microtorch.arrays import Array, devices, kernels
from microtorch.creation import from_numpy
from microtorch.engine import joint
from microtorch.engine.backward import BackwardPass
from microtorch.engine.grad_mode import is_grad_enabled
from microtorch.engine.graph import Node, Op
from microtorch.engine.higher_order import RecordedPass
from microtorch.nn.modules.module import Module
from microtorch.tensors import Tensor

__all__ = ["DistributedDataParallel"]
_AVERAGE = Op("all_reduce")
_model_numbers = itertools.count(1)  # ranks wrap their models together, so they number them alike


class DistributedDataParallel(Module):
    """Wraps `module` so that `backward()` leaves every rank with the mean of all ranks' gradients."""

    def __init__(
        self,
        module: Module,
        device_ids: Any = None,
        output_device: Any = None,
        *,
        broadcast_buffers: bool = True,
        find_unused_parameters: bool = False,
    ) -> None:
        super().__init__()
        self.module, self.broadcast_buffers = module, broadcast_buffers
        tensors = [*module.parameters(), *module.buffers()]
        _require_same_on_all_ranks(tensors)
        _copy_from_first_rank(tensors)
        self._purpose = f"backward() of distributed model {next(_model_numbers)}"

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        parameters = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        if not parameters or not is_grad_enabled():
            return self.module(*inputs, **kwargs)
        if self.broadcast_buffers:
            _copy_from_first_rank(list(self.module.buffers()))
        # For this call, one node stands between the model and all its parameters. It is older than anything that
        # the model computes, so the backward pass comes to it last, with every gradient complete.
        leaves = [parameter._node for parameter in parameters]
        joint.attach(_AVERAGE, parameters, True, leaves, _average(parameters, self._purpose), ())
        try:
            return self.module(*inputs, **kwargs)
        finally:
            for parameter, leaf in zip(parameters, leaves):
                parameter._node = leaf


def _average(parameters: Sequence[Tensor], purpose: str) -> Any:
    arrays = [parameter._array for parameter in parameters]

    def rule(node: Node, grads: list[Array], needed: list[bool], saved: Any, flow: BackwardPass) -> list[Array]:
        if isinstance(flow, RecordedPass):
            raise RuntimeError("gradients that are averaged over ranks cannot be recorded with create_graph=True")
        # One message holds every gradient, and says which parameters this rank used at all.
        parts = [kernels.full(array, array.shape, 0) if grad is None else grad for grad, array in zip(grads, arrays)]
        used = np.array([grad is not None for grad in grads], np.float32)
        message = np.concatenate([*map(devices.to_host, parts), used], axis=None)
        flow.call_user(lambda: distributed.all_reduce_as(purpose, from_numpy(message), distributed.ReduceOp.AVG))
        *means, used = np.split(message, np.cumsum([array.size for array in arrays]))
        return [
            devices.move(mean.reshape(array.shape), devices.library_of(array)) if by_any_rank else None
            for mean, array, by_any_rank in zip(means, arrays, used)
        ]

    return rule


def _copy_from_first_rank(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        first = tensor.detach().clone()
        distributed.broadcast(first, 0)
        if not first.equal(tensor):  # a needless write would spoil a graph that has saved this buffer
            tensor.detach().copy_(first)


def _require_same_on_all_ranks(tensors: Sequence[Tensor]) -> None:
    layout = hash(tuple((*tensor.shape, tensor.element_size(), tensor.requires_grad) for tensor in tensors)) // 2
    extremes = from_numpy(np.array([layout, -layout]))
    distributed.all_reduce_as("DistributedDataParallel()", extremes, distributed.ReduceOp.MAX)
    if extremes.sum() != 0:
        raise RuntimeError("the ranks' models differ in the number, shapes or dtypes of their parameters")
