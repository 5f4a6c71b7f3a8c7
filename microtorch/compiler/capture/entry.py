"""The ways in: `compile` of a function or a module, and following a whole script."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, overload

from microtorch.compiler.capture import pure
from microtorch.compiler.capture.paths import Stop
from microtorch.compiler.capture.policy import has_numba
from microtorch.compiler.capture.session import Session
from microtorch.engine.graph import this_thread
from microtorch.nn import Module

F = TypeVar("F", bound=Callable[..., Any])


class _PerThread(threading.local):
    """A compiled function's own session."""

    def __init__(self, name: str) -> None:
        self.own = Session(name)


def _compiled(function: Callable[..., Any], is_pure: bool) -> Callable[..., Any]:
    sessions, latest = _PerThread(getattr(function, "__name__", type(function).__name__)), None

    def followed(*args: Any, **kwargs: Any) -> Any:
        nonlocal latest
        active = getattr(this_thread.interceptor, "__self__", None)
        session = latest = active if active is not None and active.is_following() else sessions.own
        if active is not None and active is not session:
            active.stop_waiting()
        session.depth += 1
        try:
            session.enter()
            return function(*args, **kwargs)
        finally:
            session.depth -= 1
            session.exit()

    call = pure.skipping_python(function, followed, sessions) if is_pure else followed
    functools.update_wrapper(call, function, updated=())
    call._mt_policy = lambda: (latest or sessions.own).policy  # type: ignore[attr-defined]
    return call


class CompiledModule(Module):
    """A module whose calls are compiled. As in PyTorch, the original is its child `_orig_mod`."""

    def __init__(self, module: Module, is_pure: bool) -> None:
        super().__init__()
        self._orig_mod = module
        vars(self).update(forward=_compiled(module, is_pure), _mt_is_pure=is_pure)

    def __getattr__(self, name: str) -> Any:
        if "_orig_mod" not in vars(self):
            raise AttributeError(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_orig_mod" in vars(self) and name != "_orig_mod":
            setattr(self._orig_mod, name, value)
        if "_orig_mod" not in vars(self) or name in vars(self):
            super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(compile, pure=True) if self._mt_is_pure else compile, (self._orig_mod,)


@overload
def compile(model: F, **options: Any) -> F: ...
@overload
def compile(model: None = None, **options: Any) -> Callable[[F], F]: ...
def compile(  # type: ignore[misc]  # the overloads leave the options unnamed
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
    pure: bool = False,
) -> Any:
    """Make a function or a module faster, without changing what it does. Whatever repeats in it is compiled.

    The loss, `backward()` and `optimizer.step()` that follow a compiled module join its compiled step. With `pure`, the
    function's Python is skipped once it is compiled, so its Python values are fixed and its side effects lost, as under
    `jax.jit`. Of PyTorch's options, only `disable` has an effect.
    """
    if model is None:
        return functools.partial(compile, disable=disable, pure=pure)
    if not callable(model):
        raise TypeError(f"compile needs a function or a Module, not a {type(model).__name__}")
    if disable or not has_numba(getattr(model, "__name__", type(model).__name__)):
        return model
    return CompiledModule(model, pure) if isinstance(model, Module) else _compiled(model, pure)


def follow_this_thread(name: str) -> None:
    """From now on, compile whatever repeats in this thread."""
    session = Session(name)
    session.is_everywhere = True
    this_thread.interceptor = session.interceptor


def source(compiled: Any) -> str:
    """The code that was generated for the latest compiled path through `compiled`, stretch by stretch."""
    find = getattr(compiled.forward if isinstance(compiled, Module) else compiled, "_mt_policy", None)
    if find is None or (end := find().latest) is None:
        raise ValueError("nothing has been compiled for this yet: that takes a few calls with the same shapes")
    return "\n\n".join(place.program.source() for place in end.since(None) if isinstance(place, Stop))
