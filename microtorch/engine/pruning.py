"""Which part of a graph matters when only some gradients are asked for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from operator import attrgetter

from microtorch.engine.graph import Edge, Node


def leading_to(targets: Collection[Node], roots: Collection[Node]) -> dict[Node, Sequence[Edge] | None]:
    """For each node between `roots` and `targets`, the edges along which a gradient can reach a target."""
    if not targets:
        raise RuntimeError("there are no inputs to differentiate with respect to")
    oldest = min([target.time for target in targets])  # nothing older can lead to a target
    unexplored = [node for node in roots if node.time > oldest]
    reached = set(unexplored)
    while unexplored:
        for parent, _, _ in unexplored.pop().edges or ():
            if parent.time > oldest and parent not in reached:
                reached.add(parent)
                unexplored.append(parent)

    wanted: dict[Node, Sequence[Edge] | None] = dict.fromkeys(targets, ())
    for node in sorted(reached, key=attrgetter("time")):
        if node.edges is None:
            wanted[node] = None  # it might have led to a target: the pass must say so, rather than miss a term
        elif edges := [edge for edge in node.edges if edge[0] in wanted]:
            wanted[node] = edges
    return wanted
