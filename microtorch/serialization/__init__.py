"""Checkpoints in PyTorch's `.pt` format: a zip archive of one pickle and the raw memory of its tensors."""

from microtorch.serialization.loading import load
from microtorch.serialization.saving import save

__all__ = ["save", "load"]
