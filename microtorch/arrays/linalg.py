"""Solves and decompositions of stacks of matrices, on NumPy's and CuPy's own routines.

Each gives one array. The factors of a decomposition are packed into it, one above the other.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from microtorch.arrays import Array, Shape, devices, kernels

Routine = Callable[..., Array]
_BLOCK = 32  # rows; a larger triangular system is halved, so that matrix products do most of the work


class LinAlgError(RuntimeError):
    """A matrix is singular or not positive-definite, or its decomposition did not converge."""


def _routine(shape_of: Callable[..., Shape]) -> Callable[[Routine], Routine]:
    """Give a kernel the keyword `failure`: the message to raise if it fails. Without one, failing gives nan."""

    def declare(kernel: Routine) -> Routine:
        @functools.wraps(kernel)
        def call(a: Array, *args: Any, failure: str = "") -> Array:
            for operand in (a, *args):
                if isinstance(operand, devices.Proxy):
                    result = operand.library.call(call, a, *args)
                    if failure:
                        bool((result != result).any())  # a replay in which this changes stops, and is run plainly
                    return result
            try:
                with _raising_on_gpu() if failure and not devices.on_host(a) else contextlib.nullcontext():
                    return kernels.contiguous(kernel(a, *args))
            except np.linalg.LinAlgError:
                if failure:
                    raise LinAlgError(failure) from None
            return _one_by_one(call, shape_of(a, *args), a, args)

        return call

    return declare


def _raising_on_gpu() -> Any:
    """CuPy reports a failure only if asked to, as the host must then wait."""
    return importlib.import_module("cupyx").errstate(linalg="raise")


def _one_by_one(routine: Routine, shape: Shape, a: Array, args: tuple[Any, ...]) -> Array:
    """The result for a stack in which some matrix fails. The others must not be spoilt by it."""
    result = kernels.full(a, shape, np.nan)
    for at in np.ndindex(a.shape[:-2]) if a.ndim > 2 else ():
        result[at] = routine(a[at], *[arg[at] if hasattr(arg, "shape") else arg for arg in args])
    return result


def _stretched(a: Array, b: Array) -> tuple[Array, Array]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])


def _broadcasting(solver: Routine) -> Routine:
    """Let a solver take stacks that broadcast. One matrix for a whole stack of right sides is factorised once."""

    @functools.wraps(solver)
    def call(a: Array, b: Array, *args: Any, **kwargs: Any) -> Array:
        if a.shape[:-2] == b.shape[:-2]:
            return solver(a, b, *args, **kwargs) if b.size else b.copy()
        size, (each_a, each_b) = a.shape[-1], _stretched(a, b)
        if a.size != size * size or not each_b.size:
            return call(each_a, each_b, *args, **kwargs)
        columns = each_b.swapaxes(0, -2)
        solved = solver(a.reshape(size, size), columns.reshape(size, -1), *args, **kwargs)
        return solved.reshape(columns.shape).swapaxes(0, -2).copy()

    return call


@_broadcasting
@_routine(lambda a, b: b.shape)
def solve(a: Array, b: Array) -> Array:
    """The matrices x for which a @ x = b."""
    return np.linalg.solve(a, b)


@_broadcasting
@_routine(lambda a, b, *settings: b.shape)
def solve_triangular(a: Array, b: Array, upper: bool, unit: bool) -> Array:
    """`solve`, reading one triangle of `a`. With `unit`, its diagonal counts as ones."""
    if not devices.on_host(a):
        return importlib.import_module("cupyx.scipy.linalg").solve_triangular(a, b, lower=not upper, unit_diagonal=unit)
    x = b.copy()
    _substitute(a, x, upper, unit)
    return x


def _substitute(a: np.ndarray, x: np.ndarray, upper: bool, unit: bool) -> None:
    """Turn the right sides `x` into the solution. NumPy has no triangular solver."""
    size = a.shape[-1]
    if size == 1:
        x /= 1 if unit else a
        return
    if size <= _BLOCK and x.size <= 64 * _BLOCK * size:  # for many right sides, products are quicker even here
        # The general solver finds nothing to eliminate in an upper triangle. A lower one, reversed, is an upper one.
        block, sides = (a, x) if upper else (a[..., ::-1, ::-1], x[..., ::-1, :])
        block = np.triu(block, 1) + np.eye(size, dtype=a.dtype) if unit else np.triu(block)
        with contextlib.suppress(np.linalg.LinAlgError):  # a zero on the diagonal must give inf, by division
            sides[...] = np.linalg.solve(block, sides)
            return
    first, second = (slice(size // 2), slice(size // 2, None))[:: -1 if upper else 1]
    _substitute(a[..., first, first], x[..., first, :], upper, unit)
    x[..., second, :] -= a[..., second, first] @ x[..., first, :]
    _substitute(a[..., second, second], x[..., second, :], upper, unit)


@_routine(lambda a: a.shape)
def inv(a: Array) -> Array:
    """The inverses."""
    return np.linalg.inv(a) if a.size else a.copy()


@_routine(lambda a: a.shape)
def cholesky(a: Array) -> Array:
    """The lower triangles L for which L @ L.T = a, reading the lower triangle of `a`."""
    if not a.size:
        return a.copy()
    factor = np.linalg.cholesky(a)
    if devices.on_host(a) and np.isnan(factor[..., -1, -1]).any():  # some builds of LAPACK let nan through
        raise np.linalg.LinAlgError
    return factor


@_routine(lambda a: a.shape[:-2])
def det(a: Array) -> Array:
    """The determinants."""
    return np.linalg.det(a) if a.size else kernels.full(a, a.shape[:-2], 1)


@_routine(lambda a: (*a.shape[:-2], 2))
def slogdet(a: Array) -> Array:
    """The sign of each determinant and the logarithm of its size, along a last dimension."""
    if not a.size:
        return np.stack([kernels.full(a, a.shape[:-2], value) for value in (1, 0)], -1)
    return np.stack(tuple(np.linalg.slogdet(a)), -1)


@_routine(lambda a: a.shape)
def cofactors(a: Array) -> Array:
    """det(a) * inv(a).T, which has a limit where `a` is singular."""
    if not a.size:
        return a.copy()
    if devices.on_host(a):
        result = det(a)[..., None, None] * inv(a).swapaxes(-1, -2)
        if np.isfinite(result).all():
            return result
    # With a = U S V.T, they are det(U V.T) U P V.T, where P[i] is the product of all singular values but S[i].
    u, s, vh = np.linalg.svd(a)
    others = np.where(devices.library_of(a).eye(a.shape[-1], dtype=bool), s.dtype.type(1), s[..., None, :]).prod(-1)
    return np.linalg.det(u @ vh)[..., None, None] * ((u * others[..., None, :]) @ vh)


@_routine(lambda a, triangle: a.shape[:-1])
def eigvalsh(a: Array, triangle: Literal["L", "U"]) -> Array:
    """The eigenvalues of symmetric matrices, ascending."""
    return np.linalg.eigvalsh(a, triangle) if a.size else kernels.full(a, a.shape[:-1], 0)


@_routine(lambda a, triangle: (*a.shape[:-2], a.shape[-1] + 1, a.shape[-1]))
def eigh(a: Array, triangle: Literal["L", "U"]) -> Array:
    """A row of eigenvalues, above their eigenvectors."""
    values, vectors = np.linalg.eigh(a, triangle) if a.size else (eigvalsh(a, triangle), a)
    return _packed(values[..., None, :], vectors)


@_routine(lambda a: (*a.shape[:-2], min(a.shape[-2:])))
def svdvals(a: Array) -> Array:
    """The singular values, descending."""
    return np.linalg.svd(a, compute_uv=False) if a.size else kernels.full(a, (*a.shape[:-2], min(a.shape[-2:])), 0)


@_routine(lambda a, full: (*a.shape[:-2], 1 + sum(a.shape[-2:]), (max if full else min)(a.shape[-2:])))
def svd(a: Array, full: bool) -> Array:
    """A row of singular values, above U, above V."""
    if not a.size:
        u, v = (_identity(a, size, size if full else min(a.shape[-2:])) for size in a.shape[-2:])
        return _packed(svdvals(a)[..., None, :], u, v)
    u, s, vh = np.linalg.svd(a, full)
    return _packed(s[..., None, :], u, vh.swapaxes(-1, -2))


@_routine(lambda a, full: (*a.shape[:-2], sum(a.shape[-2:]), a.shape[-2] if full else min(a.shape[-2:])))
def qr(a: Array, full: bool) -> Array:
    """Q above R.T."""
    if not a.size:
        width = a.shape[-2] if full else min(a.shape[-2:])
        return _packed(_identity(a, a.shape[-2], width), _identity(a, a.shape[-1], width))
    q, r = np.linalg.qr(a, "complete" if full else "reduced")
    return _packed(q, r.swapaxes(-1, -2))


def _identity(a: Array, rows: int, columns: int) -> Array:
    return kernels.full(a, (*a.shape[:-2], rows, columns), devices.library_of(a).eye(rows, columns, dtype=a.dtype))


def _packed(*factors: Array) -> Array:
    """The factors one above the other, with zeros to the right of those that are narrower."""
    height, width = sum(factor.shape[-2] for factor in factors), max(factor.shape[-1] for factor in factors)
    result, top = kernels.full(factors[0], (*factors[0].shape[:-2], height, width), 0), 0
    for factor in factors:
        result[..., top : top + factor.shape[-2], : factor.shape[-1]] = factor
        top += factor.shape[-2]
    return result
