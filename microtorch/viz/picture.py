"""A graph as a picture: boxes and arrows, which Graphviz or Mermaid lays out."""

from __future__ import annotations

import contextlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from microtorch.tensors import Tensor
from microtorch.viz.sketch import Entry, Names, sketch

_LEAF, _OP, _RESULT = "#cfe6f5", "#f2f2f2", "#d5efd0"


def draw(tensor: Tensor, names: Names = None, path: str | os.PathLike[str] | None = None, max_nodes: int = 100) -> Any:
    """The graph behind `tensor`, for Jupyter to show: a `graphviz.Digraph`, or `Mermaid` where there is no Graphviz.

    `names` is a module, or a dict of tensors. A `path` saves it too: ".svg", ".png", ".pdf" or ".dot" through
    Graphviz, or ".mmd" as Mermaid.
    """
    picture = _Picture(*sketch(tensor, names, max_nodes))
    if path is None:
        with contextlib.suppress(ImportError):
            if shutil.which("dot"):
                return picture.as_graphviz()
        return picture.as_mermaid()
    if (kind := Path(path).suffix.lower().removeprefix(".")) == "mmd":
        Path(path).write_bytes(picture.as_mermaid().source.encode())
        return picture.as_mermaid()
    try:
        import graphviz
    except ImportError as error:
        raise ImportError("saving this needs Graphviz: run `pip install graphviz`, or end the path in .mmd") from error
    if kind not in graphviz.FORMATS:
        raise ValueError(f"cannot tell a picture's format from {str(path)!r}: end it in .svg, .png, .pdf, .dot or .mmd")
    graph = picture.as_graphviz()
    try:
        Path(path).write_bytes(graph.source.encode() if kind in ("dot", "gv") else graph.pipe(format=kind))
    except graphviz.ExecutableNotFound as error:
        raise RuntimeError(
            "rendering needs Graphviz's `dot` program: install your system's graphviz package"
        ) from error
    return graph


@dataclass(repr=False)
class Mermaid:
    """A diagram as text, which JupyterLab, JupyterLite and Notebook 7 draw themselves."""

    source: str

    def __repr__(self) -> str:
        return self.source

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/vnd.mermaid": self.source, "text/plain": self.source}


class _Picture:
    def __init__(self, entries: list[Entry], notes: list[str]) -> None:
        self.notes, self.direction = notes, "LR" if _depth(entries) <= 6 else "TB"
        self.boxes: dict[str, tuple[list[str], str | None]] = {}  # lines and a colour; a constant has no box round it
        self.arrows: list[tuple[str, str]] = []
        for place, entry in enumerate(entries):
            title = " = ".join(filter(None, (entry.name, entry.op))) or "leaf"
            facts = [f"{label} {fact}" for label, fact in (("value", entry.value), ("grad", entry.grad)) if fact]
            colour = _RESULT if place == len(entries) - 1 else _OP if entry.op else _LEAF
            self.boxes[f"n{place}"] = [title if entry.shape == "[]" else f"{title}  {entry.shape}", *facts], colour
            for position, source in enumerate(entry.inputs):
                if isinstance(source, str):
                    self.boxes[f"c{place}_{position}"] = [source], None
                self.arrows.append((f"c{place}_{position}" if isinstance(source, str) else f"n{source}", f"n{place}"))

    def as_graphviz(self) -> Any:
        import graphviz

        def literally(lines: list[str]) -> str:
            # Graphviz gives a meaning to backslashes, to &name; and to a label in angle brackets.
            return graphviz.nohtml("\\n".join(graphviz.escape(line.replace("&", "&amp;")) for line in lines))

        font = {"fontname": "Helvetica", "fontsize": "11"}
        graph = graphviz.Digraph(
            graph_attr={"rankdir": self.direction, "ranksep": "0.3", "label": literally(self.notes), **font},
            node_attr={"shape": "box", "style": "filled,rounded", "color": "#666666", **font},
            edge_attr={"color": "#666666", "arrowsize": "0.7"},
        )
        bare = {"shape": "plaintext", "style": "", "width": "0", "height": "0"}
        for name, (lines, colour) in self.boxes.items():
            graph.node(name, literally(lines), **({"fillcolor": colour} if colour else bare))
        graph.edges(self.arrows)
        return graph

    def as_mermaid(self) -> Mermaid:
        def literally(line: str) -> str:
            # A label is Markdown and HTML, unless it gives characters by number. Even then, $$ would start a formula.
            line = line.replace("$", "$\N{ZERO WIDTH SPACE}")
            return "".join(letter if letter.isalnum() or letter in " ," else f"#{ord(letter)};" for letter in line)

        lines = [f"flowchart {self.direction}"]
        for name, (label, colour) in (self.boxes | ({"notes": (self.notes, None)} if self.notes else {})).items():
            lines.append(f'{name}("{"<br>".join(map(literally, label))}")')
            lines.append(
                f"style {name} " + (f"fill:{colour},stroke:#666,color:#000" if colour else "fill:none,stroke:none")
            )
        return Mermaid("\n".join([*lines, *(f"{source} --> {target}" for source, target in self.arrows)]) + "\n")


def _depth(entries: list[Entry]) -> int:
    depths: list[int] = []
    for entry in entries:
        depths.append(1 + max((depths[source] for source in entry.inputs if isinstance(source, int)), default=0))
    return max(depths)
