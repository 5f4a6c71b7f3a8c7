"""Remembering Python's state before a dry run, to see whether the run changed it, and to put it back."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

ABSENT = object()


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, float, str, bytes) and a == b)


def _flattened(mapping: Mapping[Any, Any]) -> list[Any]:
    return [part for pair in mapping.items() for part in pair]


class Snapshot:
    """Places that can change. Each has a label, a function that lists what it holds, and one that restores that."""

    def __init__(self) -> None:
        self.places: list[tuple[str, Callable[[], list[Any]], Callable[[list[Any]], Any], list[Any]]] = []

    def _add(self, label: str, read: Callable[[], list[Any]], write: Callable[[list[Any]], Any]) -> None:
        self.places.append((label, read, write, read()))

    def restore(self) -> str | None:
        """Undo every change, and return the label of one."""
        changed = None
        for label, read, write, before in self.places:
            now = read()
            if len(now) != len(before) or not all(map(_same, now, before)):
                write(before)
                changed = changed or label
        return changed

    def container(self, container: Any, label: str) -> None:
        def refill(items: list[Any]) -> None:
            container.clear()
            if isinstance(container, dict):
                container.update(zip(items[::2], items[1::2]))
            else:
                (container.update if isinstance(container, set) else container.extend)(items)

        self._add(label, lambda: _flattened(container) if isinstance(container, dict) else list(container), refill)

    def key(self, mapping: dict[str, Any], key: str, label: str) -> None:
        def write(before: list[Any]) -> Any:
            return mapping.pop(key) if before[0] is ABSENT else operator.setitem(mapping, key, before[0])

        self._add(label, lambda: [mapping.get(key, ABSENT)], write)

    def attribute(self, owner: Any, name: str, label: str) -> None:
        def read() -> list[Any]:
            try:
                return [getattr(owner, name)]
            except (AttributeError, ValueError):  # an empty slot or cell
                return [ABSENT]

        def write(before: list[Any]) -> None:
            if before[0] is ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, before[0])

        self._add(label, read, write)

    def namespace(self, cls: type, label: str) -> None:
        def write(before: list[Any]) -> None:
            members = dict(zip(before[::2], before[1::2]))
            for name in {*vars(cls), *members}:
                if name not in members:
                    delattr(cls, name)
                elif vars(cls).get(name, ABSENT) is not members[name]:
                    setattr(cls, name, members[name])

        self._add(f"the class of {label}", lambda: _flattened(vars(cls)), write)

    def array(self, array: np.ndarray, label: str) -> None:
        def write(before: list[Any]) -> None:
            array[...] = np.frombuffer(before[0], array.dtype).reshape(array.shape)

        self._add(label, lambda: [array.tobytes()], write)
