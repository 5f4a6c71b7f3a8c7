"""Recording `array[index]`, to read or to write. An index that holds arrays becomes an offset for each element."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from microtorch.compiler.program.steps import Refusal, Step, View
from microtorch.compiler.program.tracers import Number, Tracer, is_array, value_of

Index = tuple[Any, ...]


def read(array: Tracer, index: Index) -> Tracer:
    """`array[index]`."""
    if not any(map(is_array, index)):
        return array.viewed(array.value[index if _has_ellipsis(index) else (*index, ...)])  # never a NumPy scalar
    recorder = array.recorder
    start, offsets = _located(array, index)
    out, needed = recorder.result(np.array(array.value[_values(index)], order="C"), array, offsets)
    if needed:
        source = recorder.operand(array, None)
        assert isinstance(source, View)
        arguments = [start.place._replace(buffer=source.buffer), recorder.operand(offsets, out.shape)]
        recorder.add(Step("gather", out.place, arguments))
    return out


def write(array: Any, index: Index, value: Any, combine: str | None = None) -> None:
    """`array[index] = value`, or with `combine="add"` what `np.add.at` does."""
    if not isinstance(array, Tracer):
        raise Refusal("it writes a tensor's values into a NumPy array")
    if isinstance(value, Number):
        value = value.beside(array.dtype)
    is_one_mask = len(index) == 1 and isinstance(index[0], Tracer) and _is_mask(index[0])
    if is_one_mask and np.size(value_of(value)) == 1 and not combine:
        return _fill_where(array, index[0], value)
    target, offsets = _located(array, index) if any(map(is_array, index)) else (read(array, index), None)
    if isinstance(value, Tracer) and value.buffer is array.buffer:
        if value.place == target.place and offsets is None:
            return
        value = value.copy()  # it may overlap what is written
    if array.recorder.is_variable(array, value, offsets) and target.size:
        _record_write(target, offsets, value, combine)
    if array.buffer.position is None:
        _write_now(array, index, value, combine)


def _fill_where(array: Tracer, mask: Tracer, value: Any) -> None:
    mask = mask.reshape(mask.shape + (1,) * (array.ndim - mask.ndim))
    filling = array.recorder.lift(value).astype(array.dtype).reshape(())
    write(array, (...,), array.library.where(mask, filling, array))


def _record_write(target: Tracer, offsets: Tracer | None, value: Any, combine: str | None) -> None:
    recorder = target.recorder
    source = recorder.operand(value, target.shape, target.dtype)
    if isinstance(source, View):  # NumPy drops leading dimensions of size 1 here
        source = source._replace(strides=source.strides[len(source.strides) - target.ndim :])
    arguments = [source] if offsets is None else [source, recorder.operand(offsets, target.shape)]
    recorder.make_variable(target.buffer, is_overwritten=offsets is None and target.place.covers_buffer)
    recorder.add(Step("copy", target.place, arguments, target.dtype, combine, scattered=offsets is not None))


def _write_now(array: Tracer, index: Index, value: Any, combine: str | None) -> None:
    """Change the recorder's private copy."""
    recorder = array.recorder
    recorder.frozen.pop(array.buffer, None)
    recorder.blank.discard(array.buffer)
    writable: Any
    if array.size:
        memory, offset = recorder.values[array.buffer].data, array.place.offset * array.itemsize
        writable = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    else:
        writable = array.value.copy()
    if combine:
        np.add.at(writable, _values(index), value_of(value))
    else:
        writable[_values(index)] = value_of(value)


def _located(array: Tracer, index: Index) -> tuple[Tracer, Tracer]:
    """For an index that holds arrays: a view shaped like the result, and the offset to add at each element."""
    parts = _without_masks(array, index)
    picking = [at for at, part in enumerate(parts) if not (part is None or part is ... or isinstance(part, slice))]
    shape = array.value[_values(parts)].shape
    rest = array.value[tuple(slice(None) if at in picking else part for at, part in enumerate(parts))]
    ellipsis_dims = rest.ndim - sum(part is not ... for part in parts)
    axes = [at + ellipsis_dims - 1 if _has_ellipsis(parts[:at]) else at for at in picking]
    offsets: Any = 0
    for at, axis in zip(picking, axes):
        positions = array.recorder.lift(parts[at]).astype(np.int64, copy=False)
        positions = array.library.where(positions < 0, positions + rest.shape[axis], positions)
        offsets = offsets + positions * (rest.strides[axis] // array.itemsize)
    # The arrays' dimensions take their place in the result if they are neighbours, and otherwise come first.
    first = axes[0] if picking[-1] - picking[0] < len(picking) else 0
    others = [stride for axis, stride in enumerate(rest.strides) if axis not in axes]
    start = as_strided(rest, shape, [*others[:first], *[0] * offsets.ndim, *others[first:]])
    return array.viewed(start), offsets.reshape(offsets.shape + (1,) * (len(others) - first))


def _without_masks(array: Tracer, index: Index) -> Index:
    """`index`, with the positions that each constant mask selects in its place."""
    parts: list[Any] = []
    for part in index:
        if _is_mask(part) and (array.recorder.is_variable(part) or not part.ndim):
            raise Refusal("a shape depends on a tensor's values, as it does when indexing with a mask")
        parts += value_of(part).nonzero() if _is_mask(part) else [part]
    return tuple(parts)


def _is_mask(part: Any) -> bool:
    return is_array(part) and part.dtype.kind == "b"


def _has_ellipsis(index: Index) -> bool:
    return any(part is ... for part in index)


def _values(index: Index) -> Index:
    return tuple(map(value_of, index))
