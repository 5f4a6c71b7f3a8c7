"""Grouping steps into loops, so that a value passes from one step to the next in a register, not through memory."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

from microtorch.arrays import Shape
from microtorch.compiler.program import Buffer, Step, View

MOST_POINTERS = 40
_GROUPS_TRIED = 12


@dataclass
class Group:
    """Steps that run in one loop nest of `shape`; or, with None, one step that is no loop."""

    shape: Shape | None
    steps: list[Step]


def fused(steps: list[Step]) -> list[Group]:
    """Put each step into the earliest group that it may join, and otherwise into a new one."""
    groups: list[Group] = []
    last_write: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    last_check = -1
    for step in steps:
        after = [last_write.get(view.buffer, 0) for view in step.reads]
        after.append(max(last_check, 0) if step.out is None else last_use.get(step.out.buffer, 0))
        if step.op == "gather" or step.scattered or (step.out is not None and step.out.buffer.kind == "input"):
            after.append(last_check + 1)  # it must not touch memory before the checks have passed
        step = _in_loop_order(step) if step.is_loop else step
        for place in range(max(after), min(max(after) + _GROUPS_TRIED, len(groups)) if step.is_loop else 0):
            if (joined := _joined(groups[place], step)) is not None:
                groups[place] = joined
                break
        else:
            place = len(groups)
            groups.append(Group(step.shape if step.is_loop else None, [step]))
        for view in _views(step):
            last_use[view.buffer] = max(last_use.get(view.buffer, 0), place)
        if step.out is None:
            last_check = place
        else:
            last_write[step.out.buffer] = place
    return groups


def _views(step: Step) -> list[View]:
    return step.reads if step.out is None else [step.out, *step.reads]


def _changed(step: Step, change: Callable[[View], View]) -> Step:
    args = [change(arg) if isinstance(arg, View) else arg for arg in step.args]
    return replace(step, args=args, out=None if step.out is None else change(step.out))


def _in_loop_order(step: Step) -> Step:
    """`step` with its dimensions in the order of memory, merging those that every view walks as one."""
    views, shape = _views(step), step.shape
    dims = [dim for dim, size in enumerate(shape) if size > 1]
    if not step.scattered:  # there, the order decides which of two writes is the last
        leader = views[1 if step.combine and len(views) > 1 else 0]
        dims.sort(key=lambda dim: -abs(leader.strides[dim]) or -math.inf)
    runs: list[list[int]] = []
    for dim in dims:
        if runs and all(view.strides[runs[-1][-1]] == view.strides[dim] * shape[dim] for view in views):
            runs[-1].append(dim)
        else:
            runs.append([dim])
    sizes = tuple(math.prod(shape[dim] for dim in run) for run in runs)
    return _changed(step, lambda view: view._replace(shape=sizes, strides=tuple(view.strides[run[-1]] for run in runs)))


def _cuts(shape: Shape) -> list[int]:
    return list(itertools.accumulate(shape, operator.mul, initial=1))


def _split(step: Step, shape: Shape) -> Step:
    """`step` over the finer `shape`, whose dimensions are its own, cut into several."""
    if step.shape == shape:
        return step
    ends = _cuts(step.shape)[1:]
    origins = [next((dim, end // cut) for dim, end in enumerate(ends) if end >= cut) for cut in _cuts(shape)[1:]]
    return _changed(
        step,
        lambda view: view._replace(shape=shape, strides=tuple(view.strides[dim] * inner for dim, inner in origins)),
    )


def _joined(group: Group, step: Step) -> Group | None:
    if group.shape is None or math.prod(group.shape) != math.prod(step.shape):
        return None
    cuts = sorted({*_cuts(group.shape), *_cuts(step.shape)})
    if any(larger % smaller for smaller, larger in itertools.pairwise(cuts)):
        return None
    shape = tuple(larger // smaller for smaller, larger in itertools.pairwise(cuts))
    if shape and shape[-1] < 8 <= min(group.shape[-1], step.shape[-1]):
        return None  # too short to vectorise
    steps, step = [_split(one, shape) for one in group.steps], _split(step, shape)
    if any(_clash(earlier, step) or _clash(step, earlier) for earlier in steps):
        return None
    known = {view for one in steps for view in _views(one)}
    is_related = not shape or not known.isdisjoint(view for view in _views(step) if any(view.strides))
    return Group(shape, [*steps, step]) if is_related and len(known | set(_views(step))) <= MOST_POINTERS else None


def _clash(writer: Step, other: Step) -> bool:
    """Whether `other` touches what `writer` writes, other than the one element that is at hand in each round."""
    out = writer.out
    if out is None:
        return False
    for view in _views(other):
        roams = (
            writer.scattered
            or (other.scattered and view is other.out)
            or (other.op == "gather" and view is other.args[0])
        )
        if view.buffer is out.buffer and (
            roams or (view.overlaps(out) and (view != out or writer.combine or (other.combine and view is other.out)))
        ):
            return True
    return False
