"""Loading a state dict: check everything, then copy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from microtorch.engine.grad_mode import no_grad
from microtorch.engine.inplace import require_writable
from microtorch.tensors import Tensor


class IncompatibleKeys(NamedTuple):
    """The keys that the state dict lacked, and those that the module had no use for."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def load(owner: str, own: Mapping[str, Tensor], given: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    """Copy the tensors of `given` into those of `own`."""
    if not isinstance(given, Mapping):
        raise TypeError(f"load_state_dict needs a dict, not a {type(given).__name__}: pass model.state_dict()")
    # Older checkpoints have no batch counter, and PyTorch loads them.
    missing = [key for key in own if key not in given and not key.endswith("num_batches_tracked")]
    keys = IncompatibleKeys(missing, [key for key in given if key not in own])
    problems = [
        f"{kind} key(s) in state_dict: {', '.join(map(repr, names))}."
        for kind, names in zip(("Missing", "Unexpected"), keys)
        if strict and names
    ]
    pairs = {key: (tensor, given[key]) for key, tensor in own.items() if key in given}
    for key, (tensor, value) in pairs.items():
        if not isinstance(value, Tensor):
            problems.append(f"{key!r} must be a Tensor, not a {type(value).__name__}.")
        elif value.shape != tensor.shape and (value.shape, tensor.shape) != ((1,), ()):
            problems.append(
                f"size mismatch for {key}: {list(value.shape)} in the state_dict, {list(tensor.shape)} here."
            )
    if problems:
        raise RuntimeError(
            "\n\t".join([f"Error(s) in loading state_dict for {owner}; nothing was changed:", *problems])
        )

    with no_grad():
        # Copied first, since a value may share memory with a tensor that is about to be overwritten.
        staged = [(tensor, value.to(tensor, copy=True).reshape(tensor.shape)) for tensor, value in pairs.values()]
        for tensor, _ in staged:
            require_writable(tensor._array)
        for tensor, value in staged:
            tensor.copy_(value)
    return keys
