"""Writing conditions as Python statements, so that checking them at each call is quick."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from microtorch.compiler.program import Refusal

_MOST_LINES = 50_000
_FUNCTION = """\
def run(args, kwargs):
    try:
        {conditions}
    except (AttributeError, LookupError, TypeError, ValueError):
        return {miss}
    {body}
"""


@dataclass(frozen=True)
class Miss:
    """What a replay returns instead of a result when it does not apply."""

    reason: str


class Conditions:
    """`lines` of Python that return a Miss unless every condition holds. They need the names in `scope`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {"is_": operator.is_}

    def constant(self, value: Any) -> str:
        """A name by which the lines can refer to `value`."""
        name = f"c{len(self.scope)}"
        self.scope[name] = value
        return name

    def variable(self, source: str) -> str:
        """A name for what the expression `source` gives, at each call."""
        if source.isidentifier():
            return source
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {source}")
        return name

    def require(self, condition: str, label: str) -> None:
        """Miss unless the expression `condition` is true. `label` tells the user what it is about."""
        if len(self.lines) > _MOST_LINES:
            raise Refusal(f"it can reach more than {_MOST_LINES:,} Python values, such as {label}")
        miss = self.constant(Miss(f"{label} keeps changing"))
        self.lines.append(f"if not ({condition}): return {miss}")

    def require_same(self, source: str, value: Any, label: str) -> None:
        """Miss unless the expression `source` gives the very object `value`."""
        self.require(f"{source} is {self.constant(value)}", label)

    def require_distinct(self, names: list[str], label: str) -> None:
        """Miss if two of these variables hold the same object."""
        if len(names) > 1:
            identities = ", ".join(f"id({name})" for name in names)
            self.require(f"len({{{identities}}}) == {len(names)}", label)

    def function(self, body: list[str]) -> Callable[[Any, Any], Any]:
        """A function of `args` and `kwargs` that checks the conditions, and then runs the lines in `body`."""
        miss = self.constant(Miss("what it reads keeps changing"))
        text = _FUNCTION.format(conditions="\n        ".join(self.lines), miss=miss, body="\n    ".join(body))
        exec(compile(text, "<microtorch.compile>", "exec"), self.scope)
        return self.scope.pop("run")
