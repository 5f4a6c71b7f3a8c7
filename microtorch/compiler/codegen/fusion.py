"""Grouping steps into loops, so that a value passes from one step to the next in a register, not through memory."""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import dataclass

from microtorch.arrays import Shape
from microtorch.compiler.program.steps import Buffer, Step, View

MOST_POINTERS = 40
_GROUPS_TRIED = 12
_SHORTEST_VECTORISED = 8  # rounds of an innermost loop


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
        if _must_follow_checks(step):
            after.append(last_check + 1)
        place = _put(step, groups, max(after))
        for view in step.views:
            last_use[view.buffer] = max(last_use.get(view.buffer, 0), place)
        if step.out is None:
            last_check = place
        else:
            last_write[step.out.buffer] = place
    return _sunk(groups)


def _sunk(groups: list[Group]) -> list[Group]:
    """Let each group join the first that has to come after it. Its steps came too early to know of that one."""
    kept = dict(enumerate(groups))
    next_write: dict[Buffer, int] = {}
    next_use: dict[Buffer, int] = {}
    for at in reversed(range(len(groups))):
        group, never = groups[at], len(groups)
        written = {step.out.buffer for step in group.steps if step.out is not None}
        used = {view.buffer for step in group.steps for view in step.views}
        place = min(
            [next_use.get(one, never) for one in written] + [next_write.get(one, never) for one in used], default=never
        )
        steps = [*group.steps, *kept[place].steps] if place < never else []
        may_move = steps and not any(step.out is None or step.scattered for step in steps)
        if may_move and (both := merged(group, kept[place])) is not None:
            kept[place] = both
            del kept[at]
        else:
            place = at
        next_write |= {one: min(next_write.get(one, never), place) for one in written}
        next_use |= {one: min(next_use.get(one, never), place) for one in used}
    return list(kept.values())


def _must_follow_checks(step: Step) -> bool:
    """Whether `step` uses indices, which may be out of range, or changes what outlives the program."""
    return step.op == "gather" or step.scattered or (step.out is not None and step.out.buffer.kind == "input")


def _put(step: Step, groups: list[Group], earliest: int) -> int:
    """Add `step` to `groups`, at `earliest` or later, and return its group's place."""
    if step.is_loop:
        step = _in_loop_order(step)
        for place in range(earliest, min(earliest + _GROUPS_TRIED, len(groups))):
            if (joined := merged(groups[place], Group(step.shape, [step]))) is not None:
                groups[place] = joined
                return place
    groups.append(Group(step.shape if step.is_loop else None, [step]))
    return len(groups) - 1


def _in_loop_order(step: Step) -> Step:
    """`step` with its dimensions in the order of memory, merging those that every view walks as one."""
    views, shape = step.views, step.shape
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

    def merged(view: View) -> View:
        return view._replace(shape=sizes, strides=tuple(view.strides[run[-1]] for run in runs))

    return step.with_views(merged)


def _cuts(shape: Shape) -> list[int]:
    """How many rounds the loops make down to each depth: (2, 3) gives 1, 2, 6."""
    return list(itertools.accumulate(shape, operator.mul, initial=1))


def _common_shape(one: Shape, other: Shape) -> Shape | None:
    """The coarsest shape that cutting dimensions can make of both: (2, 6) and (4, 3) give (2, 2, 3)."""
    pairs = list(itertools.pairwise(sorted({*_cuts(one), *_cuts(other)})))
    if math.prod(one) != math.prod(other) or any(larger % smaller for smaller, larger in pairs):
        return None
    return tuple(larger // smaller for smaller, larger in pairs)


def _split(step: Step, shape: Shape) -> Step:
    """`step` over the finer `shape`, whose dimensions are its own, cut into several."""
    if step.shape == shape:
        return step
    ends = _cuts(step.shape)[1:]
    # For each new dimension: the old one that it is part of, and how many of that one's steps make one of its own
    origins = [next((dim, end // cut) for dim, end in enumerate(ends) if end >= cut) for cut in _cuts(shape)[1:]]

    def finer(view: View) -> View:
        return view._replace(shape=shape, strides=tuple(view.strides[dim] * inner for dim, inner in origins))

    return step.with_views(finer)


def merged(first: Group, second: Group) -> Group | None:
    """One group with the steps of both, if that is both right and worth while."""
    if first.shape is None or second.shape is None or (shape := _common_shape(first.shape, second.shape)) is None:
        return None
    if shape and shape[-1] < _SHORTEST_VECTORISED <= min(first.shape[-1], second.shape[-1]):
        return None
    earlier, later = ([_split(step, shape) for step in group.steps] for group in (first, second))
    if any(_clash(one, other) or _clash(other, one) for one, other in itertools.product(earlier, later)):
        return None
    known, new = ({view for step in steps for view in step.views} for steps in (earlier, later))
    is_related = not shape or any(any(view.strides) for view in known & new)
    return Group(shape, earlier + later) if is_related and len(known | new) <= MOST_POINTERS else None


def _clash(writer: Step, other: Step) -> bool:
    """Whether `other` touches what `writer` writes, other than the one element that is at hand in each round."""
    out = writer.out
    if out is None:
        return False
    for view in other.views:
        if view.buffer is not out.buffer:
            continue
        is_indexed = (other.scattered and view is other.out) or (other.op == "gather" and view is other.args[0])
        is_accumulating = writer.combine or (other.combine and view is other.out)
        if writer.scattered or is_indexed or (view.overlaps(out) and (view != out or is_accumulating)):
            return True
    return False
