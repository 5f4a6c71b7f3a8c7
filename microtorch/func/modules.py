"""A module as a function of its parameters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from microtorch.nn.modules import members
from microtorch.nn.modules.module import Module
from microtorch.ops import stack
from microtorch.tensors import Tensor

__all__ = ["functional_call", "stack_module_state"]

Named = dict[str, Tensor]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Named | Sequence[Named],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with the given tensors in place of its parameters and buffers of the same names.

    With `tie_weights`, a tensor that the module holds under several names is replaced under all of them. With
    `strict`, the names must be exactly the module's.
    """
    given = _merged(parameter_and_buffer_dicts)
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    replacements = _tied(given, own) if tie_weights else dict(given)
    if strict and replacements.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - replacements.keys()), sorted(replacements.keys() - own.keys())
        raise RuntimeError(f"functional_call with strict=True: missing keys {missing}, unexpected keys {unexpected}")
    originals: list[tuple[str, Any]] = []
    try:
        for name, tensor in replacements.items():
            originals.append((name, _swap(module, name, tensor)))
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        left = {name: _swap(module, name, original) for name, original in originals[::-1]}
        if given is parameter_and_buffer_dicts:  # the module may have assigned a new tensor to a buffer
            given.update({name: left[name] for name in given if name in left and name in own})


def _merged(dicts: Any) -> Named:
    if not isinstance(dicts, dict):
        if not isinstance(dicts, (list, tuple)) or not all(isinstance(one, dict) for one in dicts):
            raise ValueError("functional_call needs a dict of tensors, such as dict(model.named_parameters())")
        if repeated := [name for name, count in Counter(name for one in dicts for name in one).items() if count > 1]:
            raise ValueError(f"{repeated} are in more than one of the dicts given to functional_call")
        dicts = {name: tensor for one in dicts for name, tensor in one.items()}
    for name, tensor in dicts.items():
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"functional_call needs a Tensor for {name!r}, not {type(tensor).__name__}")
    return dicts


def _tied(given: Named, own: Named) -> Named:
    chosen: dict[int, Tensor] = {}
    for name in given.keys() & own.keys():
        if chosen.setdefault(id(own[name]), given[name]) is not given[name]:
            raise ValueError(f"{name!r} is tied to a name that got another tensor: give one, or tie_weights=False")
    return given | {name: chosen[id(tensor)] for name, tensor in own.items() if id(tensor) in chosen}


_ABSENT = object()


def _swap(module: Module, path: str, value: Any) -> Any:
    """Put `value` at the dotted `path`, and return what was there."""
    *parents, name = path.split(".")
    for parent in parents:
        module = members.look_up(module, parent)
    if kind := members.kind_of(module, name):
        before = members.look_up(module, name)
        members.put(module, kind, name, value)
        return before
    before = vars(module).pop(name, _ABSENT)
    if value is not _ABSENT:
        vars(module)[name] = value
    return before


def stack_module_state(models: Sequence[Module]) -> tuple[Named, Named]:
    """The parameters and the buffers of like models, each stacked along a new first dimension, for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state needs one or more models, of one class and in one mode")
    parameters = _stacked([dict(model.named_parameters()) for model in models])
    return parameters, _stacked([dict(model.named_buffers()) for model in models])


def _stacked(dicts: list[Named]) -> Named:
    return {
        name: stack([one[name].detach() for one in dicts]).requires_grad_(first.requires_grad)
        for name, first in dicts[0].items()
    }
