"""Linear systems, least squares and inverses."""

from __future__ import annotations

from typing import Any, NamedTuple

from microtorch.arrays import dtypes
from microtorch.extensions.declaring import composite
from microtorch.linalg.decompositions import eigvalsh, svdvals
from microtorch.ops.linalg import DIVERGED, SINGULAR, matrices, require_system, return_type, unpacked
from microtorch.ops.linalg_factors import pseudoinverse
from microtorch.ops.linalg_solves import invert, solve_system, substitute
from microtorch.tensors import Tensor

__all__ = ["solve", "solve_triangular", "inv", "pinv", "lstsq", "matrix_rank"]

Tolerance = Tensor | float | None


@return_type
class Linalg_lstsq(NamedTuple):
    """A least-squares solution. The other fields are empty unless the driver gives them."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _holds_vectors(a: Tensor, b: Tensor) -> bool:
    return isinstance(b, Tensor) and (b.ndim == 1 or b.shape == a.shape[:-1])


@composite
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X for which `A @ X = B`, or else `X @ A = B`. B is a matrix, or a vector for each matrix of A."""
    is_vector = _holds_vectors(matrices("linalg.solve", A, square=True), B)
    if is_vector and not left:
        raise RuntimeError("linalg.solve with left=False needs B to be a matrix: use B.unsqueeze(-2)")
    a, b = (A, B.unsqueeze(-1) if is_vector else B) if left else (A.mT, matrices("linalg.solve", B).mT)
    require_system("linalg.solve", a, b)
    x = solve_system(a, b, f"linalg.solve: {SINGULAR}")
    return unpacked(x.squeeze(-1) if is_vector else x.mT)[0] if is_vector or not left else x


@composite
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` for a matrix B, reading one triangle of `input`. With `unitriangular`, its diagonal counts as ones."""
    a, b = matrices("linalg.solve_triangular", input, square=True), matrices("linalg.solve_triangular", B)
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT.clone()
    require_system("linalg.solve_triangular", a, b)
    return substitute(a, b, bool(upper), bool(unitriangular))


@composite
def inv(A: Tensor) -> Tensor:
    """The inverse. To apply it to something, `solve` is quicker and more accurate."""
    return invert(matrices("linalg.inv", A, square=True), f"linalg.inv: {SINGULAR}")


def _tolerances(input: Tensor, atol: Tolerance, rtol: Tolerance) -> list[Any]:
    """Both tolerances, as numbers or shaped to compare with a row of singular values for each matrix."""
    if rtol is None:  # what rounding can do, unless a positive `atol` takes its place
        rounding = dtypes.finfo(input.dtype).eps * max(input.shape[-2:])
        rtol = rounding if atol is None else (atol <= 0) * rounding
    given = (0.0 if atol is None else atol, rtol)
    return [one.detach().to(input)[..., None, None] if isinstance(one, Tensor) else one for one in given]


@composite
def pinv(
    input: Tensor, rcond: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """The pseudoinverse. Singular values up to `atol`, or `rtol` (or `rcond`) times the largest, count as zero."""
    limits = _tolerances(matrices("linalg.pinv", input, hermitian), atol, rtol if rcond is None else rcond)
    return pseudoinverse(input, limits[0], limits[1], hermitian, f"linalg.pinv: {DIVERGED}")


@composite
def matrix_rank(
    input: Tensor, tol: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """How many singular values `pinv` would keep. `tol` is `atol`, with no `rtol`."""
    input = matrices("linalg.matrix_rank", input, hermitian).detach()
    absolute, relative = _tolerances(input, atol, rtol) if tol is None else _tolerances(input, tol, 0.0)
    sizes = (eigvalsh(input).abs().sort(descending=True).values if hermitian else svdvals(input)).unsqueeze(-2)
    return ((sizes > absolute) & (sizes > relative * sizes[..., :1])).sum((-2, -1))


@composite
def lstsq(input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Linalg_lstsq:
    """The shortest X that brings `input @ X` closest to `b`.

    It always comes from the SVD. As in PyTorch, `driver` decides the other fields: "gelsy" (the CPU's default) gives
    the rank, "gels" (the GPU's) the residuals, and "gelsd" and "gelss" both, with the singular values.
    """
    driver = (driver or ("gels" if input.is_cuda else "gelsy")).lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f'linalg.lstsq: driver must be "gels", "gelsy", "gelsd" or "gelss", not {driver!r}')
    is_vector = _holds_vectors(matrices("linalg.lstsq", input), b)
    sides, (rows, columns) = b.unsqueeze(-1) if is_vector else b, input.shape[-2:]
    require_system("linalg.lstsq", input, sides)
    if rcond is not None and rcond < 0:
        rcond = dtypes.finfo(input.dtype).eps / 2  # LAPACK's convention
    inverse = pinv(input, rcond)
    x, nothing = inverse @ sides, input.new_zeros(0)
    # The trace of a projection is its rank.
    rank = (inverse.detach().mT * input.detach()).sum((-2, -1)).round().long().expand(x.shape[:-2]).clone()
    has_residuals = rows > columns and driver != "gelsy" and (driver == "gels" or bool((rank == columns).all()))
    return Linalg_lstsq(
        x.squeeze(-1).clone() if is_vector else x,
        (input @ x - sides).square().sum(-2) if has_residuals else x.flatten()[:0].clone(),
        nothing.long() if driver == "gels" else rank,
        svdvals(input.detach()).expand(*rank.shape, -1).clone() if driver in ("gelsd", "gelss") else nothing,
    )
