"""A graph as text, one line for each value."""

from __future__ import annotations

from microtorch.tensors import Tensor
from microtorch.viz.sketch import Names, sketch


def text(tensor: Tensor, names: Names = None, max_nodes: int = 100) -> str:
    """The graph behind `tensor` as a table, in the order computed. `names` is a module, or a dict of tensors."""
    entries, notes = sketch(tensor, names, max_nodes)
    labels = [entry.name or f"%{place}" for place, entry in enumerate(entries)]
    rows = [("node", "shape", "value", "gradient")]
    for label, entry in zip(labels, entries):
        arguments = ", ".join(one if isinstance(one, str) else labels[one] for one in entry.inputs)
        rows.append((f"{label} = {entry.op}({arguments})" if entry.op else label, entry.shape, entry.value, entry.grad))
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, *(f"({note})" for note in notes)])
