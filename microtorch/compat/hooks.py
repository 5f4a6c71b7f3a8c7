"""`utils.hooks`."""

from microtorch.extensions.hooks import RemovableHandle as RemovableHandle
