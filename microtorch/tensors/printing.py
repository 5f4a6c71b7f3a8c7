"""Tensors as text, laid out as PyTorch lays them out."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import Array, devices, dtypes

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": float("inf"), "edgeitems": 3, "linewidth": 80},
}
_options: dict[str, Any] = {**_PROFILES["default"], "sci_mode": None}
_PREFIX = "tensor("


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose the decimals shown, the size above which only `edgeitems` at each end are, and the line width."""
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    _options.update(_PROFILES.get(profile or "", {}), sci_mode=sci_mode)
    _options.update({name: value for name, value in given.items() if value is not None})


def describe(tensor: Tensor) -> str:
    """The `repr` of a tensor."""
    array, notes = tensor._array, []
    if tensor.is_cuda:
        notes.append(f"device='{tensor.device}'")
    if array.size == 0 and array.ndim != 1:
        notes.append(f"size={array.shape}")
    if tensor.dtype not in (dtypes.get_default_dtype(), *((dtypes.int64, dtypes.boolean) if array.size else ())):
        notes.append(f"dtype={tensor.dtype}")
    if tensor.requires_grad:
        notes.append("requires_grad=True" if tensor.grad_fn is None else f"grad_fn=<{tensor.grad_fn.name()}>")

    text = _PREFIX + (_elements(array) if array.size else "[]")
    used = len(text) - text.rfind("\n") + 1
    for note in notes:
        if used + len(note) + 2 > _options["linewidth"]:
            text, used = f"{text},\n{' ' * len(_PREFIX)}{note}", len(_PREFIX) + len(note)
        else:
            text, used = f"{text}, {note}", used + len(note) + 2
    return text + ")"


def _elements(array: Array) -> str:
    edge = _options["edgeitems"]
    cut = [array.size > _options["threshold"] and size > 2 * edge for size in array.shape]
    for dim, size in enumerate(array.shape):
        if cut[dim]:
            array = array.take(
                devices.library_of(array).asarray([*range(edge), *range(size - edge, size)], "int64"), dim
            )
    values = devices.to_host(array)
    spell, width = _number_format(values)

    def block(part: np.ndarray, dim: int) -> str:
        indent = len(_PREFIX) + dim
        if part.ndim == 1:
            items = [spell(value).rjust(width) for value in part.tolist()]
        else:
            items = [block(inner, dim + 1) for inner in part]
        if cut[dim]:
            items.insert(edge, " ..." if part.ndim == 1 and edge else "...")
        if part.ndim == 1:
            count = max(1, (_options["linewidth"] - indent) // (width + 2))
            items = [", ".join(items[start : start + count]) for start in range(0, len(items), count)]
        return "[" + ("," + "\n" * max(1, part.ndim - 1) + " " * (indent + 1)).join(items) + "]"

    return block(values, 0) if values.ndim else spell(values.item())


def _number_format(values: np.ndarray) -> tuple[Callable[[Any], str], int]:
    """One way to spell all of `values`, and the width of a column."""
    if values.dtype.kind != "f":
        return str, max((len(str(value)) for value in values.ravel().tolist()), default=1)
    telling = values[np.isfinite(values) & (values != 0)].astype(np.float64)
    whole = bool((telling == np.ceil(telling)).all())
    sizes = np.abs(telling).tolist()
    scientific = bool(sizes) and (max(sizes) / min(sizes) > 1000 or max(sizes) > 1e8 or min(sizes) < 1e-4)
    if _options["sci_mode"] is not None and sizes:
        scientific = _options["sci_mode"]
    pattern = f".{_options['precision']}e" if scientific else "#.0f" if whole else f".{_options['precision']}f"
    return (lambda value: format(value, pattern)), max((len(format(value, pattern)) for value in telling), default=1)
