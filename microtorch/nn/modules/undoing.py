"""Putting a module back as it was, if a change to it fails part of the way through.

Loading and moving run the methods of subclasses, which may do anything. So they cannot be checked beforehand.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from microtorch.engine import versions
from microtorch.nn.modules import members
from microtorch.nn.modules.overriding import overrides
from microtorch.nn.parameter import UninitializedParameter
from microtorch.tensors import Tensor

if TYPE_CHECKING:
    from microtorch.nn.modules.module import Module


@contextlib.contextmanager
def all_or_nothing(root: Module, with_values: bool) -> Iterator[None]:
    """If the block raises, restore the attributes of `root` and all below it; if `with_values`, their contents too."""
    with contextlib.ExitStack() as undo:
        tensors: dict[int, Tensor] = {}
        for module in root.modules():
            held = [value for name in ("_parameters", "_buffers") for _, value in members.present(module, name)]
            for value in (vars(module), *vars(module).values(), *held):
                if isinstance(value, Tensor):
                    tensors[id(value)] = value
                elif type(value) in (dict, list, set):
                    undo.callback(_refill, value, value.copy())
            if with_values and overrides(module, "set_extra_state"):
                with contextlib.suppress(Exception):  # it may have none to give until it has been loaded
                    undo.callback(module.set_extra_state, copy.deepcopy(module.get_extra_state()))
        for tensor in tensors.values():
            undo.callback(_put_back, tensor, type(tensor), tensor.detach(), tensor._grad)
            if with_values:
                written = versions.version_of(tensor._array).time
                undo.callback(_write_back, tensor.detach(), tensor.detach().to("cpu", copy=True), written)
        yield
        undo.pop_all()


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(items)


def _put_back(tensor: Tensor, kind: type[Tensor], data: Tensor, grad: Tensor | None) -> None:
    if kind is UninitializedParameter:
        tensor.__class__ = kind
    tensor.data, tensor._grad = data, grad


def _write_back(data: Tensor, values: Tensor, written: int) -> None:
    with contextlib.suppress(RuntimeError):  # memory that refuses this write has refused the others too
        data.copy_(values)
    versions.version_of(data._array).time = written  # a graph that saved these values is good again
