"""Pickling an object as PyTorch would, with its names for tensors, and their memory left out."""

from __future__ import annotations

import codecs
import io
import pickle
from collections import OrderedDict
from typing import Any

from microtorch.arrays import Array, devices
from microtorch.arrays.shapes import Size
from microtorch.nn.modules.module import Module
from microtorch.nn.parameter import Parameter
from microtorch.random import Generator
from microtorch.serialization import storages, vocabulary, whole_modules
from microtorch.serialization.storages import Storage
from microtorch.tensors import Tensor, interchange

_TORCH_NAMES = {id(value): name for name, value in vocabulary.TORCH_NAMES.items()}


class _Gap(tuple[Array, bool]):
    """A tensor's array and `requires_grad`. Its storage is known only when all tensors have been seen."""


def dumps(obj: Any, protocol: int) -> tuple[bytes, list[Storage]]:
    """The pickle of `obj`, and the storages that it refers to."""
    pickler = _Pickler(protocol, whole_modules.public_names() | _TORCH_NAMES)
    pickler.save(obj)
    outline = pickler.output.getvalue()

    filler = _Pickler(protocol, _TORCH_NAMES)
    filler.fast = True  # no memo, whose numbers would clash with those of the outline
    filler.output.write(pickle.PROTO + bytes([protocol]))
    places, copied = storages.assign([array for _, (array, _) in pickler.gaps]), 0
    for (position, (array, requires_grad)), (storage, offset) in zip(pickler.gaps, places):
        filler.output.write(outline[copied:position])
        filler.save((storage, offset, array.shape, storages.strides_of(array), requires_grad, OrderedDict()))
        copied = position
    filler.output.write(outline[copied:] + pickle.STOP)
    return filler.output.getvalue(), list({storage.key: storage for storage, _ in places}.values())


class _Pickler(pickle._Pickler):
    """The pickler written in Python: the one in C would import `torch` to check each name."""

    proto: int

    def __init__(self, protocol: int, names: dict[int, tuple[str, str]]) -> None:
        self.output, self.names = io.BytesIO(), names
        self.gaps: list[tuple[int, _Gap]] = []
        super().__init__(self.output, protocol)

    def persistent_id(self, obj: Any) -> Any:
        return obj.persistent_id() if type(obj) is Storage else None

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if type(obj) is _Gap:
            self.gaps.append((self.output.tell(), obj))
        elif id(obj) in self.names:
            module, name = self.names[id(obj)]
            self.output.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            return _reduce_tensor(obj)
        if isinstance(obj, Module):
            parts = obj.__reduce_ex__(self.proto)
            return (*parts[:2], whole_modules.saved_state(parts[2]), *parts[3:]) if len(parts) > 2 else parts
        if type(obj) in vocabulary.RESULT_REBUILDERS:
            return vocabulary.RESULT_REBUILDERS[type(obj)], (tuple(obj), {})
        if type(obj) is Generator:
            return Generator, (obj.device,), (obj.initial_seed(), None, obj.get_state())
        if type(obj) is Size:
            return Size, (tuple(obj),)
        if type(obj) is devices.device:
            return devices.device, (obj.type,) if obj.index is None else (obj.type, obj.index)
        if type(obj) is bytes and not obj:  # pickle's own way, `bytes()`, is not on PyTorch's list
            return codecs.encode, ("", "latin1")
        return NotImplemented


def _reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    attributes = interchange.attributes(tensor)
    if type(tensor) is Parameter:
        arguments: tuple[Any, ...] = tensor.detach(), tensor.requires_grad, OrderedDict()
        if attributes:
            return vocabulary.rebuild_parameter_with_attributes, (*arguments, attributes)
        return vocabulary.rebuild_parameter, arguments
    array = tensor._array
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):  # the format has no such strides
        array = array.copy()
    gap = _Gap((array, tensor.requires_grad))
    if attributes or type(tensor) is not Tensor:
        return vocabulary.rebuild_with_class, (vocabulary.rebuild_tensor, type(tensor), gap, attributes)
    return vocabulary.rebuild_tensor, gap
