"""Loading a state dict: each module takes its own entries, and all is undone if any is refused."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from microtorch.extensions.grad_mode import no_grad
from microtorch.nn.modules import members
from microtorch.nn.modules.overriding import overrides
from microtorch.nn.modules.undoing import all_or_nothing
from microtorch.nn.parameter import Parameter
from microtorch.tensors import Tensor

if TYPE_CHECKING:
    from microtorch.nn.modules.module import Module

EXTRA, ASSIGN = "_extra_state", "assign_to_params_buffers"


class IncompatibleKeys(NamedTuple):
    """The keys that the state dict lacked, and those that the module had no use for."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def saved_tensors(module: Module) -> dict[str, Tensor]:
    """The parameters and persistent buffers of `module` itself."""
    tensors = members.present(module, "_parameters") + members.present(module, "_buffers")
    return {name: tensor for name, tensor in tensors if name not in members.table(module, members.UNSAVED)}


def load(root: Module, given: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """Hand `root`, and each module below it, its part of `given`."""
    if not isinstance(given, Mapping):
        raise TypeError(f"load_state_dict needs a dict, not a {type(given).__name__}: pass model.state_dict()")
    keys, metadata = IncompatibleKeys([], []), getattr(given, "_metadata", None) or {}
    problems: list[str] = []

    def visit(module: Module, entries: dict[str, Any], prefix: str) -> None:
        own = metadata.get(prefix[:-1], {})
        module._load_from_state_dict(entries, prefix, {**own, ASSIGN: True} if assign else own, True, *keys, problems)
        for name, child in members.present(module, "_modules"):
            start = f"{prefix}{name}."
            visit(child, {key: value for key, value in entries.items() if key.startswith(start)}, start)

    # Copied first, since a value may share memory with a tensor that is about to be overwritten.
    copies: Any = OrderedDict(
        (str(key), value.detach().clone() if isinstance(value, Tensor) and not assign else value)
        for key, value in given.items()
    )
    copies._metadata = metadata
    with all_or_nothing(root, with_values=True):
        visit(root, copies, "")
        problems[:0] = [
            f"{kind} key(s) in state_dict: {', '.join(map(repr, names))}."
            for kind, names in zip(("Missing", "Unexpected"), keys)
            if strict and names
        ]
        if problems:
            heading = f"Error(s) in loading state_dict for {type(root).__name__}; nothing was changed:"
            raise RuntimeError("\n\t".join([heading, *problems]))
    return keys


def load_own(
    module: Module, entries: Mapping[str, Any], prefix: str, assign: bool, problems: list[str]
) -> IncompatibleKeys:
    """Take the entries that belong to `module` itself. Those of its children are left for them."""
    tensors = saved_tensors(module)
    for name, tensor in tensors.items():
        if prefix + name not in entries:
            continue
        value = entries[prefix + name]
        if problem := _misfit(tensor, value, prefix + name):
            problems.append(problem)
        elif not assign:
            with no_grad():
                tensor.copy_(value.reshape(tensor.shape))
        elif isinstance(tensor, Parameter):
            kept = value if isinstance(value, Parameter) else Parameter(value.reshape(tensor.shape), False)
            setattr(module, name, kept.requires_grad_(tensor.requires_grad))
        else:
            setattr(module, name, value)
    expected = [prefix + name for name in tensors]
    if overrides(module, "set_extra_state"):
        expected.append(prefix + EXTRA)
        if prefix + EXTRA in entries:
            module.set_extra_state(entries[prefix + EXTRA])
    children = tuple(f"{prefix}{name}." for name, _ in members.present(module, "_modules"))
    own = [key for key in entries if key.startswith(prefix) and not key.startswith(children)]
    return IncompatibleKeys(
        [key for key in expected if key not in entries], [key for key in own if key not in expected]
    )


def _misfit(tensor: Tensor, value: Any, key: str) -> str | None:
    """Why `value` cannot take the place of `tensor`, if it cannot."""
    if not isinstance(value, Tensor):
        return f"{key!r} must be a Tensor, not a {type(value).__name__}."
    if value.shape != tensor.shape and (value.shape, tensor.shape) != ((1,), ()):
        return f"size mismatch for {key}: {list(value.shape)} in the state_dict, {list(tensor.shape)} here."
    return None
