"""Freeing a deep graph in Pyodide, where Python would recurse from node to node until the browser's stack ran out."""

from typing import Any

from microtorch.engine.graph import Node

_waiting: list[Any] = []
_is_freeing = False


def _free_in_a_loop(node: Node) -> None:
    global _is_freeing
    _waiting.append((node.parents, node.saved))
    node.parents, node.saved = (), None
    if not _is_freeing:
        _is_freeing = True
        try:
            while _waiting:
                _waiting.pop()  # the nodes that this frees add their own parents
        finally:
            _is_freeing = False


Node.__del__ = _free_in_a_loop  # type: ignore[attr-defined]
