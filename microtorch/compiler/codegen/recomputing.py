"""Large loops wait for memory, not for arithmetic. So a value that is cheap to work out again is not stored for them.

Batch norm's backward pass, for one, then reads only the layer's input, and not its deviations and a mask as well.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from microtorch.compiler.codegen.fusion import Group, merged
from microtorch.compiler.program.simplify import without_dead
from microtorch.compiler.program.steps import Buffer, Step, View

LARGE = 2**17  # elements
_DEEPEST = 8
_CHEAP = {"add", "subtract", "multiply", "negative", "maximum", "minimum", "copy", "where", "greater", "less"}


def recomputed(groups: list[Group], results: Collection[Buffer]) -> list[Group]:
    """`groups`, with each large one working out what it can from no more memory than it reads now."""
    large = [at for at, group in enumerate(groups) if group.shape and math.prod(group.shape) >= LARGE]
    if not large:
        return groups
    recipes, groups = _Recipes(groups, results), list(groups)
    for at in large:
        for _ in range(2):  # what the first round has come to read may make more worth while
            for view in sorted(_fetched(groups[at]), key=lambda view: -view.dtype.itemsize):
                groups[at] = recipes.applied(groups[at], at, view.buffer) or groups[at]
    live = set(without_dead([step for group in groups for step in group.steps], results))
    return [Group(group.shape, steps) for group in groups if (steps := [one for one in group.steps if one in live])]


def _fetched(group: Group) -> list[View]:
    """The large views that `group` reads from memory."""
    own = {step.out.buffer for step in group.steps if step.out is not None}
    views = dict.fromkeys(view for step in group.steps for view in step.reads)
    return [view for view in views if view.buffer not in own and view.buffer.size >= LARGE]


class _Recipes:
    def __init__(self, groups: list[Group], results: Collection[Buffer]) -> None:
        self.writes: dict[Buffer, list[tuple[int, Step]]] = defaultdict(list)
        self.stored = set(results)  # whatever the loops do
        for at, group in enumerate(groups):
            for step in group.steps:
                if step.out is not None:
                    self.writes[step.out.buffer].append((at, step))
                self.stored.update(view.buffer for view in step.reads if group.shape is None)

    def applied(self, group: Group, at: int, buffer: Buffer) -> Group | None:
        """`group`, computing `buffer` for itself; or None if that is not possible, or reads more."""
        fetched = {view.buffer for view in _fetched(group)}
        _, steps = self.cheapest(buffer, at, fetched - {buffer}, _DEEPEST)
        if not steps or any(step.op == "gather" or step.scattered for step in group.steps):
            return None
        fresh = {step.out.buffer: Buffer(step.out.dtype, step.out.buffer.size) for step in steps if step.out}

        def renamed(view: View) -> View:
            return view._replace(buffer=fresh.get(view.buffer, view.buffer))

        own = {step.out.buffer for step in group.steps if step.out is not None}
        found: Group | None = replace(group, steps=[step.with_views(renamed) for step in group.steps])
        for step in reversed(dict.fromkeys(steps)):
            found = found and merged(Group(step.shape, [step.with_views(renamed)]), found)
        return found if own.isdisjoint(fresh) else None

    def cheapest(self, buffer: Buffer, at: int, at_hand: set[Buffer], depth: int) -> tuple[int, list[Step]]:
        """How many more bytes group `at` must read to have `buffer`, and the steps that it must run."""
        if buffer in at_hand or buffer.size < LARGE:
            return 0, []
        cost = buffer.size * buffer.dtype.itemsize
        if not depth or buffer.kind != "temporary" or len(self.writes[buffer]) != 1:
            return cost, []
        made_at, step = self.writes[buffer][0]
        if step.op not in _CHEAP or step.combine or not step.overwrites_buffer:
            return cost, []
        total, steps = 0, list[Step]()
        for source in dict.fromkeys(view.buffer for view in step.reads):
            writes = self.writes[source]
            if (len(writes) > 1 or source.kind != "temporary") and any(made_at <= when <= at for when, _ in writes):
                return cost, []
            more, earlier = self.cheapest(source, at, at_hand, depth - 1)
            total, steps = total + more, steps + earlier
        return (total, [*steps, step]) if total + (buffer in self.stored) <= cost else (cost, [])
