"""Products of vectors and of matrices."""

from __future__ import annotations

import operator

from microtorch.arrays import dtypes
from microtorch.extensions.declaring import composite
from microtorch.linalg.solvers import inv
from microtorch.ops.linalg import cross as cross_along
from microtorch.ops.linalg import identity
from microtorch.ops.products import matmul
from microtorch.tensors import Tensor

__all__ = ["cross", "vecdot", "matmul", "matrix_power", "diagonal"]


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the vectors along `dim`."""
    return cross_along(input, other, dim)


@composite
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner products of the vectors along `dim`."""
    dtypes.require_floating("linalg.vecdot", x)
    dtypes.require_same("linalg.vecdot", x, y)
    return (x * y).sum(dim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of the diagonal of each matrix."""
    return A.diagonal(offset, dim1, dim2)


@composite
def matrix_power(input: Tensor, n: int) -> Tensor:
    """A square matrix times itself `n` times, by repeated squaring. A negative `n` starts from the inverse."""
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(f"linalg.matrix_power needs a square matrix or a batch of them, not {list(input.shape)}")
    if operator.index(n) == 0:
        return input.clone().copy_(identity(input))
    result = base = inv(input) if n < 0 else input
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result.clone() if result is input else result
