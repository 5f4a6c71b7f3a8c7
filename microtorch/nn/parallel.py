"""Data parallelism: every rank has the whole model and a share of each batch.

The mean of the ranks' gradients is the gradient of the whole batch. If the ranks start from the same parameters and
all step along that mean, they stay the same without ever exchanging a parameter again.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from microtorch import cuda, distributed
from microtorch.arrays import Array, devices, kernels
from microtorch.arrays.array_mode import in_array_mode
from microtorch.engine.op import Op, Parents, Shares
from microtorch.extensions import hooks, outputs
from microtorch.extensions.grad_mode import is_grad_enabled
from microtorch.nn.modules.module import Module
from microtorch.tensors import Tensor
from microtorch.tensors.creation import from_numpy

__all__ = ["DistributedDataParallel", "DataParallel"]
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
        leaves, arrays = [one._node for one in parameters], [one._array for one in parameters]
        node = outputs.node_of_all(_AVERAGE, leaves, [(self._purpose, arrays)])
        for position, (parameter, array) in enumerate(zip(parameters, arrays)):
            parameter._node = outputs.node_of_one(node, position, array)
        try:
            return self.module(*inputs, **kwargs)
        finally:
            for parameter, leaf in zip(parameters, leaves):
                parameter._node = leaf


class _Average(Op):
    """Leaves the parameters as they are, and averages their gradients over the ranks."""

    def vjp(self, grad: Array, saved: Sequence[Any], parents: Parents) -> Shares:
        if not in_array_mode():
            raise RuntimeError("gradients that are averaged over ranks cannot be recorded with create_graph=True")
        ((purpose, arrays),) = saved
        # One message holds every gradient, and says which parameters this rank used at all.
        parts = [grad[at] if at in grad else kernels.full(array, array.shape, 0) for at, array in enumerate(arrays)]
        used = np.array([at in grad for at in range(len(arrays))], np.float32)
        message = np.concatenate([*map(devices.to_host, parts), used], axis=None)
        hooks.call_user(lambda: distributed.all_reduce_as(purpose, from_numpy(message), distributed.ReduceOp.AVG))
        *means, used = np.split(message, np.cumsum([array.size for array in arrays]))
        grads = [
            devices.move(mean.reshape(array.shape), devices.library_of(array)) if by_any_rank else None
            for mean, array, by_any_rank in zip(means, arrays, used)
        ]
        return outputs.paired(parents, grads)


def _all_reduce(*parameters: Array) -> tuple[Array, ...]:
    return parameters


_AVERAGE = _Average(_all_reduce, {})


def _copy_from_first_rank(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        first = tensor.detach().clone()
        distributed.broadcast(first, 0)
        if not first.equal(tensor):  # a needless write would spoil a graph that has saved this buffer
            tensor.detach().copy_(first)


def _require_same_on_all_ranks(tensors: Sequence[Tensor]) -> None:
    layout = hash(tuple((*tensor.shape, tensor.element_size(), tensor.requires_grad) for tensor in tensors)) // 2
    extremes = from_numpy(np.array([layout, -layout], np.int64))
    distributed.all_reduce_as("DistributedDataParallel()", extremes, distributed.ReduceOp.MAX)
    if extremes.sum() != 0:
        raise RuntimeError("the ranks' models differ in the number, shapes or dtypes of their parameters")


class DataParallel(Module):
    """`module` as it is, since a process has one device. With a GPU, the module and its inputs are moved there."""

    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        super().__init__()
        self.device_ids = [0] * cuda.is_available()
        for device in [*(device_ids or ()), output_device] if self.device_ids else ():
            cuda.set_device(device)  # which refuses a second GPU
        self.module, self.dim = module.cuda() if self.device_ids else module, dim

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(
            *(_on_gpu(inputs) if self.device_ids else inputs), **(_on_gpu(kwargs) if self.device_ids else kwargs)
        )


def _on_gpu(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_on_gpu, value))
    if type(value) is dict:
        return {key: _on_gpu(item) for key, item in value.items()}
    return value.cuda() if isinstance(value, Tensor) else value
