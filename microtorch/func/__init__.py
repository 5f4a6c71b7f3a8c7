"""Transforms that turn a function into another: its gradient, its Jacobian, or itself for a whole batch."""

from microtorch.compat import unsupported as _unsupported
from microtorch.func.batching import *
from microtorch.func.derivatives import *
from microtorch.func.modules import *

_unsupported.explain_missing_names(__name__)
