"""Making a program shorter, without changing what it leaves in its inputs and results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import NamedTuple

from microtorch.compiler.program.steps import Buffer, Operand, Step, View

# Elements. A convolution copies its columns a second time so as not to keep them all, and that is undone only so far.
_SMALL, _MOST_SPARED = 2**10, 2**22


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


def without_repeats(steps: list[Step], results: Collection[Buffer]) -> list[Step]:
    """Where a step computes what an earlier one did, read that one's buffer instead. Drop repeated checks too."""
    all_writes = Counter(step.out.buffer for step in steps if step.out is not None)
    once_only = {buffer for buffer, count in all_writes.items() if count == 1 and buffer.kind == "temporary"}
    replaceable = once_only.difference(results)
    writes, kept, spared = Counter[Buffer](), [], 0
    firsts: dict[Hashable, Step] = {}
    renamed: dict[Buffer, Buffer] = {}
    for step in steps:
        step = step.with_views(lambda view: view._replace(buffer=renamed.get(view.buffer, view.buffer)))
        may_go = step.out is None or (step.out.buffer in replaceable and step.overwrites_buffer)
        first = firsts.setdefault(_meaning(step, writes), step) if may_go else step
        if first is not step and step.out is not None and step.op == "copy" and step.out.buffer.size > _SMALL:
            first = step if (spared := spared + step.out.buffer.size) > _MOST_SPARED else first
        if first is step:
            kept.append(step)
        if step.out is not None and first.out is not None:
            renamed[step.out.buffer] = first.out.buffer
            writes[step.out.buffer] += 1
    return kept


def _meaning(step: Step, writes: Counter[Buffer]) -> Hashable:
    """Equal for two steps that give the same values in the same layout. `writes` counts those made before it."""
    layout = None if step.out is None else (step.out.dtype, step.out.offset, step.out.shape, step.out.strides)
    ages = [writes[view.buffer] for view in step.reads]
    return step.op, step.dtype, step.combine, step.function, layout, *step.args, *ages


def without_copies(steps: list[Step]) -> list[Step]:
    """Let a loop read the original instead of a copy or broadcast of it, where that is no slower."""
    writes, kept = Counter[Buffer](), []
    copies: dict[Buffer, tuple[View, Operand, int]] = {}  # each copy, its source, and the source's writes until then

    def original(arg: Operand, target: Buffer | None) -> Operand:
        if not isinstance(arg, View) or arg.buffer not in copies:
            return arg
        copy, source, writes_then = copies[arg.buffer]
        if not isinstance(source, View):
            return source
        if source.buffer is target or writes[source.buffer] != writes_then:
            return arg
        found = _through(arg, copy, source)
        return found if found is not None and _is_as_dense(found, arg) else arg

    for step in steps:
        target = None if step.out is None else step.out.buffer
        if step.is_loop:
            skipped = int(step.op == "gather")  # its source is read at other places than its view says
            step = replace(step, args=[*step.args[:skipped], *(original(arg, target) for arg in step.args[skipped:])])
        if step.out is not None:
            source = step.args[0]
            writes[step.out.buffer] += 1
            copies.pop(step.out.buffer, None)
            if step.is_plain_copy and step.overwrites_buffer and source.dtype == step.out.dtype:
                copies[step.out.buffer] = step.out, source, writes[source.buffer] if isinstance(source, View) else 0
        kept.append(step)
    return kept


def written_in_place(steps: list[Step], results: Collection[Buffer]) -> list[Step]:
    """Where a product is only copied somewhere straight afterwards, compute it there."""
    reads = Counter(view.buffer for step in steps for view in step.reads)
    kept: list[Step] = []
    for step in steps:
        is_only_reader = all(reads[view.buffer] == 1 and view.buffer not in results for view in step.reads)
        if kept and is_only_reader and _can_take_product(step, kept[-1]):
            kept[-1] = replace(kept[-1], out=step.out)
        else:
            kept.append(step)
    return kept


def _can_take_product(copy: Step, product: Step) -> bool:
    """Whether `copy` moves the result of `product` to a place that the product could write to."""
    out = copy.out
    if out is None or product.op != "matmul" or not copy.is_plain_copy or copy.args[0] != product.out:
        return False
    has_whole_rows = out.strides[-1] == 1 and out.strides[-2] >= out.shape[-1]
    is_operand = any(view.buffer is out.buffer for view in product.reads)
    return has_whole_rows and out.dtype == product.dtype and not is_operand


def checks_first(steps: list[Step]) -> list[Step]:
    """Put off whatever no check depends on. A replay that a check stops has then seldom anything to undo."""
    read: set[Buffer] = set()
    written: set[Buffer] = set()
    early, late = [], []
    for step in reversed(steps):
        sources = {view.buffer for view in step.reads}
        if step.out is None or step.out.buffer in read or step.out.buffer in written or sources & written:
            read |= sources
            if step.out is not None:
                written.add(step.out.buffer)
            early.append(step)
        else:
            late.append(step)
    return early[::-1] + late[::-1]


def _is_as_dense(new: View, old: View) -> bool:
    return all(after in (0, 1) for before, after in zip(old.strides, new.strides) if before == 1)


class _Dim(NamedTuple):
    size: int
    in_copy: int  # its stride there
    in_source: int


def _shared_dims(copy: View, source: View) -> list[_Dim]:
    """The dimensions of a copy, outermost first, merging those that it and its source both walk as one."""
    dims: list[_Dim] = []
    for dim in sorted(map(_Dim, copy.shape, copy.strides, source.strides), key=lambda dim: -dim.in_copy):
        if dim.size == 1:
            continue
        if dims and (dims[-1].in_copy, dims[-1].in_source) == (dim.size * dim.in_copy, dim.size * dim.in_source):
            dim = dim._replace(size=dims.pop().size * dim.size)
        dims.append(dim)
    return dims


def _through(view: View, copy: View, source: View) -> View | None:
    """Where in `source` the elements lie that `view` shows of its copy; None if no view describes that."""
    if min((*view.strides, *copy.strides), default=0) < 0:
        return None
    dims = _shared_dims(copy, source)
    rest, offset = view.offset, source.offset
    farthest = {}  # the last position along each dimension that the view comes to
    for dim in dims:
        farthest[dim], rest = divmod(rest, dim.in_copy)
        offset += farthest[dim] * dim.in_source
    strides = []
    for size, stride in zip(view.shape, view.strides):
        along = next((dim for dim in dims if stride >= dim.in_copy), None)
        if along is None:
            strides.append(0)
            continue
        jump, leftover = divmod(stride, along.in_copy)
        if leftover:
            return None
        strides.append(jump * along.in_source)
        farthest[along] += (size - 1) * jump
    if any(farthest[dim] >= dim.size for dim in dims):
        return None
    return View(source.buffer, offset, view.shape, tuple(strides))
