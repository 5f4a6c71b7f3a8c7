"""A shortcut is a compiled path written out as plain Python. It does what the session would, several times as fast.

An input that was the same at each visit, as a parameter is, is pinned: it is recognised by identity, and needs no note.
The others are `taken`, by number, as (tensor, its array, node, root, the array to use).
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from microtorch.arrays import pending
from microtorch.compiler.capture import operands
from microtorch.compiler.capture.legs import EventWriter, StopWriter
from microtorch.compiler.capture.operands import INPUT, ITEMS, Inputs
from microtorch.compiler.capture.paths import Slot, Stop

_LARGEST_PINNED = 2**18  # bytes; a pin keeps its tensor alive, and saves too little to matter for a large one
_LONG_SERVICE = 4096  # paths; a shortcut that fails only after so many was worth its pins


class Waypoint:
    """A place, as one shortcut comes to it. `flush(closing)` gives False if it leaves that to the session."""

    __slots__ = ("place", "take", "flush", "pins", "descriptions")

    def __init__(self, place: Any, consider: Callable[..., Any]) -> None:
        self.place, self.take = place, consider
        is_pause = isinstance(place, Stop) and not place.is_last  # where only closing has anything to do
        self.flush: Callable[[bool], bool] = operator.not_ if is_pause else lambda closing: False
        self.pins: dict[int, tuple[Any, ...]] = {}  # as they would be taken
        self.descriptions: dict[int, tuple[Any, ...]] = {}  # of the inputs that are tensors

    def inputs(self, session: Any, taken: dict[Any, Any]) -> Inputs:
        """The path's inputs so far, as the session would have noted them."""
        inputs = Inputs(session)
        for number in range(self.place.input_count):
            tensor, own, node, root, array = self.pins.get(number) or taken[number]
            inputs.take(array, (tensor, own, node), root)
            if tensor is not None:
                inputs.known[id(tensor)] = self.descriptions[number]
        return inputs

    def uses(self, taken: dict[Any, Any], array: Any) -> bool:
        """As `Inputs.uses`."""
        found, count = pending.root(array), self.place.input_count if self.place else 0
        inputs = [*filter(None, taken.copy().values()), *(pin for number, pin in self.pins.items() if number < count)]
        return any(root == id(found) or (not root and pending.root(own) is found) for _, own, _, root, _ in inputs)


def note_visit(session: Any, end: Stop) -> None:
    """A path has ended that no shortcut covered. Now and then, write one from where it turned off."""
    sources, paths = session.inputs.sources[: end.input_count], session.policy.paths
    if end.steady is None or paths > end.last_miss + _LONG_SERVICE:
        tensors = {number: source[:2] for number, source in enumerate(sources) if source[0] is not None}
        end.steady, end.misses = {number: [*map(weakref.ref, pair)] for number, pair in tensors.items()}, 0
    else:
        end.steady = {
            number: seen for number, seen in end.steady.items() if all(a() is b for a, b in zip(seen, sources[number]))
        }
        end.misses += end.is_compiled
    end.last_miss = paths
    if end.misses.bit_count() == 1:
        session.shortcut_count += 1
        _write(session, end, end.steady)


def _write(session: Any, end: Stop, steady: Collection[int]) -> None:
    here, inputs = session.turned_off_at, session.inputs
    places, count = end.since(here.place), here.place.input_count if here.place else 0
    pins = {number: pin for number, pin in here.pins.items() if number < count}
    descriptions = {number: description for number, description in here.descriptions.items() if number < count}
    for event in places:
        for part in operands.operands_in((ITEMS, tuple, *getattr(event, "arguments", ()))):
            if type(part) is not Slot and part[0] is INPUT and (number := part[1]) not in descriptions:
                descriptions[number], (tensor, own, node) = part, inputs.sources[number]
                if number in steady and not part[-1] and _size(own) <= _LARGEST_PINNED:
                    pins[number] = tensor, own, node, inputs.roots[number], own
    writers: list[EventWriter | StopWriter] = []
    for place in places:
        there = Waypoint(place, session.consider)
        there.pins, there.descriptions = pins, descriptions
        writers.append((StopWriter if isinstance(place, Stop) else EventWriter)(session, here, there))
        here = there
    for writer in writers:
        writer.write()
    StopWriter(session, here, here).add_end()
    for writer in reversed(writers):  # so that it is whole before anything leads to it
        writer.add()


def _size(array: np.ndarray) -> int:
    return getattr(pending.root(array), "nbytes", _LARGEST_PINNED + 1)
