"""`autograd.profiler`, which programs may mention but not switch on. Python's own profilers see every op."""

import contextlib
from typing import Any

from microtorch.compat import unsupported


def profile(enabled: bool = True, **options: Any) -> contextlib.nullcontext[None]:
    if enabled:
        unsupported.function("The profiler", "run the script with `python -m cProfile`")()
    return contextlib.nullcontext()


@contextlib.contextmanager
def record_function(name: str, args: str | None = None) -> Any:
    yield


unsupported.explain_missing_names(__name__)
