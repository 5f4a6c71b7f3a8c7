"""Turns NumPy's complaints about an op's arguments into PyTorch's exceptions."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning at the user's line, however many calls of ours lie between."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "microtorch":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, level)


def not_a_tensor(name: str, value: Any) -> TypeError:
    """The error for a list, array or the like where a tensor belongs."""
    if is_from_pytorch(value):
        return TypeError(f"{name}() was given a tensor of real PyTorch: convert it with microtorch.from_dlpack(...)")
    return TypeError(f"{name}() needs a Tensor, not {type(value).__name__}: convert it with torch.tensor(...)")


def is_from_pytorch(value: Any) -> bool:
    """Whether `value` is a tensor of PyTorch's own."""
    return any((kind.__module__, kind.__name__) == ("torch", "Tensor") for kind in type(value).__mro__)


def explain(name: str, arguments: Sequence[Any], error: Exception) -> Exception:
    """The exception to raise for `error`, which came out of the op `name`."""
    arrays = [argument for argument in arguments if hasattr(argument, "shape")]
    if isinstance(error, ValueError) and "broadcast" in str(error).lower():
        shapes = " and ".join(str(list(array.shape)) for array in arrays)
        return RuntimeError(
            f"{name}: shapes {shapes} do not broadcast. Counting from the last dimension, each pair of sizes must "
            "match or hold a 1; add a dimension with unsqueeze(), or reshape()"
        )
    if isinstance(error, (TypeError, AttributeError)):
        kinds = ", ".join(
            f"{argument.dtype} Tensor"
            if isinstance(getattr(argument, "dtype", None), np.dtype)
            else type(argument).__name__
            for argument in arguments
        )
        return TypeError(f"{name}() cannot take ({kinds}): {error}")
    return error
