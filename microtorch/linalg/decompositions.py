"""Matrices as products of simpler ones, and their determinants."""

from __future__ import annotations

from typing import NamedTuple

from microtorch import ops
from microtorch.extensions.declaring import composite
from microtorch.ops.linalg import DIVERGED, Slogdet, matrices, return_type, unpacked
from microtorch.ops.linalg_factors import cholesky_factor, eigenvalues, eigh_factors, qr_factors, singular_values
from microtorch.tensors import Tensor

__all__ = ["cholesky", "eigh", "eigvalsh", "svd", "svdvals", "qr", "det", "slogdet"]

_NOT_POSITIVE = (
    "linalg.cholesky: the matrix is not positive-definite, or one in the batch is not. "
    "If rounding is the cause, use torch.float64 or add a small multiple of torch.eye(n)"
)


@return_type
class Linalg_eigh(NamedTuple):
    """The factors of `eigenvectors @ diag(eigenvalues) @ eigenvectors.T`."""

    eigenvalues: Tensor
    eigenvectors: Tensor


@return_type
class Linalg_svd(NamedTuple):
    """The factors of `U @ diag(S) @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


@return_type
class Linalg_qr(NamedTuple):
    """The factors of `Q @ R`."""

    Q: Tensor
    R: Tensor


@composite
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle L for which `L @ L.T` is the symmetric, positive-definite `input`; or, if `upper`, `L.T`."""
    matrices("linalg.cholesky", input, square=True)
    return cholesky_factor(input.mT, _NOT_POSITIVE).mT.clone() if upper else cholesky_factor(input, _NOT_POSITIVE)


@composite
def eigh(input: Tensor, UPLO: str = "L") -> Linalg_eigh:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns. One triangle is read."""
    packed = eigh_factors(matrices("linalg.eigh", input, square=True), _triangle(UPLO), f"linalg.eigh: {DIVERGED}")
    return Linalg_eigh(*unpacked(packed[..., 0, :], packed[..., 1:, :]))


@composite
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigenvalues(matrices("linalg.eigvalsh", input, square=True), _triangle(UPLO), f"linalg.eigvalsh: {DIVERGED}")


def _triangle(letter: str) -> str:
    if letter.upper() not in ("L", "U"):
        raise RuntimeError(f'UPLO must be "L" or "U", not {letter!r}')
    return letter.upper()


@composite
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Linalg_svd:
    """The singular value decomposition. With `full_matrices`, U and Vh are square. `driver` changes nothing."""
    u, s, v = ops.svd(matrices("linalg.svd", A), not full_matrices)
    return Linalg_svd(u, s, *unpacked(v.mT))


@composite
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, descending."""
    return singular_values(matrices("linalg.svdvals", A), f"linalg.svdvals: {DIVERGED}")


@composite
def qr(A: Tensor, mode: str = "reduced") -> Linalg_qr:
    """Orthonormal columns Q and an upper triangle R. Q is square in mode "complete", and empty in mode "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f'linalg.qr: mode must be "reduced", "complete" or "r", not {mode!r}')
    packed, rows = qr_factors(matrices("linalg.qr", A), mode == "complete"), A.shape[-2]
    q = packed.flatten()[:0] if mode == "r" else packed[..., :rows, :]
    return Linalg_qr(*unpacked(q, packed[..., rows:, :].mT))


def det(A: Tensor) -> Tensor:
    """The determinant."""
    return ops.det(A)


def slogdet(A: Tensor) -> Slogdet:
    """The sign of the determinant, and the logarithm of its size."""
    return ops.slogdet(A)
