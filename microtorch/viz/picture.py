"""A graph as a picture, through Graphviz."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from microtorch.tensors import Tensor
from microtorch.viz.sketch import Entry, Names, sketch

_LEAF, _OP, _RESULT = "#cfe6f5", "#f2f2f2", "#d5efd0"


def draw(tensor: Tensor, names: Names = None, path: str | os.PathLike[str] | None = None, max_nodes: int = 100) -> Any:
    """The graph behind `tensor`, as a `graphviz.Digraph`, which Jupyter shows inline.

    `names` is a module, or a dict of tensors. A `path` such as "graph.svg", ".png", ".pdf" or ".dot" saves it too.
    """
    try:
        import graphviz
    except ImportError as error:
        raise ImportError("pictures need Graphviz: run `pip install graphviz`, or use viz.text instead") from error

    def literally(lines: list[str]) -> str:
        # Graphviz gives a meaning to backslashes, to &name; and to a label in angle brackets.
        return graphviz.nohtml("\\n".join(graphviz.escape(line.replace("&", "&amp;")) for line in lines))

    entries, notes = sketch(tensor, names, max_nodes)
    font = {"fontname": "Helvetica", "fontsize": "11"}
    graph = graphviz.Digraph(
        graph_attr={
            "rankdir": "LR" if _depth(entries) <= 6 else "TB",
            "ranksep": "0.3",
            "label": literally(notes),
            **font,
        },
        node_attr={"shape": "box", "style": "filled,rounded", "color": "#666666", **font},
        edge_attr={"color": "#666666", "arrowsize": "0.7"},
    )
    for place, entry in enumerate(entries):
        title = " = ".join(filter(None, (entry.name, entry.op))) or "leaf"
        facts = [f"{label} {fact}" for label, fact in (("value", entry.value), ("grad", entry.grad)) if fact]
        colour = _RESULT if place == len(entries) - 1 else _OP if entry.op else _LEAF
        graph.node(
            str(place),
            literally([title if entry.shape == "[]" else f"{title}  {entry.shape}", *facts]),
            fillcolor=colour,
        )
        for source in entry.inputs:
            if source is not None:
                graph.edge(str(source), str(place))
        if None in entry.inputs:
            graph.node(f"cut{place}", "...", shape="plaintext", style="")
            graph.edge(f"cut{place}", str(place), style="dashed")

    if path is not None:
        kind = Path(path).suffix.lower().removeprefix(".")
        if kind not in graphviz.FORMATS:
            raise ValueError(f"cannot tell a picture's format from {str(path)!r}: end it in .svg, .png, .pdf or .dot")
        try:
            Path(path).write_bytes(graph.source.encode() if kind in ("dot", "gv") else graph.pipe(format=kind))
        except graphviz.ExecutableNotFound as error:
            raise RuntimeError(
                "rendering needs Graphviz's `dot` program: install your system's graphviz package"
            ) from error
    return graph


def _depth(entries: list[Entry]) -> int:
    depths: list[int] = []
    for entry in entries:
        depths.append(1 + max((depths[source] for source in entry.inputs if source is not None), default=0))
    return max(depths)
