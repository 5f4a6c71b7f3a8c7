"""The packages of the `vision` extra. They load on first use, so models and tensor transforms work without them."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any


def require(module: str, package: str, purpose: str) -> Any:
    """Import `module`, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {package}, from the vision extra: "
            'run `pip install ".[vision]"` in the microtorch checkout'
        ) from error


@functools.cache
def pillow(module: str = "Image") -> Any:
    """The module `PIL.<module>`."""
    return require(f"PIL.{module}", "Pillow", "Working with images")


def is_pil(value: Any) -> bool:
    """Whether `value` is a PIL image. There can be none until Pillow has been imported."""
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)
