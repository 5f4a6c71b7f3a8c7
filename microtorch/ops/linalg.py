"""Linear algebra under its top-level names. `microtorch.linalg` has the rest, and shares the checks here."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from microtorch.arrays import dtypes, errors, shapes
from microtorch.engine.tensor import TensorBase
from microtorch.extensions.declaring import composite
from microtorch.ops.joining import stack
from microtorch.ops.linalg_factors import pseudoinverse, singular_values, svd_factors
from microtorch.ops.linalg_solves import determinant, invert, signed_logdet, substitute

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = ["svd", "det", "logdet", "slogdet", "inverse", "pinverse", "cholesky_solve", "cholesky_inverse", "cross"]

Kind = TypeVar("Kind", bound=type)

SINGULAR = "the matrix is singular, or one in the batch is: use torch.linalg.lstsq or torch.linalg.pinv"
DIVERGED = "the decomposition failed to converge: does the matrix hold nan or inf?"


def return_type(kind: Kind) -> Kind:
    """Make a named tuple of results print as PyTorch's does."""

    def show(result: Any) -> str:
        fields = ",\n".join(f"{name}={value!r}" for name, value in zip(result._fields, result))
        return f"torch.return_types.{kind.__name__.lower()}(\n{fields})"

    kind.__repr__ = show  # type: ignore[method-assign, assignment]
    return kind


@return_type
class Svd(NamedTuple):
    """The factors of `U @ diag(S) @ V.T`."""

    U: Tensor
    S: Tensor
    V: Tensor


@return_type
class Slogdet(NamedTuple):
    """A determinant, as `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


def matrices(name: str, input: Tensor, square: bool = False) -> Tensor:
    """`input`, if it is a matrix or a stack of them, in a dtype that can be factorised."""
    if not isinstance(input, TensorBase):
        raise errors.not_a_tensor(name, input)
    if input.ndim < 2 or (square and input.shape[-1] != input.shape[-2]):
        raise RuntimeError(f"{name} needs a {'square ' * square}matrix or a batch of them, not {list(input.shape)}")
    if input.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"{name} needs torch.float32 or torch.float64, not {input.dtype}: convert it with .float()")
    return input


def require_system(name: str, a: Tensor, b: Tensor) -> None:
    """Refuse right sides `b` for which `a @ X = b` makes no sense."""
    dtypes.require_same(name, a, matrices(name, b))
    batches = zip(reversed(a.shape[:-2]), reversed(b.shape[:-2]))
    if a.shape[-2] != b.shape[-2] or any(one != other and 1 not in (one, other) for one, other in batches):
        raise RuntimeError(
            f"{name}: matrices of shape {list(a.shape)} do not fit right sides of shape {list(b.shape)}. "
            "They need as many rows, and batches that broadcast"
        )


def unpacked(*parts: Tensor) -> list[Tensor]:
    """Slices of a packed result as tensors of their own, so that a write to one leaves the others alone."""
    return [part.clone() if part.is_contiguous() else part.contiguous() for part in parts]


def identity(input: Tensor) -> Tensor:
    """The identity matrix that fits the columns of `input`."""
    return input.new_ones(input.shape[-1]).diag()


@composite
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Svd:
    """The singular value decomposition. Unless `some`, U and V are square. Without `compute_uv` they are zeros."""
    *batch, rows, columns = matrices("svd", input).shape
    if not compute_uv:
        u, v = (input.new_zeros(*batch, size, size) for size in (rows, columns))
        return Svd(u, singular_values(input, f"svd: {DIVERGED}"), v)
    packed, count = svd_factors(input, not some, f"svd: {DIVERGED}"), min(rows, columns)
    u, v = packed[..., 1 : 1 + rows, : count if some else rows], packed[..., 1 + rows :, : count if some else columns]
    return Svd(*unpacked(u, packed[..., 0, :count], v))


@composite
def det(input: Tensor) -> Tensor:
    """The determinant of each matrix."""
    return determinant(matrices("det", input, square=True))


@composite
def slogdet(input: Tensor) -> Slogdet:
    """The sign of each determinant, and the logarithm of its size, which does not overflow."""
    return Slogdet(*unpacked(*signed_logdet(matrices("slogdet", input, square=True)).unbind(-1)))


@composite
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant: nan if that is negative."""
    sign, size = signed_logdet(matrices("logdet", input, square=True)).unbind(-1)
    return size.masked_fill(sign < 0, math.nan)


@composite
def inverse(input: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return invert(matrices("inverse", input, square=True), f"inverse: {SINGULAR}")


@composite
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The pseudoinverse of each matrix. Singular values up to `rcond` times the largest count as zero."""
    return pseudoinverse(matrices("pinverse", input), 0.0, rcond, False, f"pinverse: {DIVERGED}")


@composite
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The X for which `A @ X = input`, given the Cholesky factor `input2` of A."""
    require_system("cholesky_solve", matrices("cholesky_solve", input2, square=True), input)
    lower = input2.mT if upper else input2
    return substitute(lower.mT, substitute(lower, input, False, False), True, False)


@composite
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`."""
    matrices("cholesky_inverse", input, square=True)
    root = substitute(input.mT if upper else input, identity(input), False, False)
    return root.mT @ root


@composite
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross products of the vectors along `dim`; by default, the first dimension of size 3."""
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross needs a dimension of size 3, but got shape {list(input.shape)}")
    dim = shapes.axis(input.shape.index(3) if dim is None else dim, input.ndim)
    if input.ndim != other.ndim or not input.ndim or not input.shape[dim] == other.shape[dim] == 3:
        raise RuntimeError(
            f"cross needs as many dimensions in both tensors, and size 3 in dimension {dim}, but got shapes "
            f"{list(input.shape)} and {list(other.shape)}"
        )
    dtypes.require_same("cross", input, other)
    (a, b, c), (x, y, z) = input.unbind(dim), other.unbind(dim)
    return stack([b * z - c * y, c * x - a * z, a * y - b * x], dim)
