"""The ops that the engine itself uses on gradients. They come in pairs, each the derivative of the other."""

from __future__ import annotations

from typing import Any

import numpy as np

from microtorch.arrays import Array, Shape, devices, kernels, memory, sums
from microtorch.engine.graph import Patch
from microtorch.engine.op import op


@op(input=lambda grad: grad)  # the engine calls `sum_to` on any gradient that is larger than its input
def spread(input: Array, shape: Shape) -> Array:
    """Broadcast `input` into a new array of `shape`."""
    return kernels.full(input, shape, input)


@op(input=lambda grad, input_shape: spread(grad, input_shape))
def sum_to(input: Array, shape: Shape) -> Array:
    """Undo broadcasting: an element that was used in many places gets the sum of their gradients."""
    return sums.sum_to(input, shape)


@op(input=lambda grad, index: Patch(grad, index), index=None)
def pick(input: Array, index: tuple[Any, ...]) -> Array:
    """A copy of `input[index]`."""
    picked = input[index]
    return picked.copy(order="C") if memory.shared(picked, input) else kernels.contiguous(picked)


@op(values=lambda grad, index: pick(grad, index), index=None)
def place(values: Array, index: tuple[Any, ...], shape: Shape) -> Array:
    """Zeros of `shape`, with `values` added at `index`."""
    result = kernels.full(values, shape, 0)
    kernels.add_at(result, index, values)
    return result


@op(input=lambda grad: grad)  # the engine casts every gradient to the dtype of its input
def cast(input: Array, dtype: np.dtype) -> Array:
    """A copy of `input` in `dtype`."""
    return input.astype(dtype)


@op(input=lambda grad: to_cpu(grad))
def to_gpu(input: Array) -> Array:
    """Copy from the CPU to the GPU."""
    return devices.move(input, devices.cupy())


@op(input=lambda grad: to_gpu(grad))
def to_cpu(input: Array) -> Array:
    """Copy from the GPU to the CPU."""
    return devices.to_host(input)
