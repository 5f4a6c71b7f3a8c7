"""When each block of memory was last changed in place.

A node saves arrays, not copies of them. If one is overwritten before the backward pass, its rule would quietly give
a wrong gradient. So every in-place write stamps the memory with the time, and the pass compares that with the time
of the node. The stamp belongs to the memory, so it is shared by all the tensors that show it.
"""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

from microtorch.arrays import Array, memory
from microtorch.engine.graph import Node, tick


class _Version(weakref.ref[Array]):
    """The time of the last write to one array's memory. It is forgotten along with the array."""

    __slots__ = ("time",)
    time: int


_versions: dict[int, _Version] = {}
last_write = 0  # to any memory: a newer node needs no check


def version_of(array: Array) -> _Version:
    """The record of writes to the memory of `array`."""
    owner = array if array.base is None else memory.owner(array)
    version = _versions.get(id(owner))
    if version is None:
        version = _versions[id(owner)] = _Version(owner, partial(_versions.pop, id(owner)))
        version.time = 0
    return version


def stamp(array: Array) -> Array:
    """Note that `array` is being changed in place, and return it."""
    global last_write
    (_versions.get(id(array)) or version_of(array)).time = now = tick()
    if now > last_write:  # another thread may have been quicker
        last_write = now
    return array


def time_of(array: Array) -> int:
    """When the memory of `array` was last written; 0 if it never was."""
    version = _versions.get(id(memory.owner(array)))
    return 0 if version is None else version.time


def changed_since(node: Node, value: Any) -> bool:
    """Whether `value` is an array that has been written since `node` was made."""
    return hasattr(value, "strides") and time_of(value) > node.time


def require_unchanged(node: Node) -> None:
    """Raise if an array that `node` saved has been overwritten."""
    for value in node.saved:
        # Most arrays own their memory and have never been written, which is quick to see.
        if (id(value) in _versions or getattr(value, "base", None) is not None) and changed_since(node, value):
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace operation: "
                f"a {value.dtype} tensor of shape {list(value.shape)} that {node.name()} saved. Write `x = x + y` "
                "instead of `x += y`, or change a .clone()"
            )
