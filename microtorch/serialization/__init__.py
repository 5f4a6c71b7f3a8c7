"""Checkpoints in PyTorch's `.pt` format: a zip archive of one pickle and the raw memory of its tensors."""

from microtorch.compat import unsupported as _unsupported
from microtorch.serialization.allowlist import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals
from microtorch.serialization.loading import get_unsafe_globals_in_checkpoint, load
from microtorch.serialization.saving import save

__all__ = [
    "save", "load", "safe_globals", "add_safe_globals", "get_safe_globals", "clear_safe_globals",
    "get_unsafe_globals_in_checkpoint",
]  # fmt: skip

_unsupported.explain_missing_names(__name__)
