"""Array code runs in a context where overflow gives inf and 0/0 gives nan without a warning, as in PyTorch.

NumPy keeps that setting in a context variable. Entering a copy of a prepared context costs a small
fraction of `with np.errstate(...)`, and is safe across threads and nested calls.
"""

import contextvars

import numpy as np

# True while the engine runs an op or a derivative rule. Only there may an op be called on plain arrays.
inside_engine = contextvars.ContextVar("inside_engine", default=False)

_prepared = contextvars.Context()
_prepared.run(np.seterr, all="ignore")
_prepared.run(inside_engine.set, True)

quiet = _prepared.copy  # use as quiet().run(function, *arguments)
