"""Sizes of vectors and matrices."""

from __future__ import annotations

import math

from microtorch.arrays import dtypes, shapes
from microtorch.arrays.shapes import Dims
from microtorch.extensions.declaring import composite
from microtorch.linalg.decompositions import svdvals
from microtorch.tensors import Tensor

__all__ = ["norm", "vector_norm", "matrix_norm"]


def _widened(name: str, input: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    dtypes.require_floating(name, input)
    if dtype is not None and (not dtype.is_floating_point or dtype.numpy.itemsize < input.dtype.numpy.itemsize):
        raise RuntimeError(f"{name} needs a floating-point dtype at least as wide as {input.dtype}, not {dtype}")
    return input if dtype is None else input.to(dtype)


@composite
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`, over all elements or along `dim`."""
    if isinstance(ord, str):
        raise TypeError(f"linalg.vector_norm needs a number for ord, not {ord!r}: use torch.linalg.matrix_norm")
    x = _widened("linalg.vector_norm", x, dtype)
    if (ord < 0 or ord == math.inf) and not shapes.count(x.shape, shapes.axes(dim, x.ndim)):
        raise RuntimeError(f"linalg.vector_norm of order {ord} has no value for an empty vector")
    return x.norm(ord, dim, keepdim)


@composite
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: tuple[int, ...] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The norm of the matrices in the two dimensions `dim`.

    "fro" treats one as a vector, and "nuc" sums its singular values. 2 is the largest singular value, 1 the largest
    absolute sum of a column, and inf that of a row. Their negatives give the smallest.
    """
    if input.ndim < 2 or isinstance(dim, int) or len(dim) != 2 or len(axes := shapes.axes(dim, input.ndim)) != 2:
        raise RuntimeError(f"linalg.matrix_norm needs two dimensions, but got dim={dim} of shape {list(input.shape)}")
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f'linalg.matrix_norm: ord must be "fro", "nuc", or plus or minus 1, 2 or inf, not {ord!r}')
    input = _widened("linalg.matrix_norm", input, dtype)
    if ord == "fro":
        return input.norm(2, dim, keepdim)
    stack = input.movedim(tuple(dim), (-2, -1))
    sizes = svdvals(stack) if ord in ("nuc", 2, -2) else stack.abs().sum(-2 if ord in (1, -1) else -1)
    if isinstance(ord, str) or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result.reshape(shapes.kept(input.shape, axes)).clone() if keepdim else result


@composite
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two. With no `ord`, the Euclidean length."""
    dims = tuple(range(input.ndim)) if dim is None else (dim,) if isinstance(dim, int) else tuple(dim)
    if len(dims) not in (1, 2) and (dim is not None or ord is not None):
        raise RuntimeError(f"linalg.norm works on 1 or 2 dimensions, not {len(dims)}: use torch.linalg.vector_norm")
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)
