"""The normal distribution of a vector."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from microtorch.arrays import Array
from microtorch.distributions.distribution import SCALAR, Distribution, is_a_number, is_positive
from microtorch.extensions.grad_mode import enable_grad
from microtorch.linalg import LinAlgError, cholesky, diagonal, solve_triangular
from microtorch.ops.linalg import cholesky_inverse, identity
from microtorch.random import randn
from microtorch.tensors import Tensor


def _is_symmetric(matrices: Array) -> Array:
    return np.abs(matrices - matrices.swapaxes(-1, -2)) <= 1e-6 + 1e-5 * np.abs(matrices)


def _is_lower(matrices: Array) -> Array:
    return np.triu(matrices, 1) == 0


class MultivariateNormal(Distribution):
    """Vectors around `loc`. Give one of their covariance, its inverse, or its lower Cholesky factor `scale_tril`."""

    has_rsample = True
    _parameter_names = ("loc", "covariance_matrix", "precision_matrix", "scale_tril")

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = zip(self._parameter_names[1:], (covariance_matrix, precision_matrix, scale_tril))
        given = [(name, matrix) for name, matrix in forms if matrix is not None]
        if len(given) != 1:
            raise ValueError("MultivariateNormal needs one of covariance_matrix, precision_matrix and scale_tril")
        ((name, matrix),) = given
        if loc.ndim < 1 or matrix.shape[-2:] != (loc.shape[-1],) * 2:
            raise ValueError(f"loc and {name} must end in [n] and [n, n], not {list(loc.shape)}, {list(matrix.shape)}")
        batch = (loc.new_zeros(loc.shape[:-1]) + loc.new_zeros(matrix.shape[:-2])).shape
        super().__init__(batch, loc.shape[-1:], validate_args)
        self.loc = loc.expand(*batch, -1)
        setattr(self, name, self._for_each(matrix))
        self._unbroadcasted_scale_tril = self._factor(name, matrix)
        if self._validate_args:
            self._require(is_a_number, (loc,), "loc", loc, "free of nan")

    def _factor(self, name: str, matrix: Tensor) -> Tensor:
        if name == "scale_tril":
            if self._validate_args:
                self._require(_is_lower, (matrix,), name, matrix, "lower triangular")
                self._require(is_positive, (diagonal(matrix),), name, matrix, "positive on its diagonal")
            return matrix
        if self._validate_args:
            self._require(_is_symmetric, (matrix,), name, matrix, "symmetric")
        try:
            if name == "covariance_matrix":
                return cholesky(matrix)
            # Factorising in reverse order gives precision = U U.T for an upper U. The scale is inv(U).T.
            upper = cholesky(matrix.flip((-2, -1))).flip((-2, -1))
        except LinAlgError:
            if not self._validate_args:
                raise
            raise ValueError(f"MultivariateNormal needs {name} to be positive-definite, but got:\n{matrix}") from None
        return solve_triangular(upper.mT, identity(upper), upper=False)

    def _for_each(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    @functools.cached_property
    def scale_tril(self) -> Tensor:
        """The lower triangle L for which `L @ L.T` is the covariance."""
        with enable_grad():
            return self._for_each(self._unbroadcasted_scale_tril)

    @functools.cached_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        with enable_grad():
            return self._for_each(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @functools.cached_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        with enable_grad():
            return self._for_each(cholesky_inverse(self._unbroadcasted_scale_tril))

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        noise = randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + (noise.unsqueeze(-2) @ self._unbroadcasted_scale_tril.mT).squeeze(-2)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require_value(value, is_a_number, "free of nan")
        distance = self._squared_length((value - self.loc).unsqueeze(-1))
        return -(distance + self._event_shape[0] * math.log(2 * math.pi)) / 2 - self._log_volume()

    def entropy(self) -> Tensor:
        return (self._log_volume() + self._event_shape[0] * (1 + math.log(2 * math.pi)) / 2).expand(self._batch_shape)

    def _squared_length(self, columns: Tensor) -> Tensor:
        """The sum of `c.T @ precision @ c` over the columns c."""
        scale = self._unbroadcasted_scale_tril
        dtype = columns.dtype if columns.element_size() > scale.element_size() else scale.dtype
        return solve_triangular(scale.to(dtype), columns.to(dtype), upper=False).square().sum((-2, -1))

    def _log_volume(self) -> Tensor:
        """Half the logarithm of the covariance's determinant."""
        return diagonal(self._unbroadcasted_scale_tril).log().sum(-1)
