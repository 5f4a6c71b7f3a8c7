"""Making a program shorter, without changing what it leaves in its inputs and results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from microtorch.compiler.program import Buffer, Operand, Step, View


def simplified(steps: list[Step], results: Collection[Buffer]) -> list[Step]:
    """`steps`, after every pass."""
    steps = without_dead(steps, results)
    steps = without_dead(without_copies(without_repeats(steps, results)), results)
    return checks_first(without_dead(written_in_place(steps, results), results))


def without_dead(steps: list[Step], results: Collection[Buffer]) -> list[Step]:
    """Drop the steps whose result nothing reads."""
    live, kept = set(results), []
    for step in reversed(steps):
        if step.out is None or step.out.buffer in live or step.out.buffer.kind == "input":
            if step.out is not None and step.overwrites_buffer:
                live.discard(step.out.buffer)
            live.update(view.buffer for view in step.reads)
            kept.append(step)
    return kept[::-1]


def _writes(steps: list[Step]) -> Counter[Buffer]:
    return Counter(step.out.buffer for step in steps if step.out is not None)


def without_repeats(steps: list[Step], results: Collection[Buffer]) -> list[Step]:
    """Where a step computes what an earlier one did, read that one's buffer instead."""
    total, so_far, kept = _writes(steps), Counter[Buffer](), []
    earlier: dict[Any, Buffer | None] = {}
    renamed: dict[Buffer, Any] = {}
    for step in steps:
        args = [
            arg._replace(buffer=renamed.get(arg.buffer, arg.buffer)) if isinstance(arg, View) else arg
            for arg in step.args
        ]
        step, out = replace(step, args=args), step.out
        key = (step.op, step.dtype, step.combine, step.function, *args, *(so_far[view.buffer] for view in step.reads))
        if out is None or (
            total[out.buffer] == 1
            and out.buffer.kind == "temporary"
            and step.overwrites_buffer
            and out.buffer not in results
        ):
            key += () if out is None else (out.buffer.dtype, *out[1:])
            if key in earlier:
                renamed |= {} if out is None else {out.buffer: earlier[key]}
                continue
            earlier[key] = None if out is None else out.buffer
        if out is not None:
            so_far[out.buffer] += 1
        kept.append(step)
    return kept


def without_copies(steps: list[Step]) -> list[Step]:
    """Let a loop read the original instead of a copy or broadcast of it, where that is no slower."""
    writes, kept = Counter[Buffer](), []
    copies: dict[Buffer, tuple[View, Operand, int]] = {}

    def original(arg: Operand) -> Operand:
        if not isinstance(arg, View) or arg.buffer not in copies:
            return arg
        copy, source, writes_then = copies[arg.buffer]
        if not isinstance(source, View):
            return source
        found = _through(arg, copy, source) if writes[source.buffer] == writes_then else None
        return found if found is not None and found.buffer is not target and _is_as_dense(found, arg) else arg

    for step in steps:
        target = None if step.out is None else step.out.buffer
        if step.is_loop:
            skipped = int(step.op == "gather")  # its source is read at other places than its view says
            step = replace(step, args=[*step.args[:skipped], *map(original, step.args[skipped:])])
        if step.out is not None:
            writes[step.out.buffer] += 1
            copies.pop(step.out.buffer, None)
            source = step.args[0]
            if (
                step.op == "copy"
                and not step.combine
                and step.overwrites_buffer
                and _dtype(source) == step.out.buffer.dtype
            ):
                copies[step.out.buffer] = step.out, source, writes[source.buffer] if isinstance(source, View) else 0
        kept.append(step)
    return kept


def written_in_place(steps: list[Step], results: Collection[Buffer]) -> list[Step]:
    """Where a product is only copied somewhere straight afterwards, compute it there."""
    reads, kept = Counter(view.buffer for step in steps for view in step.reads), []
    for step in steps:
        last, source = kept[-1] if kept else step, step.args[0]
        is_copy = step.op == "copy" and not step.combine and not step.scattered
        if is_copy and last.op == "matmul" and step.out is not None and source == last.out and isinstance(source, View):
            fits = (
                step.out.strides[-1] == 1
                and step.out.strides[-2] >= step.shape[-1]
                and step.out.buffer.dtype == last.dtype
            )
            unshared = reads[source.buffer] == 1 and source.buffer not in results
            if fits and unshared and all(view.buffer is not step.out.buffer for view in last.reads):
                kept[-1] = replace(last, out=step.out)
                continue
        kept.append(step)
    return kept


def checks_first(steps: list[Step]) -> list[Step]:
    """Put off whatever no check depends on. A replay that a check stops has then seldom anything to undo."""
    read: set[Buffer] = set()
    written: set[Buffer] = set()
    early, late = [], []
    for step in reversed(steps):
        sources = {view.buffer for view in step.reads}
        if step.out is None or step.out.buffer in read or step.out.buffer in written or sources & written:
            read |= sources
            written |= set() if step.out is None else {step.out.buffer}
            early.append(step)
        else:
            late.append(step)
    return early[::-1] + late[::-1]


def _dtype(operand: Operand) -> Any:
    return operand.buffer.dtype if isinstance(operand, View) else operand.dtype


def _is_as_dense(new: View, old: View) -> bool:
    return all(after in (0, 1) for before, after in zip(old.strides, new.strides) if before == 1)


def _through(view: View, copy: View, source: View) -> View | None:
    """Where in `source` the elements lie that `view` shows of its copy; None if no view describes that."""
    dims: list[list[int]] = []  # size, stride in the copy and stride in the source, outermost first
    for size, ours, theirs in sorted(zip(copy.shape, copy.strides, source.strides), key=lambda dim: -dim[1]):
        if size > 1 and dims and dims[-1][1:] == [size * ours, size * theirs]:
            dims[-1] = [dims[-1][0] * size, ours, theirs]
        elif size > 1:
            dims.append([size, ours, theirs])
    if min((*view.strides, *copy.strides), default=0) < 0:
        return None
    rest, offset, reach = view.offset, source.offset, []
    for _, ours, theirs in dims:
        position, rest = divmod(rest, ours)
        offset += position * theirs
        reach.append(position)
    strides = []
    for size, stride in zip(view.shape, view.strides):
        dim = next((at for at, (_, ours, _) in enumerate(dims) if stride >= ours), None)
        if dim is not None and stride % dims[dim][1]:
            return None
        strides.append(0 if dim is None else stride // dims[dim][1] * dims[dim][2])
        if dim is not None:
            reach[dim] += (size - 1) * (stride // dims[dim][1])
    return (
        View(source.buffer, offset, view.shape, tuple(strides))
        if all(far < dim[0] for far, dim in zip(reach, dims))
        else None
    )
