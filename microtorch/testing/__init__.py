"""Tools for testing tensor code. `check_gradients` and `strategies` need hypothesis, which is imported on first use."""

import importlib
from typing import TYPE_CHECKING

from microtorch.testing.comparison import assert_close as assert_close

if TYPE_CHECKING:
    from microtorch.testing.properties import check_gradients as check_gradients
    from microtorch.testing.strategies import broadcastable_shapes as broadcastable_shapes
    from microtorch.testing.strategies import broadcastable_tensors as broadcastable_tensors
    from microtorch.testing.strategies import shapes as shapes
    from microtorch.testing.strategies import tensors as tensors
else:

    def __getattr__(name: str) -> object:
        if name == "check_gradients":
            return importlib.import_module("microtorch.testing.properties").check_gradients
        if name in ("shapes", "broadcastable_shapes", "tensors", "broadcastable_tensors"):
            return getattr(importlib.import_module("microtorch.testing.strategies"), name)
        raise AttributeError(f"module 'microtorch.testing' has no attribute {name!r}")
