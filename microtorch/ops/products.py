"""Matrix products. For C = A @ B, the gradients are dA = dC @ B.T and dB = A.T @ dC."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy import ndarray

from microtorch.arrays import Array, Shape, dtypes, products, shapes
from microtorch.arrays.products import FEW
from microtorch.engine.graph import Node
from microtorch.extensions.declaring import composite, op
from microtorch.ops.conversion import in_float32
from microtorch.ops.shaping import reorder, rows, transpose

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = ["matmul", "mm", "bmm", "mv", "dot", "outer", "addmm", "baddbmm"]


def _left_gradient(grad: Array, other: Array, input_shape: Shape) -> Array:
    if other.ndim == 1:
        return grad[..., None] * other
    if other.ndim == 2:
        return product(grad if len(input_shape) > 1 else grad[None], other.T)
    return _summed_product(grad if len(input_shape) > 1 else grad[..., None, :], transpose(other, -1, -2), input_shape)


def _right_gradient(grad: Array, input: Array, input_shape: Shape) -> Array:
    if len(input_shape) == 1:
        return product(grad.reshape(-1), rows(input))
    if len(input_shape) == 2:
        return outer_sum(input, grad)
    if input.ndim == 1:
        return input[:, None] * grad[..., None, :]
    return _summed_product(transpose(input, -1, -2), grad, input_shape)


def _summed_product(a: Array, b: Array, input_shape: Shape) -> Array:
    """`a @ b`, summed over the stack wherever the input was broadcast. Those dimensions join the product's own sum."""
    if a.shape[:-2] == b.shape[:-2] == input_shape[:-2]:
        return product(a, b)
    dims = max(a.ndim, b.ndim) - 2
    wanted = ((1,) * dims + tuple(input_shape[:-2]))[-dims:]
    a, b = (one if one.ndim == dims + 2 else one[(None,) * (dims + 2 - one.ndim)] for one in (a, b))
    summed = [dim for dim in range(dims) if wanted[dim] == 1 and a.shape[dim] > 1]
    if not summed:
        return product(a, b)
    kept, terms = [dim for dim in range(dims) if dim not in summed], shapes.count(a.shape, (*summed, -1))
    left = reorder(a, (*kept, dims, *summed, dims + 1)).reshape(*[a.shape[dim] for dim in (*kept, dims)], terms)
    right = reorder(b, (*kept, *summed, dims, dims + 1)).reshape(*[b.shape[dim] for dim in kept], terms, b.shape[-1])
    result = product(left, right)
    stack = iter(result.shape)
    return result.reshape(*[1 if dim in summed else next(stack) for dim in range(dims)], *result.shape[-2:])


def _matmul_name(node: Node) -> str:
    return ("Dot", "Mv", "Mm", "UnsafeView")[min(len(node.shape), 3)] + "Backward0"


@op(_matmul_name, input=_left_gradient, other=_right_gradient)
def matmul(input: Array, other: Array) -> Array:
    """`input @ other`. A vector acts as a row on the left and a column on the right; leading dimensions broadcast.

    >>> import microtorch as torch
    >>> torch.matmul(torch.ones(8, 2, 3), torch.ones(3, 4)).shape
    torch.Size([8, 2, 4])
    >>> torch.tensor([1.0, 2.0]) @ torch.tensor([3.0, 4.0])
    tensor(11.)
    """
    if not input.ndim or not other.ndim or input.shape[-1] != other.shape[-2 if other.ndim > 1 else 0]:
        raise RuntimeError(
            f"shapes {list(input.shape)} and {list(other.shape)} cannot be multiplied: the first must have as many "
            "columns as the second has rows. Is one of them missing a .T?"
        )
    if input.dtype is not other.dtype or input.dtype.kind == "b":
        dtypes.require_same("matmul", input, other)
        dtypes.refuse_bool("matmul", input)
    is_small = input.ndim == other.ndim == 2 and len(input) * other.size < FEW
    return input.dot(other) if is_small else products.matmul(input, other)


def product(a: Array, b: Array) -> Array:
    """`a @ b`, for rules. Their operands are known to fit, so plain arrays go straight to the kernel."""
    if type(a) is not ndarray:
        return matmul(a, b)
    return a.dot(b) if a.ndim == b.ndim == 2 and len(a) * b.size < FEW else products.matmul(a, b)


def outer_sum(a: Array, b: Array) -> Array:
    """`a.T @ b` with all leading dimensions as rows: one product that also sums over the batch."""
    if a.ndim != 2:
        a, b = rows(a), rows(b)
    return products.dot(a.T, b) if type(a) is ndarray else matmul(a.T, b)


@composite
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return matmul(*_with_dims("mm", input, 2, mat2, 2))


@composite
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long stacks of matrices."""
    _with_dims("bmm", input, 3, mat2, 3)
    if len(input) != len(mat2):
        raise RuntimeError(f"bmm needs equal batch sizes, but got shapes {list(input.shape)} and {list(mat2.shape)}")
    return matmul(input, mat2)


@composite
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return matmul(*_with_dims("mv", input, 2, vec, 1))


@composite
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return matmul(*_with_dims("dot", input, 1, tensor, 1))


@composite
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of products `input[i] * vec2[j]`."""
    _with_dims("outer", input, 1, vec2, 1)
    return input[:, None] * vec2


@composite
@in_float32
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`."""
    return _added_to(input, mm(mat1, mat2), beta, alpha)


def _with_dims(name: str, a: Tensor, a_dims: int, b: Tensor, b_dims: int) -> tuple[Tensor, Tensor]:
    if a.ndim != a_dims or b.ndim != b_dims:
        raise RuntimeError(
            f"{name} needs a {a_dims}-d and a {b_dims}-d tensor, but got shapes {list(a.shape)} and {list(b.shape)}: "
            "use matmul for other shapes"
        )
    return a, b


@composite
@in_float32
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    return _added_to(input, bmm(batch1, batch2), beta, alpha)


def _added_to(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    offset = input.expand(product.shape)
    beta, alpha = (beta, alpha) if product.is_floating_point() else (int(beta), int(alpha))
    return (offset if beta == 1 else offset * beta if beta else offset.nan_to_num() * 0).add(product, alpha=alpha)
