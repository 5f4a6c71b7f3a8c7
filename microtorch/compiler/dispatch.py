"""`compile`: at each call, replay a variant whose guards hold, or else run the function as it is and learn from that.

The first call shows which lines run. The second is traced. The kernels are compiled when the guards of a trace first
hold again, so a function that never settles costs no compilation.
"""

from __future__ import annotations

import functools
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, overload

from microtorch.arrays.devices import is_older
from microtorch.compiler.conditions import Miss
from microtorch.compiler.dry_run import Changed, DryRun
from microtorch.compiler.guards import Guards
from microtorch.compiler.program import Refusal
from microtorch.compiler.replay import READY, STOPPED, Variant
from microtorch.compiler.watching import NewLine, Watcher
from microtorch.nn import Module

F = TypeVar("F", bound=Callable[..., Any])
OLDEST_NUMBA = "0.62"  # before it, LLVM ends the whole process on some of our kernels
MOST_VARIANTS = 8
_FREE_TRACES = 16  # after these, each trace waits for twice as many misses as the one before
_UNTRIED = Miss("no variant has been tried")
_learning = threading.local()


class CompileWarning(UserWarning):
    """A compiled function runs eagerly, for the reason given."""


class Dispatcher:
    """The variants of one function, the latest to apply first."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.watcher = function, Watcher()
        self.variants: list[Variant] = []
        self.lock = threading.Lock()  # a variant's buffers serve one call at a time
        self.arrays: dict[str, weakref.ref[Any]] = {}  # each tensor's array at the last trace
        self.varying: set[str] = set()
        self.latest: Callable[..., Any] = _untried  # runs the variant that served the last call, if one did
        self.traces = self.refusals = 0
        self.misses = 0  # since the last trace
        self.eager_calls = 0  # since the last replay
        self.has_warned = False

    def missed(self, miss: Miss, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Called when `latest` gave `miss`: try the other variants."""
        tried, self.latest = self.latest, _untried
        misses = []
        for variant in list(self.variants):
            result = miss if variant.run is tried else variant.run(args, kwargs)
            if result is READY:
                try:
                    variant.build()
                except Exception as error:
                    self.variants.remove(variant)
                    self.traces += _FREE_TRACES
                    return self.eagerly(f"Numba could not compile it ({error!r})", args, kwargs)
                result = variant.run(args, kwargs)
            if type(result) is not Miss:
                self.hit(variant)
                return result
            misses.append(result)
            variant.stops += result is STOPPED
            if variant.stops > 4 + 4 * variant.hits and len(self.variants) > 2:
                self.variants.remove(variant)  # it does most of a call's work, and then nearly always gives up
        return self.learn(misses[0].reason if misses else None, args, kwargs)

    def hit(self, variant: Variant) -> None:
        variant.hits += 1
        self.variants.remove(variant)
        self.variants.insert(0, variant)
        self.latest = variant.run
        self.eager_calls = self.refusals = 0

    def learn(self, reason: str | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """No variant applies, for `reason`. Trace another if it is time to, and run the function as it is."""
        self.misses += 1
        self.eager_calls += 1
        is_odd_one_out = self.eager_calls == 1  # such as the step after an evaluation: not worth a warning
        if self.traces >= _FREE_TRACES and self.misses < 2 ** (self.traces - _FREE_TRACES + 2):
            return self.eagerly(None if is_odd_one_out else reason, args, kwargs)
        _learning.active = True
        try:
            reason = self.trace(args, kwargs) if self.watcher.lines else None
            with self.watcher.watching():
                return self.eagerly(None if is_odd_one_out else reason, args, kwargs)
        finally:
            _learning.active = False

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        """Add a variant for the state that we are in now, or return why that is not possible."""
        self.traces, self.misses = self.traces + 1, 0
        try:
            guards = Guards(self.watcher, self.function, args, kwargs)
            trace = DryRun(guards)
            trace.run(self.function, args, kwargs)
            for label, array in trace.reached():
                if label in self.arrays and self.arrays[label]() is not array:
                    self.varying.add(label)
                self.arrays[label] = weakref.ref(array)
            self.variants.insert(0, Variant(trace, self.varying))
        except NewLine as refusal:
            return str(refusal) if self.traces >= _FREE_TRACES else None
        except (Refusal, Exception) as refusal:  # looking into a program's objects can fail in any way
            # One refusal may only mean that something is being set up, such as an optimizer's state.
            self.refusals += 1
            if self.refusals < (3 if isinstance(refusal, Changed) else 2):
                return None
            self.traces = max(self.traces, min(self.traces + 4, _FREE_TRACES))
            return str(refusal)
        self.refusals = 0
        if len(self.variants) > MOST_VARIANTS:
            unbuilt = [variant for variant in self.variants[1:] if variant.source is None]
            self.variants.remove((unbuilt or self.variants)[-1])
        return None

    def eagerly(self, reason: str | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self.function(*args, **kwargs)  # if this raises, that is all the user needs to hear
        if reason and not self.has_warned:
            self.has_warned = True
            _warn(self.function, reason)
        return result


def _untried(args: Any, kwargs: Any) -> Miss:
    return _UNTRIED


def _warn(function: Any, reason: str) -> None:
    name, level, frame = getattr(function, "__name__", type(function).__name__), 2, sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__") == __name__:
        level, frame = level + 1, frame.f_back
    earlier = sys.gettrace()
    sys.settrace(None)  # showing a warning is not part of the function
    try:
        warnings.warn(f"{name} runs eagerly, because {reason}", CompileWarning, stacklevel=level)
    finally:
        sys.settrace(earlier)


def _numba_problem() -> str | None:
    """Why Numba cannot be used, if it cannot."""
    try:
        import numba
    except ImportError as error:
        return f"compiling needs Numba ({error}): run `pip install numba`"
    if is_older(numba.__version__, OLDEST_NUMBA):
        return f"compiling needs Numba {OLDEST_NUMBA} or later, not {numba.__version__}: run `pip install -U numba`"
    return None


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    dispatcher = Dispatcher(function)
    acquire, release = dispatcher.lock.acquire, dispatcher.lock.release

    def call(*args: Any, **kwargs: Any) -> Any:
        # Within another function that is being watched or traced, this one is just more of its code.
        if (sys.gettrace() is not None and getattr(_learning, "active", False)) or not acquire(False):
            return function(*args, **kwargs)
        try:
            result = dispatcher.latest(args, kwargs)
            return dispatcher.missed(result, args, kwargs) if type(result) is Miss else result
        finally:
            release()

    functools.update_wrapper(call, function, updated=())
    call.dispatcher = dispatcher  # type: ignore[attr-defined]
    return call


class CompiledModule(Module):
    """A module whose calls are compiled. As in PyTorch, the original is its child `_orig_mod`."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._orig_mod = module
        vars(self)["forward"] = _compiled(module)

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
        return compile, (self._orig_mod,)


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
) -> Any:
    """Make a function or module faster, without changing what it does. It is best given a whole training step.

    Where that is not possible, it runs as it is, with one `CompileWarning` that says why. Of PyTorch's options, only
    `disable` has an effect.
    """
    if model is None:
        return functools.partial(compile, disable=disable)
    if not callable(model):
        raise TypeError(f"compile needs a function or a Module, not a {type(model).__name__}")
    if disable:
        return model
    if problem := _numba_problem():
        _warn(model, problem)
        return model
    return CompiledModule(model) if isinstance(model, Module) else _compiled(model)


def source(compiled: Any) -> str:
    """The code that was generated for the variant of `compiled` that ran last."""
    dispatcher = getattr(compiled.forward if isinstance(compiled, Module) else compiled, "dispatcher", None)
    for variant in dispatcher.variants if dispatcher else ():
        if variant.source is not None:
            return variant.source()
    raise ValueError("nothing has been compiled for this yet: that takes a few calls with the same shapes")
