"""The context in which an op's own code runs.

There, overflow gives inf and 0/0 gives nan without a warning, as in PyTorch. NumPy keeps that setting in a context
variable. Entering a copy of a prepared context costs a fraction of `with np.errstate(...)`, and is safe across
threads and nested calls.
"""

import contextvars

import numpy as np

# True within that context, where ops take and return plain arrays.
on_arrays = contextvars.ContextVar("on_arrays", default=False)

_prepared = contextvars.Context()
_prepared.run(np.seterr, all="ignore")
_prepared.run(on_arrays.set, True)

quiet = _prepared.copy  # use as quiet().run(function, *arguments)
