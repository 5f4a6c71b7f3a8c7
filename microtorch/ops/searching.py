"""Finding where values fall among others."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import Array, devices, dtypes, kernels, shapes
from microtorch.engine.tensor import TensorBase
from microtorch.extensions import sparse
from microtorch.extensions.declaring import composite, op
from microtorch.extensions.events import event
from microtorch.extensions.views import not_a_view
from microtorch.ops.arithmetic import lerp
from microtorch.ops.compare import nonzero

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = ["searchsorted", "bucketize", "isin", "argwhere", "quantile"]


@op()
def _searchsorted(table: Array, values: Array, right: bool) -> Array:
    """A bisection of all the rows at once, for all their values."""
    table, values = dtypes.promote(table, values)
    size, library = table.shape[-1], devices.library_of(table)
    values = library.asarray(values)
    if table.ndim == 1 and type(table) is np.ndarray and not (size and table[-1] != table[-1]):
        return np.searchsorted(table, values, "right" if right else "left").astype(np.int64, copy=False)
    found = kernels.full(table, values.shape, 0, np.dtype(np.int64))
    starts = library.arange(math.prod(table.shape[:-1])).reshape(*table.shape[:-1], 1) * size if table.ndim > 1 else 0
    for bit in reversed(range(size.bit_length())):
        farther = found + 2**bit
        entry = table.reshape(-1)[np.minimum(farther, size) - 1 + starts]
        found = np.where((farther <= size) & ~(entry > values if right else entry >= values), farther, found)
    return found


@composite
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where in its sorted row each value would go: before any equal entries, or with `right` after them."""
    if side not in (None, "left", "right") or (side == "left" and right):
        raise RuntimeError(f'side must be "left" or "right", and agree with right={right}; not {side!r}')
    rows, shape = sorted_sequence.shape[:-1], input.shape if isinstance(input, TensorBase) else ()
    if not sorted_sequence.ndim or (rows and shape[:-1] != rows):
        raise RuntimeError(f"searchsorted cannot look for shape {list(shape)} in rows of {list(sorted_sequence.shape)}")
    if sorter is not None and sorter.shape != sorted_sequence.shape:
        raise RuntimeError(
            f"searchsorted needs a sorter of shape {list(sorted_sequence.shape)}, not {list(sorter.shape)}"
        )
    table = sorted_sequence if sorter is None else sorted_sequence.gather(-1, sorter)
    found = _searchsorted(table, input, right or side == "right")
    return found.int() if out_int32 else found


def bucketize(input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The number of the bucket that each element falls in. `right` puts one that equals a boundary in the later."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize needs a vector of boundaries, not shape {list(boundaries.shape)}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@event
def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each of `elements` is among `test_elements`."""
    if np.isscalar(test_elements):
        return elements != test_elements if invert else elements == test_elements
    table = test_elements.detach().flatten().sort().values
    if len(table):
        places = searchsorted(table.nan_to_num(np.inf, np.inf, -np.inf), elements).clamp(max=len(table) - 1)
        found = sparse.take(table, (places._array,)) == elements
    else:
        found = table.new_zeros(getattr(elements, "shape", ()), dtype=dtypes.boolean)
    return ~found if invert else found


def argwhere(input: Tensor) -> Tensor:
    """The index of each non-zero element, as a row."""
    return nonzero(input)


@composite
def quantile(
    input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The value that the share `q` of the elements lies below. Several shares make a new first dimension."""
    dtypes.require_floating("quantile", input)
    shares = q if isinstance(q, TensorBase) else input.new_tensor(q)
    dtypes.require_same("quantile", input, shares)
    is_valid = kernels.all_between(shares._array, 0, 1) if shares is q else 0 <= q <= 1
    if not input.numel() or shares.ndim > 1 or not is_valid:
        raise RuntimeError(f"quantile needs some elements, and a number or a vector of shares from 0 to 1, not {q}")
    if interpolation not in ("linear", "lower", "higher", "midpoint", "nearest"):
        raise RuntimeError(
            f'interpolation is "linear", "lower", "higher", "midpoint" or "nearest", not {interpolation!r}'
        )
    axes = shapes.axes(dim, input.ndim)
    rows = (input.flatten() if dim is None or not input.ndim else input.movedim(dim, -1)).sort().values
    last = rows.size(-1) - 1
    ranks = (shares.reshape(-1) * last).expand(*rows.shape[:-1], -1).masked_fill(rows[..., -1:].isnan(), last)
    below = {"higher": ranks.ceil, "nearest": ranks.round}.get(interpolation, ranks.floor)().detach()
    values = rows.gather(-1, below.long())
    if interpolation in ("linear", "midpoint"):
        values = lerp(values, rows.gather(-1, ranks.ceil().long()), ranks - below if interpolation == "linear" else 0.5)
    shape = shapes.kept(input.shape, axes) if keepdim else rows.shape[:-1]
    return not_a_view(values.movedim(-1, 0).reshape(*shares.shape, *shape).contiguous())
