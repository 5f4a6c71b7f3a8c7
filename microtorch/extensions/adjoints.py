"""The ops that fit a gradient to its input in a recorded pass. They come in pairs, each the derivative of the other."""

from __future__ import annotations

import numpy as np

from microtorch.arrays import Array, Shape, devices, kernels, sums
from microtorch.extensions.declaring import op


@op("ExpandBackward0", input=lambda grad: grad)  # a pass sums any gradient that is larger than its input
def spread(input: Array, shape: Shape) -> Array:
    """Broadcast `input` into a new array of `shape`."""
    return kernels.full(input, shape, input)


@op(input=lambda grad, input_shape: spread(grad, input_shape))
def sum_to(input: Array, shape: Shape) -> Array:
    """Undo broadcasting: an element that was used in many places gets the sum of their gradients."""
    return sums.sum_to(input, shape)


@op("ToCopyBackward0", input=lambda grad: grad)  # a pass casts every gradient to the dtype of its input
def cast(input: Array, dtype: np.dtype) -> Array:
    """A copy of `input` in `dtype`."""
    return input.astype(dtype)


@op("ToCopyBackward0", input=lambda grad: to_cpu(grad))
def to_gpu(input: Array) -> Array:
    """Copy from the CPU to the GPU."""
    return devices.move(input, devices.cupy())


@op("ToCopyBackward0", input=lambda grad: to_gpu(grad))
def to_cpu(input: Array) -> Array:
    """Copy from the GPU to the CPU."""
    return devices.to_host(input)
