"""Unpickling for `weights_only=False`: the file may name any class and call any function, except PyTorch's."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from typing import Any

from microtorch.nn.modules.module import Module
from microtorch.random import Generator
from microtorch.serialization import vocabulary, whole_modules
from microtorch.tensors import Tensor


def loads(data: bytes, load_storage: Callable[[Any], Any], **options: Any) -> Any:
    """The object that `data` describes."""
    unpickler: Any = _Unpickler(io.BytesIO(data), **options)
    unpickler.persistent_load = load_storage
    return unpickler.load()


def set_state(target: Any, state: Any) -> None:
    """Fill in a newly made object, as pickle's BUILD instruction does."""
    unpickler = _Unpickler(io.BytesIO())
    unpickler.stack = [target, state]
    unpickler.load_build()


class _Unpickler(pickle._Unpickler):
    """The unpickler written in Python: the one in C does not show an object's state before setting it."""

    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in vocabulary.NAMES:
            return vocabulary.NAMES[module, name]
        if vocabulary.is_pytorch(module):
            raise vocabulary.not_offered(repr(f"{module}.{name}"))
        return super().find_class(module, name)

    def load_build(self) -> None:
        target, state = self.stack[-2:]
        if isinstance(target, Tensor) and type(state) is tuple:
            vocabulary.fill_early_variable(target, self.stack.pop())
        elif isinstance(target, Generator) and type(state) is tuple:
            target.set_state(self.stack.pop()[-1])
        else:
            if isinstance(target, Module):
                self.stack[-1] = whole_modules.live_state(state)
            super().load_build()  # type: ignore[misc]

    dispatch = pickle._Unpickler.dispatch | {pickle.BUILD[0]: load_build}  # type: ignore[assignment]
