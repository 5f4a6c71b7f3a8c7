"""Unpickling for `weights_only=False`: the file may name any class and call any function, except PyTorch's."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from typing import Any

from microtorch.nn.modules.module import Module
from microtorch.serialization import vocabulary, whole_modules


def loads(data: bytes, load_storage: Callable[[Any], Any], **options: Any) -> Any:
    """The object that `data` describes."""
    unpickler: Any = _Unpickler(io.BytesIO(data), **options)
    unpickler.persistent_load = load_storage
    return unpickler.load()


class _Unpickler(pickle._Unpickler):
    """The unpickler written in Python: the one in C does not show an object's state before setting it."""

    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in vocabulary.TORCH_NAMES:
            return vocabulary.TORCH_NAMES[module, name]
        if vocabulary.is_pytorch(module):
            raise vocabulary.not_offered(repr(f"{module}.{name}"))
        return super().find_class(module, name)

    def load_build(self) -> None:
        if isinstance(self.stack[-2], Module):
            self.stack[-1] = whole_modules.live_state(self.stack[-1])
        super().load_build()  # type: ignore[misc]

    dispatch = pickle._Unpickler.dispatch | {pickle.BUILD[0]: load_build}  # type: ignore[assignment]
