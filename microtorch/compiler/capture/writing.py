"""Writing plain Python for a compiled path, which shortcuts and pure functions both do."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from microtorch.arrays import pending
from microtorch.arrays.stream import Generator
from microtorch.engine import versions
from microtorch.engine.graph import this_thread, tick
from microtorch.tensors import Tensor

_NAMES = {"Tensor": Tensor, "ndarray": np.ndarray, "this_thread": this_thread, "versions": versions, "tick": tick}


class Writer:
    """A function in the making: what it tests, what it then does, and the values that it names."""

    def __init__(self, **scope: Any) -> None:
        self.scope = scope | _NAMES | {"root": pending.root, "__name__": __name__}  # so that warnings look past it
        self.guards: list[str] = []
        self.body: list[str] = []

    def name(self, value: Any) -> str:
        self.scope[name := f"c{len(self.scope)}"] = value
        return name

    def function(self, template: str, **parts: Any) -> Any:
        """The function `written` of `template`, in which `{body}` stands on a line of its own."""
        indent = "\n" + template.partition("{body}")[0].rpartition("\n")[2]
        guards, body = " and ".join(self.guards) or "True", indent.join(self.body)
        exec(template.format(guards=guards, body=body, **parts), self.scope)
        return self.scope.pop("written")

    def drawing(self, draw: Any, count: int) -> str:
        """An expression for `draw(count)`."""
        from microtorch.compiler.codegen import twister  # imports Numba

        quicker = {Generator._words: twister.words, Generator._pairs: twister.pairs}.get(draw.__func__)
        if quicker is not None and count >= 1024:
            return f"{self.name(quicker)}({self.name(draw.__self__)}, {count})"
        return f"{self.name(draw)}({count})"

    def guard_layout(self, array: str, source: str, shape: Any, strides: Any, dtype: np.dtype) -> None:
        self.guards += [f"type({array} := {source}) is ndarray", f"{array}.dtype == {self.name(dtype)}"]
        self.guards += [f"{array}.shape == {shape}", f"{array}.strides == {strides}"]

    def stamp(self, arrays: Iterable[np.ndarray]) -> None:
        """`versions.stamp`, at the time `now`, for arrays that are the same at each call."""
        if times := [f"{self.name(versions.version_of(array))}.time = " for array in arrays]:
            self.body += ["".join(times) + "now", "if now > versions.last_write: versions.last_write = now"]
