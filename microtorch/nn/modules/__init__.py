"""Layers and losses, as classes that hold their parameters and settings."""

import importlib
from typing import TYPE_CHECKING

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """PyTorch's own files, and the layers themselves, are found here too."""
        from microtorch import nn
        from microtorch.compat import paths

        if name in paths.LAYER_FILES:
            return importlib.import_module(f"{__name__}.{name}")
        if name[:1].isupper():
            return getattr(nn, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
