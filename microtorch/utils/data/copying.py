"""A worker's own copy of a data set: its state is copied, and the bulk of its data is shared."""

from __future__ import annotations

import collections
import copy
import functools
import random
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from microtorch.random import Generator, default_generator
from microtorch.tensors import Tensor
from microtorch.tensors.creation import from_numpy
from microtorch.utils.data.dataset import Dataset

_ROOM = 2**23  # an array of more bytes is shared; the items of a container divide this among them
_LEAST_ROOM = 2**10  # items left with less are too many to visit
# These stay themselves, since a worker puts its own state into them.
_GLOBAL_STREAMS = default_generator, *(getattr(draw, "__self__", None) for draw in (random.gauss, np.random.normal))


def private_copy(*values: Any, room: float = _ROOM) -> list[Any]:
    """Deep copies, but for large arrays, the items of long containers, and what cannot be copied, such as files."""
    copier = _Copier()
    return [copier.copy(value, room) for value in values]


class _Copier:
    def __init__(self) -> None:
        # Twins are kept by the id of the original, so that what was one object stays one.
        self.twins: dict[int, Any] = {id(stream): stream for stream in _GLOBAL_STREAMS}
        self.originals: list[Any] = []  # kept alive, or an id could be used again

    def copy(self, value: Any, room: float) -> Any:
        if value is None or isinstance(value, (int, float, str, bytes)):
            return value
        if id(value) not in self.twins:
            self.originals.append(value)
            self.twins[id(value)] = self._twin(value, room)
        return self.twins[id(value)]

    def _twin(self, value: Any, room: float) -> Any:
        if type(value) is np.ndarray:
            return _array(value, room)
        if type(value) is Tensor and value.device.type == "cpu" and not value.requires_grad:
            return self._fill(value, from_numpy(_array(value.numpy(), room)), vars(value), room)
        if isinstance(value, (Generator, np.random.Generator, np.random.RandomState)) or type(value) is random.Random:
            return copy.deepcopy(value)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, self.copy(value.__self__, room))
        if type(value) is functools.partial:
            function, args, keywords = (self.copy(part, room) for part in (value.func, value.args, value.keywords))
            return functools.partial(function, *args, **keywords)
        if isinstance(value, (list, dict, set, collections.deque)) or type(value) is tuple or _is_named_tuple(value):
            return self._container(value, room / max(len(value), 1))
        return self._instance(value, room * 0.9)  # shrinking ends the walk along a long chain of objects

    def _container(self, value: Any, room: float) -> Any:
        if isinstance(value, tuple):
            make = getattr(value, "_make", tuple)
            return value if room < _LEAST_ROOM else make(self.copy(item, room) for item in value)
        try:
            twin = self.twins[id(value)] = copy.copy(value)
            if room >= _LEAST_ROOM and not isinstance(value, set):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    twin[key] = self.copy(item, room)
        except (TypeError, KeyError):  # a subclass that is frozen, or that `copy` cannot make
            return value
        return twin

    def _instance(self, value: Any, room: float) -> Any:
        cls: Any = type(value)
        if cls is SimpleNamespace:
            return self._fill(value, SimpleNamespace(), vars(value), room)
        if not isinstance(value, Dataset) and (room < _LEAST_ROOM or not _is_plain(cls)):
            return value
        if hasattr(cls, "__del__"):  # the copy must not close files that the original still needs
            cls = type(cls.__name__, (cls,), {"__del__": lambda self: None})
        try:
            twin, state = object.__new__(cls), object.__getstate__(value)
        except TypeError:  # not written in Python
            return value
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        self._fill(value, twin, attributes or {}, room)
        for name, attribute in slots.items():
            object.__setattr__(twin, name, self.copy(attribute, room))
        return twin

    def _fill(self, original: Any, twin: Any, attributes: dict[str, Any], room: float) -> Any:
        self.twins[id(original)] = twin  # before its attributes, which may lead back to it
        for name, attribute in attributes.items():
            vars(twin)[name] = self.copy(attribute, room)
        return twin


def _array(array: np.ndarray, room: float) -> np.ndarray:
    if array.nbytes <= room:
        return array.copy("K")
    shared = array.view()
    shared.flags.writeable = False  # a write would reach the other workers, and later epochs
    return shared


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_make")


def _is_plain(cls: Any) -> bool:
    """Whether an instance is nothing but its attributes. Enums, tables, open archives and the like say otherwise."""
    special = ("__reduce__", "__reduce_ex__", "__getstate__", "__copy__", "__deepcopy__", "__del__")
    return cls is not object and all(getattr(cls, name, None) is getattr(object, name, None) for name in special)
