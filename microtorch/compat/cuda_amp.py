"""`cuda.amp`: the older spelling of `amp`."""

import functools

from microtorch.compat import amp

GradScaler = functools.partial(amp.GradScaler, "cuda")


def autocast(enabled: bool = True, dtype: object = None, cache_enabled: bool = True) -> amp.autocast:
    return amp.autocast("cuda", dtype, enabled)
