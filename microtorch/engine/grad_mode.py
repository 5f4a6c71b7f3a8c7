"""Whether ops record nodes. Each thread has its own switch."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

__all__ = ["is_grad_enabled", "no_grad", "enable_grad", "inference_mode", "set_grad_enabled"]

F = TypeVar("F", bound=Callable[..., Any])


recording = contextvars.ContextVar("recording", default=True)
is_recording = recording.get
_outer = contextvars.ContextVar[tuple[bool, ...]]("outer", default=())  # what each open `with` block goes back to


def is_grad_enabled() -> bool:
    """Whether this thread records ops for `backward()`."""
    return is_recording()


class _Switch:
    """Sets the mode within a `with` block, or within a decorated function."""

    recording: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if args and callable(args[0]):  # `@no_grad`, without parentheses
            return cls()(args[0])
        return super().__new__(cls)

    def __enter__(self) -> None:
        _outer.set((*_outer.get(), is_recording()))
        recording.set(self.recording)

    def __exit__(self, *exception: object) -> None:
        outer = _outer.get()
        recording.set(outer[-1])
        _outer.set(outer[:-1])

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
    """Record nothing within a `with` block or decorated function."""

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
        self._before: bool | None = is_recording()
        recording.set(self.recording)

    def _undo_call(self) -> None:
        if self._before is not None:
            recording.set(self._before)
            self._before = None

    def __enter__(self) -> None:
        self._undo_call()
        super().__enter__()

    def __call__(self, function: F) -> F:
        self._undo_call()
        return super().__call__(function)
