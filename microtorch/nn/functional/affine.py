"""The fully connected layer and its special case, a table look-up."""

from __future__ import annotations

from microtorch.arrays import Array, Shape, devices, dtypes, kernels
from microtorch.arrays.products import FEW, matmul
from microtorch.engine.graph import Node
from microtorch.extensions.declaring import array_of, composite, op
from microtorch.extensions.sparse import SparseGradient
from microtorch.ops.products import outer_sum, product
from microtorch.ops.selection import zero_unless
from microtorch.tensors import Tensor

__all__ = ["linear", "embedding", "one_hot"]


def _linear_name(node: Node) -> str:
    is_biased = not node.parents or node.parents[2] is not None
    name = ("Addmm" if is_biased else "Mm") if len(node.shape) == 2 else "View" if is_biased else "UnsafeView"
    return f"{name}Backward0"


@op(
    _linear_name,
    input=lambda grad, weight: product(grad, weight),
    weight=lambda grad, input: outer_sum(grad, input),
    bias=lambda grad: grad,
)
def linear(input: Array, weight: Array, bias: Array = None) -> Array:
    """`input @ weight.T + bias`, over the last dimension of `input`."""
    dtype, shape = input.dtype, input.shape
    if dtype is not weight.dtype or (bias is not None and bias.dtype is not dtype) or dtype.kind == "b":
        dtypes.require_same("linear", input, weight, bias)
        dtypes.refuse_bool("linear", input)
    if weight.ndim != 2 or not shape or shape[-1] != weight.shape[1]:
        raise RuntimeError(
            f"linear: shapes {list(shape)} and {list(weight.shape)} (transposed) cannot be multiplied: "
            "the input's last dimension must equal the layer's in_features"
        )
    out = input.dot(weight.T) if len(shape) == 2 and shape[0] * weight.size < FEW else matmul(input, weight.T)
    if bias is None:
        return out
    # Broadcasting is slow to start. NumPy does without it for a 0-d array, or for two of one shape.
    if bias.shape == (1,):
        return out + bias[0, ...]
    out += bias[None] if shape[0] == 1 and len(shape) > bias.ndim else bias
    return out


def _rows_used(grad: Array, input: Array, padding_idx: int | None, input_shape: Shape) -> SparseGradient:
    rows = grad if padding_idx is None else zero_unless(grad, (input != padding_idx)[..., None])
    return SparseGradient(rows, (array_of(input),), input_shape)


@op(input=None, weight=_rows_used)
def _embedding(input: Array, weight: Array, padding_idx: int | None) -> Array:
    kernels.check_range("embedding", input, len(weight))
    return weight.take(input, axis=0)


@composite
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient."""
    if weight.ndim != 2:
        raise RuntimeError(f"embedding needs a matrix of weights, not shape {list(weight.shape)}")
    if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
        raise AssertionError(f"padding_idx {padding_idx} is not one of the {len(weight)} rows")
    return _embedding(input, weight, None if padding_idx is None else padding_idx % len(weight))


@op()
def one_hot(tensor: Array, num_classes: int = -1) -> Array:
    """A new last dimension that is 1 at each class index, and 0 elsewhere."""
    if num_classes == -1 and tensor.size == 0:
        raise RuntimeError("one_hot cannot infer num_classes from an empty tensor")
    count = int(tensor.max()) + 1 if num_classes == -1 else int(num_classes)
    kernels.check_range("one_hot", tensor, count, RuntimeError)
    library = devices.library_of(tensor)
    result = library.zeros((tensor.size, count), "int64")
    result[library.arange(tensor.size), tensor.reshape(-1)] = 1
    return result.reshape(*tensor.shape, count)
