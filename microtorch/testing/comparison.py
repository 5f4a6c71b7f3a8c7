"""Asserting that two results agree."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.tensors import Tensor
from microtorch.tensors.creation import tensor

_TOLERANCES = {dtypes.float16: (1e-3, 1e-5), dtypes.float32: (1.3e-6, 1e-5), dtypes.float64: (1e-7, 1e-7)}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    Takes tensors, arrays, numbers, and sequences or mappings of them. The default tolerances suit the dtype.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("give both rtol and atol, or neither")

    def difference(got: Any, want: Any, path: str) -> str | None:
        if isinstance(got, Mapping) and isinstance(want, Mapping):
            if got.keys() != want.keys():
                return f"The keys{path} do not match: {list(got)} != {list(want)}."
            pairs = [(key, got[key], want[key]) for key in got]
        elif all(isinstance(side, Sequence) and not isinstance(side, str) for side in (got, want)):
            if len(got) != len(want):
                return f"The lengths{path} do not match: {len(got)} != {len(want)}."
            pairs = list(zip(range(len(got)), got, want))
        elif got is None or want is None:
            return None if got is want else f"Only one of the values{path} is None."
        else:
            return leaf_difference(*_as_tensors(got, want), path)
        found = (difference(a, b, f"{path or ' at '}[{key!r}]") for key, a, b in pairs)
        return next(filter(None, found), None)

    def leaf_difference(got: Tensor, want: Tensor, path: str) -> str | None:
        for attribute, checked in (("shape", True), ("device", check_device), ("dtype", check_dtype)):
            ours, theirs = getattr(got, attribute), getattr(want, attribute)
            if checked and ours != theirs:
                return f"The values for attribute {attribute!r}{path} do not match: {ours} != {theirs}."
        defaults = max(_TOLERANCES.get(side.dtype, (0.0, 0.0)) for side in (got, want))
        tolerances = defaults if rtol is None or atol is None else (rtol, atol)
        return _value_difference(got.numpy(force=True), want.numpy(force=True), *tolerances, equal_nan, path)

    if (message := difference(actual, expected, "")) is not None:
        raise AssertionError(message if msg is None else msg(message) if callable(msg) else msg)


def _as_tensors(got: Any, want: Any) -> tuple[Tensor, Tensor]:
    if all(isinstance(side, (int, float)) for side in (got, want)):
        return tensor(np.array(got)), tensor(np.array(want))
    if isinstance(got, Tensor) and isinstance(want, Tensor):
        return got.detach(), want.detach()
    if all(isinstance(side, (np.ndarray, np.generic)) for side in (got, want)):
        return tensor(got), tensor(want)
    raise TypeError(f"cannot compare a {type(got).__name__} with a {type(want).__name__}")


def _value_difference(
    got: np.ndarray, want: np.ndarray, rtol: float, atol: float, equal_nan: bool, path: str
) -> str | None:
    exact = rtol == atol == 0 and not equal_nan
    with np.errstate(all="ignore"):
        wrong = np.asarray(got != want if exact else ~np.isclose(got, want, rtol, atol, equal_nan))
        gaps = np.where(wrong, np.abs(got.astype(np.float64) - want), -1)
    if not wrong.any():
        return None
    worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    return (
        f"Tensor-likes{path} are not close!\n\nMismatched elements: {wrong.sum()} / {wrong.size}\n"
        f"Greatest difference: {got[worst]} instead of {want[worst]} at index {worst} (rtol={rtol}, atol={atol})"
    )
