"""Watching one call of a pure function, for all that a replay must do besides running its path."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from microtorch.arrays import pending
from microtorch.compiler.capture.deferred import Deferred
from microtorch.compiler.capture.paths import Slot, Stop
from microtorch.engine.graph import this_thread
from microtorch.nn.modules import module as modules
from microtorch.tensors import Tensor

_OPERATORS = """add radd sub rsub mul rmul truediv rtruediv floordiv rfloordiv mod rmod pow rpow neg pos abs round
lt le gt ge eq ne bool int float trunc floor ceil format repr"""


class Item:
    """What `.item()` gives meanwhile. A replay can return it, but cannot do Python's arithmetic on it."""

    plain: float
    witness: Witness
    stop: Stop
    number: int


def _item_class(kind: type) -> Any:
    def noting(name: str) -> Callable[..., Any]:
        def method(self: Any, *args: Any) -> Any:
            self.witness.doubts("it computes with, or branches on, a number from .item()")
            return getattr(kind, name)(self, *args)

        return method

    methods = {f"__{name}__": noting(f"__{name}__") for name in _OPERATORS.split()}
    return type(kind.__name__, (kind, Item), methods | {"__hash__": kind.__hash__})


_ITEMS = {kind: _item_class(kind) for kind in (int, float)}


class Witness:
    """After `watch`, `end` is where the call's one path ended; or None if a replay could not stand for the call."""

    def __init__(self, known_leaves: list[Any]) -> None:
        self.grads_before = {id(leaf): leaf._grad for leaf in known_leaves}
        self.recording, self.mode_changes = this_thread.recording, modules.mode_changes
        self.items: list[Any] = []
        self.optimizers: dict[int, Any] = {}  # by the number of the input that holds their learning rates
        self.leaves: list[Any] = []
        self.end: Stop | None = None
        self.doubt: str | None = None
        self.is_spoilt = self.is_refused = False

    def watch(self, session: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call `function`, and return its result."""
        self.args, self.kwargs, self.session = args, kwargs, session
        self.tensors_given = [one for one in _leaves([args, kwargs]) if isinstance(one, Tensor)]
        session.depth += 1
        try:
            session.enter()
            session.witness, pending.draws.source = self, self.draw
            pending.witnesses.add(self)
            pending.readers.add(session)  # so that it hears of writes that are no event
            result = function(*args, **kwargs)
            if session.place is not None and not self.is_spoilt:
                self.finish(session, result)
        finally:
            session.witness, pending.draws.source, session.depth = None, None, session.depth - 1
            pending.witnesses.discard(self)
            session.exit()
            if session.place is None:
                pending.readers.discard(session)
        return _changed(result, _plain) if self.items else result

    def finish(self, session: Any, result: Any) -> None:
        session.flush()
        self.inputs = session.inputs.copy()
        self.leaves = [self.inputs.sources[number][0] for number in self.inputs.leaves]
        self.grads_after = [_slot_for(leaf._grad) for leaf in self.leaves]
        self.result, self.mode_changes = _changed(result, _slot_for), modules.mode_changes
        returned = {id(one) for one in _leaves(result)}
        if any(id(item) not in returned for item in self.items):
            self.doubts("it calls .item() other than to return the number")
        if session.stop is not None and session.stop.is_end and not self.is_spoilt:
            self.end = session.stop

    def constants(self) -> list[Any]:
        """The Python values in the result, other than those from `.item()`."""
        return [one for one in _leaves(self.result) if not isinstance(one, (Item, Slot, Tensor))]

    def doubts(self, reason: str) -> None:
        self.is_spoilt, self.doubt = True, self.doubt if self.is_spoilt else reason

    def item(self, value: Any, stop: Stop, number: int) -> Any:
        """Called with what `.item()` gives for a deferred tensor."""
        if type(value) not in _ITEMS:
            self.doubts("it branches on a tensor's values")
            return value
        item = _ITEMS[type(value)](value)
        item.plain, item.witness, item.stop, item.number = value, self, stop, number
        self.items.append(item)
        return item

    def plain(self, arguments: Any) -> Any:
        """An event's arguments, with ordinary numbers in them."""
        if not any(isinstance(one, Item) for one in _leaves(arguments)):
            return arguments
        self.doubts("it gives an op a number from .item()")
        return _changed(arguments, _plain)

    def read(self) -> None:
        """Called when Python reads the values of an ordinary tensor."""
        if not self.session.is_busy and self.session.is_own_thread():
            self.doubts("it reads a tensor's values in Python")

    def draw(self, draw: Callable[[int], Any], count: int) -> Any:
        self.doubts("it draws random numbers in a way that is not compiled")
        return draw(count)


def _plain(value: Any) -> Any:
    return value.plain if isinstance(value, Item) else value


def _slot_for(value: Any) -> Any:
    return value._mt_slot if type(value) is Deferred else value


def _leaves(value: Any) -> list[Any]:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, (tuple, list)) else None
    return [value] if items is None else [leaf for item in items for leaf in _leaves(item)]


def _changed(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with each of its `_leaves` changed."""
    if isinstance(value, dict):
        changed = copy.copy(value)
        changed.update({key: _changed(item, change) for key, item in value.items()})
        return changed
    if isinstance(value, (tuple, list)):
        return getattr(value, "_make", type(value))([_changed(item, change) for item in value])
    return change(value)
