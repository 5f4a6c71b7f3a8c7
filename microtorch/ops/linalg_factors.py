"""Ops that factorise matrices. Each gives its factors packed into one array, so a rule sees them all as `out`."""

from __future__ import annotations

import numpy as np

from microtorch.arrays import Array, linalg
from microtorch.extensions.adjoints import spread
from microtorch.extensions.declaring import op
from microtorch.ops.joining import cat
from microtorch.ops.linalg_solves import mT, substitute
from microtorch.ops.selection import tril, triu, zero_unless


def _mirrored(matrices: Array) -> Array:
    """The symmetric matrices that have the same lower triangles."""
    return tril(matrices) + mT(tril(matrices, -1))


def _diagonal_matrix(row: Array) -> Array:
    return tril(triu(spread(row, (*row.shape[:-2], row.shape[-1], row.shape[-1]))))


def _ratio(top: Array, bottom: Array) -> Array:
    """`top / bottom`, with 0 / 0 = 0: a repeated or zero value does no harm unless its vectors have a gradient."""
    return top / (bottom + ((bottom == 0) & (top == 0)))


def _turning(vectors: Array, grad: Array, values: Array) -> Array:
    """How vectors turn into each other: (M - M.T)[i, j] / (values[j] - values[i]), where M = vectors.T @ grad."""
    overlap = mT(vectors) @ grad
    above = _ratio(triu(overlap - mT(overlap), 1), values - mT(values))
    return above + mT(above)


def _cholesky_gradient(grad: Array, out: Array) -> Array:
    # dA = inv(L).T M inv(L), where M is half of L.T dL with its lower triangle mirrored.
    left = substitute(mT(out), _mirrored(mT(out) @ grad) / 2, True, False)
    return substitute(mT(out), mT(left), True, False)


@op("LinalgCholeskyExBackward0", input=_cholesky_gradient)
def cholesky_factor(input: Array, failure: str) -> Array:
    """The lower triangles L for which `L @ L.T = input`."""
    return linalg.cholesky(input, failure=failure)


def _eigh_gradient(grad: Array, out: Array) -> Array:
    values, vectors = out[..., :1, :], out[..., 1:, :]
    middle = _diagonal_matrix(grad[..., :1, :]) + _turning(vectors, grad[..., 1:, :], values) / 2
    return vectors @ middle @ mT(vectors)


@op("LinalgEighBackward0", input=_eigh_gradient)
def eigh_factors(input: Array, triangle: str, failure: str) -> Array:
    """A row of eigenvalues, above their eigenvectors."""
    return linalg.eigh(input, triangle, failure=failure)


def _eigenvalues_gradient(grad: Array, input: Array, triangle: str) -> Array:
    vectors = eigh_factors(input, triangle, "")[..., 1:, :]
    return (vectors * grad[..., None, :]) @ mT(vectors)


@op("LinalgEighBackward0", input=_eigenvalues_gradient)
def eigenvalues(input: Array, triangle: str, failure: str) -> Array:
    """The eigenvalues alone, which is quicker."""
    return linalg.eigvalsh(input, triangle, failure=failure)


def _svd_parts(packed: Array, rows: int, columns: int) -> tuple[Array, Array, Array]:
    """S as a row, U and V, without the vectors that have no singular value."""
    count = min(rows, columns)
    return packed[..., :1, :count], packed[..., 1 : 1 + rows, :count], packed[..., 1 + rows :, :count]


def _svd_gradient(grad: Array, out: Array, input_shape: tuple[int, ...]) -> Array:
    rows, columns = input_shape[-2:]
    (s, u, v), (s_grad, u_grad, v_grad) = _svd_parts(out, rows, columns), _svd_parts(grad, rows, columns)
    left = u @ (_diagonal_matrix(s_grad) + _turning(u, u_grad, s * s) * s + mT(s) * _turning(v, v_grad, s * s))
    # The longer vectors can also leave the space that they span: (I - U U.T) dU inv(S) V.T, or the same for V.
    if rows > columns:
        left = left + _ratio(u_grad - u @ (mT(u) @ u_grad), s)
    if rows < columns:
        return left @ mT(v) + u @ mT(_ratio(v_grad - v @ (mT(v) @ v_grad), s))
    return left @ mT(v)


@op("LinalgSvdBackward0", input=_svd_gradient)
def svd_factors(input: Array, full: bool, failure: str) -> Array:
    """A row of singular values, above U, above V."""
    return linalg.svd(input, full, failure=failure)


def _singular_values_gradient(grad: Array, input: Array) -> Array:
    _, u, v = _svd_parts(svd_factors(input, False, ""), *input.shape[-2:])
    return (u * grad[..., None, :]) @ mT(v)


@op("LinalgSvdBackward0", input=_singular_values_gradient)
def singular_values(input: Array, failure: str) -> Array:
    """The singular values alone, which is quicker."""
    return linalg.svdvals(input, failure=failure)


def _qr_gradient(grad: Array, out: Array, full: bool, input_shape: tuple[int, ...]) -> Array:
    rows, columns = input_shape[-2:]
    if full and rows > columns:
        raise RuntimeError('the complete QR decomposition of a tall matrix has no derivative: use mode="reduced"')
    q, r, q_grad, r_grad = out[..., :rows, :], mT(out[..., rows:, :]), grad[..., :rows, :], mT(grad[..., rows:, :])
    if rows >= columns:
        return _tall_qr_gradient(q, r, q_grad, r_grad)
    # A wide matrix is a square one, which decides Q, beside Q @ W, where W is the rest of R.
    w, w_grad = r[..., rows:], r_grad[..., rows:]
    square = _tall_qr_gradient(q, r[..., :rows], q_grad + q @ (w @ mT(w_grad)), r_grad[..., :rows])
    return cat([square, q @ w_grad], -1)


def _tall_qr_gradient(q: Array, r: Array, q_grad: Array, r_grad: Array) -> Array:
    # dA = (dQ + Q M) inv(R).T, where M is R dR.T - dQ.T Q with its lower triangle mirrored.
    return mT(substitute(r, mT(q_grad + q @ _mirrored(r @ mT(r_grad) - mT(q_grad) @ q)), True, False))


@op("LinalgQrBackward0", input=_qr_gradient)
def qr_factors(input: Array, full: bool) -> Array:
    """Q above R.T."""
    return linalg.qr(input, full)


def _chain(a: Array, b: Array, c: Array) -> Array:
    """`a @ b @ c` for matrices that are in turn tall and wide, by way of the smaller square."""
    return (a @ b) @ c if a.shape[-2] <= a.shape[-1] else a @ (b @ c)


def _pseudoinverse_gradient(grad: Array, input: Array, out: Array) -> Array:
    # With P = pinv(A): dA = -P.T dP P.T + (I - A P) dP.T P P.T + P.T P dP.T (I - P A).
    left, right = _chain(mT(grad), out, mT(out)), _chain(mT(out), out, mT(grad))
    return left - _chain(input, out, left) + right - _chain(right, out, input) - _chain(mT(out), grad, mT(out))


@op("LinalgPinvBackward0", input=_pseudoinverse_gradient, atol=None, rtol=None)
def pseudoinverse(input: Array, atol: Array, rtol: Array, hermitian: bool, failure: str) -> Array:
    """The inverse, but for the singular values that are no more than `atol`, or `rtol` times the largest."""
    if not input.size:
        return mT(input).copy()
    s, u, v = _svd_parts(svd_factors(_mirrored(input) if hermitian else input, False, failure), *input.shape[-2:])
    return (v * zero_unless(1 / s, s > np.maximum(atol, rtol * s[..., :1]))) @ mT(u)
