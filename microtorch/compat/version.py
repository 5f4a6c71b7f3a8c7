"""The version of PyTorch that microtorch follows."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any


def _comparing(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: str, other: Any) -> bool:
        text = ".".join(map(str, other)) if isinstance(other, (tuple, list)) else str(other)
        if not (release := re.match(r"v?(\d+(\.\d+)*)", text)):
            return compare(str(self), other)
        mine, theirs = ([*map(int, one.split(".")), 0, 0, 0][:4] for one in (self, release[1]))
        is_final = not re.match(r"[.-]?(a|b|rc|dev)", text[release.end() :])
        return compare((mine, True), (theirs, is_final))

    return method


class TorchVersion(str):
    """A string that compares as a version: "2.13.0" comes after "2.9", and after (2, 9)."""

    __lt__, __le__, __eq__ = _comparing(operator.lt), _comparing(operator.le), _comparing(operator.eq)
    __gt__, __ge__, __ne__ = _comparing(operator.gt), _comparing(operator.ge), _comparing(operator.ne)
    __hash__ = str.__hash__


__version__ = "2.13.0"
cuda = hip = None  # the toolkits that it was built with
debug = False
