"""The classes and functions that a user lets `load` call, without trusting the whole file."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from microtorch.serialization import whole_modules

Entry = Callable[..., Any] | tuple[Callable[..., Any], str]  # with a name, if files call it by another than its own

_entries: list[Entry] = []


def add_safe_globals(safe_globals: Iterable[Entry]) -> None:
    """Let any file call these classes and functions, with any arguments."""
    _entries.extend(_checked(safe_globals))


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Entry]) -> Iterator[None]:
    """`add_safe_globals`, within a `with` block."""
    added = _checked(safe_globals)
    _entries.extend(added)
    try:
        yield
    finally:
        for entry in added:
            if entry in _entries:
                _entries.remove(entry)  # once: an outer block may have added it too


def get_safe_globals() -> list[Entry]:
    """What has been added."""
    return list(dict.fromkeys(_entries))


def clear_safe_globals() -> None:
    """Forget all that has been added."""
    _entries.clear()


def by_name() -> dict[str, Any]:
    """What has been added, by each dotted name that a file may have for it."""
    found = dict(map(_named, _entries))
    public = whole_modules.public_names() if found else {}
    return found | {".".join(public[id(value)]): value for value in found.values() if id(value) in public}


def _checked(entries: Iterable[Entry]) -> list[Entry]:
    listed = list(entries)
    for entry in listed:
        _named(entry)
    return listed


def _named(entry: Any) -> tuple[str, Any]:
    if isinstance(entry, tuple) and len(entry) == 2 and callable(entry[0]) and isinstance(entry[1], str):
        return entry[1], entry[0]
    if not callable(entry) or not hasattr(entry, "__qualname__"):
        raise TypeError(f'a safe global is a class, a function, or a pair of one and its "module.name", not {entry!r}')
    return f"{entry.__module__}.{entry.__qualname__}", entry
