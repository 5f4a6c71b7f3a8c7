"""What must be known of arrays so that work on them can be put off, as `compile` does."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from microtorch.arrays import Array, memory

readers: set[Any] = set()  # whoever has put work off; each has a method `settle(array)`


def settle(array: Array = None) -> None:
    """Finish the work that depends on the memory of `array`, which is about to change; or all work, given None."""
    for reader in list(readers):
        reader.settle(array)


witnesses: set[Any] = set()  # whoever must know when Python reads values; each has a method `read()`


def for_reading(array: Array) -> Array:
    """`array`, whose values are about to become Python's."""
    for witness in list(witnesses) if witnesses else ():
        witness.read()
    return array


class Foreign(np.ndarray):
    """Marks memory that came from a user's NumPy array."""


loans_by_root: dict[int, list[weakref.ref[np.ndarray]]] = {}  # by the id of the memory's root


def borrowed(array: np.ndarray) -> np.ndarray:
    """A user's `array` again, as the owner of memory that NumPy can also reach."""
    return np.asarray(memoryview(array.view(Foreign)))  # type: ignore[arg-type]


def lent(array: np.ndarray) -> np.ndarray:
    """`array` again, for a user. NumPy can reach its memory for as long as the result, or a view of that, lives."""
    if readers:
        settle(array)
    key, alias = id(root(array)), memory.disowned(array)

    def returned(dead: weakref.ref[np.ndarray], lent: Any = loans_by_root) -> None:
        loans[:] = [loan for loan in loans if loan is not dead]
        if not loans:
            lent.pop(key, None)

    loans = loans_by_root.setdefault(key, [])
    loans.append(weakref.ref(alias, returned))
    return alias


def is_exposed(array: np.ndarray) -> bool:
    """Whether NumPy code could change `array` at any moment."""
    return (array.base is not None or bool(loans_by_root)) and (
        type(found := root(array)) is Foreign or id(found) in loans_by_root
    )


def root(array: Any) -> Any:
    """The object that holds the memory of `array`. Unlike `memory.owner`, this sees through `memory.disowned`."""
    while type(array) is not Foreign and (base := getattr(array, "base", None)) is not None:
        array = base.obj if type(base) is memoryview else base
    return array


class _Draws(threading.local):
    source: Callable[..., Array] | None = None  # if set, it is asked for random numbers, as `source(draw, count)`


draws = _Draws()
