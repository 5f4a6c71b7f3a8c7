"""Array mode: the context in which an op's own code, and its derivative, runs.

There, ops take and return plain arrays, and overflow gives inf and 0/0 gives nan without a warning, as in PyTorch.
NumPy keeps that setting in a context variable. Entering a copy of a prepared context costs a fraction of
`with np.errstate(...)`, and is safe across threads and nested calls.
"""

import contextvars
from typing import Any

from numpy import asarray, generic, setbufsize, seterr

_is_on = contextvars.ContextVar("array_mode", default=False)
_prepared = contextvars.Context()
_prepared.run(seterr, all="ignore")
_prepared.run(setbufsize, 1024)  # NumPy copies rows shorter than its buffer, which doubles the time of a broadcast
_prepared.run(_is_on.set, True)

array_mode = _prepared.copy  # use as array_mode().run(function, *arguments)
in_array_mode = _is_on.get


def as_array(value: Any) -> Any:
    """`value`, with a NumPy scalar made into a 0-d array. A scalar could not be changed in place."""
    return asarray(value) if isinstance(value, generic) else value
