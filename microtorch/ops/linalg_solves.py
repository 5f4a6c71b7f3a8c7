"""Ops that solve linear systems, and those whose derivatives do: inverses and determinants.

A `failure` is the message for a singular matrix. Rules give none, so that the host never waits for the GPU in them.
"""

from __future__ import annotations

from microtorch.arrays import Array, linalg
from microtorch.engine.tensor import TensorBase
from microtorch.extensions.declaring import op
from microtorch.extensions.joint import Backward, joint
from microtorch.ops.reductions import sum_over
from microtorch.ops.selection import tril, triu
from microtorch.ops.shaping import _clone, transpose


def mT(matrices: Array) -> Array:
    """Each matrix transposed."""
    return transpose(matrices, -1, -2)


def _outer(left: Array, right: Array, matrix_dims: int) -> Array:
    """`left @ right.T`, the gradient of a system's matrix. A lone matrix gets the sum over the stack in one product."""
    if matrix_dims == 2 and left.ndim > 2 and 0 not in left.shape:
        left, right = (transpose(one, 0, -2).reshape(one.shape[-2], -1) for one in (left, right))
    return left @ mT(right)


# For X = inv(A) B, the gradients are dB = inv(A).T dX and dA = -dB X.T. They share a solve, so these ops are joint.


@joint("LinalgSolveExBackward0")
def solve_system(a: Array, b: Array, failure: str) -> tuple[Array, Backward]:
    """The matrices X for which `a @ X = b`."""
    x = solve_system(a, b, failure) if _is_recorded(a) else linalg.solve(a, b, failure=failure)

    def backward(grad: Array, needed: list[bool]) -> tuple[Array, Array]:
        b_grad = solve_system(mT(a), grad, "")
        return _outer(-b_grad, x, a.ndim) if needed[0] else None, b_grad

    return _clone(x, "C"), backward


@joint("LinalgSolveTriangularBackward0")
def substitute(a: Array, b: Array, upper: bool, unit: bool) -> tuple[Array, Backward]:
    """`solve_system`, reading one triangle of `a`. With `unit`, its diagonal counts as ones."""
    x = substitute(a, b, upper, unit) if _is_recorded(a) else linalg.solve_triangular(a, b, upper, unit)

    def backward(grad: Array, needed: list[bool]) -> tuple[Array, Array]:
        b_grad = substitute(mT(a), grad, not upper, unit)
        if not needed[0]:
            return None, b_grad
        whole = _outer(-b_grad, x, a.ndim)
        return triu(whole, int(unit)) if upper else tril(whole, -int(unit)), b_grad

    return _clone(x, "C"), backward


def _is_recorded(operand: Array) -> bool:
    """Whether a joint op is running once more, on tensors. Its result must then have a history: that of the op."""
    return isinstance(operand, TensorBase)


@op("LinalgInvExBackward0", input=lambda grad, out: -(mT(out) @ grad @ mT(out)))
def invert(input: Array, failure: str) -> Array:
    """The inverse of each matrix."""
    return linalg.inv(input, failure=failure)


@op("LinalgDetBackward0", input=lambda grad, input: grad[..., None, None] * _cofactors(input))
def determinant(input: Array) -> Array:
    """The determinant of each matrix."""
    return linalg.det(input)


def _cofactors_gradient(grad: Array, input: Array, out: Array) -> Array:
    # With W = inv(A).T and C = det(A) W: dA = sum(dC * W) C - C dC.T W.
    w = mT(invert(input, ""))
    return sum_over(grad * w, (w.ndim - 2, w.ndim - 1), True) * out - out @ mT(grad) @ w


@op(input=_cofactors_gradient)
def _cofactors(input: Array) -> Array:
    return linalg.cofactors(input)


@op("LinalgSlogdetBackward0", input=lambda grad, input: grad[..., 1, None, None] * mT(invert(input, "")))
def signed_logdet(input: Array) -> Array:
    """The sign of each determinant and the logarithm of its size, along a last dimension."""
    return linalg.slogdet(input)
