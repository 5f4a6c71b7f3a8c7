"""The fully connected layer and its special case, a table look-up."""

from __future__ import annotations

from numpy import ndarray

from microtorch.arrays import Array, Shape, devices, dtypes, kernels
from microtorch.arrays.products import FEW, matmul
from microtorch.engine.graph import Node
from microtorch.extensions.declaring import array_of, composite, op
from microtorch.extensions.sparse import OuterProducts, SparseGradient
from microtorch.ops.products import outer_sum, product
from microtorch.ops.selection import zero_unless
from microtorch.tensors import Tensor

__all__ = ["linear", "embedding", "one_hot"]


def _linear_name(node: Node) -> str:
    is_biased = not node.parents or node.parents[2] is not None
    name = ("Addmm" if is_biased else "Mm") if len(node.shape) == 2 else "View" if is_biased else "UnsafeView"
    return f"{name}Backward0"


def _weight_gradient(grad: Array, input: Array) -> Array:
    if type(grad) is not ndarray or grad.ndim != 2:
        return outer_sum(grad, input)
    (rows, outputs), inputs = grad.shape, input.shape[1]
    if rows <= 4 and 16 * rows * (inputs + outputs) < inputs * outputs:  # the factors are far smaller than the product
        return OuterProducts(grad, input)
    return grad.T.dot(input) if rows * outputs * inputs < FEW else outer_sum(grad, input)


@op(
    _linear_name,
    input=lambda grad, weight: product(grad, weight),
    weight=_weight_gradient,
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


@op(
    "AddBackward0",
    input=lambda grad, w_ih: product(grad, w_ih),
    w_ih=_weight_gradient,
    b_ih=lambda grad: grad,
    state=lambda grad, w_hh: product(grad, w_hh),
    w_hh=lambda grad, state: _weight_gradient(grad, state),
    b_hh=lambda grad: grad,
)
def two_linears(input: Array, w_ih: Array, b_ih: Array, state: Array, w_hh: Array, b_hh: Array) -> Array:
    """The sum that a recurrent cell starts with, as one op where there would be three."""
    return linear(input, w_ih, b_ih) + linear(state, w_hh, b_hh)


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
