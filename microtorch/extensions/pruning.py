"""When only some gradients are asked for, only the part of the graph that leads to them is walked, and freed."""

from __future__ import annotations

from collections.abc import Collection
from operator import attrgetter

from microtorch.arrays import Array
from microtorch.engine.backward import Seeds
from microtorch.engine.graph import Node
from microtorch.engine.op import Parents, Shares
from microtorch.extensions.passes import FullPass


class PrunedPass(FullPass):
    """A pass that goes no further than its targets, if it has any."""

    def walk_and_finish(self, seeds: Seeds) -> None:
        if self.targets:
            self.useful = _useful_parents(self.targets, [node for node, _ in seeds])
        super().walk_and_finish(seeds)

    def vjp(self, node: Node, grad: Array, parents: Parents) -> Shares:
        useful = self.useful.get(node) if self.targets else parents
        return () if useful is None else FullPass.vjp(self, node, grad, useful)


def _useful_parents(targets: Collection[Node], roots: Collection[Node]) -> dict[Node, Parents]:
    """The nodes through which a gradient can reach a target, each with None for the parents through which it cannot."""
    oldest = min([target.time for target in targets])  # nothing older can lead to a target
    reached = [node for node in set(roots) if node.time > oldest]
    seen = set(reached)
    for node in reached:  # which grows meanwhile
        for parent in node.parents:
            if parent is not None and parent.time > oldest and parent not in seen:
                seen.add(parent)
                reached.append(parent)

    useful: dict[Node, Parents] = {}
    leading: dict[Node | None, Node] = {target: target for target in targets}
    for node in sorted(reached, key=attrgetter("time")):
        parents = list(map(leading.get, node.parents))
        # A freed node might have led to a target: the pass must come to it and say so, rather than miss a term.
        if any(parents) or node.saved is None:
            useful[node], leading[node] = parents, node
    return useful
