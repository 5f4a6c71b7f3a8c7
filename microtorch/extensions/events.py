"""Functions that an interceptor sees as one event, as it does an op. `compile` can then put off the whole call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from microtorch.arrays.array_mode import in_array_mode
from microtorch.engine.graph import this_thread

F = TypeVar("F", bound=Callable[..., Any])

resting: set[Any] = set()  # interceptors that have stood down for a number of backward passes; each has `rest()`


def made(tensor: Any) -> Any:
    """An interceptor hears of each tensor that a factory makes, and may give an equal one in its place."""
    return tensor


def event(function: F) -> F:
    """Mark a function whose result and writes depend only on its arguments, the gradient mode and random draws."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (interceptor := this_thread.interceptor) is not None and not in_array_mode():
            return interceptor(function, args, kwargs)
        return function(*args, **kwargs)

    return cast(F, call)
