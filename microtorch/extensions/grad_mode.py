"""Whether ops record nodes. Each thread has its own switch."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from microtorch.engine.graph import this_thread

__all__ = ["is_grad_enabled", "no_grad", "enable_grad", "inference_mode", "set_grad_enabled"]

F = TypeVar("F", bound=Callable[..., Any])


class _OpenBlocks(threading.local):
    outer: tuple[bool, ...] = ()  # the mode that each open `with` block goes back to


_blocks = _OpenBlocks()


def is_grad_enabled() -> bool:
    """Whether this thread records ops for `backward()`."""
    return this_thread.recording


class _Switch:
    """Sets the mode within a `with` block, or within a decorated function."""

    recording: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if args and callable(args[0]):  # `@no_grad`, without parentheses
            return cls()(args[0])
        return super().__new__(cls)

    def __enter__(self) -> None:
        _blocks.outer += (this_thread.recording,)
        this_thread.recording = self.recording

    def __exit__(self, *exception: object) -> None:
        outer = _blocks.outer
        this_thread.recording, _blocks.outer = outer[-1], outer[:-1]

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The caller's mode must hold between one item and the next.
            generator = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    with self:
                        item = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = generator.send, (yield item)
                except BaseException as error:
                    resume, sent = generator.throw, error

        return cast(F, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


class no_grad(_Switch):
    """Record nothing within a `with` block or decorated function.

    >>> import microtorch as torch
    >>> weight = torch.ones(2, requires_grad=True)
    >>> with torch.no_grad():
    ...     weight -= 0.5
    >>> weight
    tensor([0.5000, 0.5000], requires_grad=True)
    """

    recording = False


class enable_grad(_Switch):
    """Record again, inside `no_grad`."""

    recording = True


class inference_mode(_Switch):
    """The same as `no_grad`."""

    def __init__(self, mode: bool = True) -> None:
        self.recording = not mode


class set_grad_enabled(_Switch):
    """Switch recording on or off: from now on, or only within a `with` block or decorated function."""

    def __init__(self, mode: bool) -> None:
        self.recording = bool(mode)
        self._before: bool | None = this_thread.recording
        this_thread.recording = self.recording

    def _undo_call(self) -> None:
        if self._before is not None:
            this_thread.recording = self._before
            self._before = None

    def __enter__(self) -> None:
        self._undo_call()
        super().__enter__()

    def __call__(self, function: F) -> F:
        self._undo_call()
        return super().__call__(function)
