"""Running a function on tracers. The real tensors, gradients and random streams stay as they were.

For the length of the run, a tensor's `_array` and `_grad` are properties. They give this thread a tracer and a
private gradient, and other threads the real thing. So nothing else in microtorch needs to know, or pays for it.
"""

from __future__ import annotations

import contextlib
import contextvars
import copy
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np

from microtorch.arrays import dtypes, memory
from microtorch.arrays.stream import Generator
from microtorch.compiler.guards import Guards
from microtorch.compiler.program import Refusal
from microtorch.compiler.proxies import Number, Tracer
from microtorch.compiler.recorder import Recorder
from microtorch.engine.graph import this_thread
from microtorch.engine.tensor import TensorBase
from microtorch.extensions import grad_mode

_ONE_AT_A_TIME = threading.Lock()
_ARRAY, _GRAD = vars(TensorBase)["_array"], vars(TensorBase)["_grad"]
_UNTRACEABLE_DRAWS = {
    "manual_seed": "it seeds a random generator",
    "initial_seed": "it reads a random seed",
    "_normals_one_by_one": "it draws fewer than 16 normal numbers at once",
}


class Changed(Refusal):
    """The function changed Python's state. It may yet settle down, as an optimizer does after its first step."""


class DryRun:
    """One run: its steps, its inputs, the gradients that it read and set, and its result."""

    def __init__(self, guards: Guards) -> None:
        self.guards, self.recorder, self.thread = guards, Recorder(), threading.get_ident()
        self.inputs: dict[int, tuple[np.ndarray, Tracer]] = {}  # by the identity of the real array
        self.made: dict[int, TensorBase] = {}  # the tensors born in this run
        self.grads_read: dict[int, tuple[TensorBase, Any]] = {}
        self.grads_set: dict[int, tuple[TensorBase, Any]] = {}
        self.draws: list[tuple[Generator, Tracer]] = []
        self.rates: list[Tracer] = []
        self._streams: dict[Generator, Generator] = {}
        self.result: Any = None

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Record `function(*args, **kwargs)`, or raise a Refusal."""
        guards, default = self.guards, dtypes.get_default_dtype()
        recording, outer = this_thread.recording, grad_mode._blocks.outer
        refusals = Refusal.count
        if this_thread.interceptor:
            raise Refusal("detect_anomaly is on")

        def call() -> bool:
            """Whether the function left a global setting changed."""
            with guards.watcher.watching(guards.explains), np.errstate(all="ignore"):
                self.result = function(*args, **kwargs)
            now = this_thread.recording, this_thread.interceptor, dtypes.get_default_dtype()
            return now != (recording, None, default)

        try:
            with _ONE_AT_A_TIME, self._patched(), self._varying_rates(), warnings.catch_warnings(action="ignore"):
                switched = contextvars.copy_context().run(call)
        except Exception as error:
            raise Refusal(f"it could not be traced ({type(error).__name__}: {error})") from error
        finally:
            changed = guards.snapshot.restore()
            this_thread.recording, grad_mode._blocks.outer = recording, outer
            dtypes.set_default_dtype(default)
            type(this_thread).interceptor = None
        if Refusal.count != refusals:
            raise Refusal("it catches every exception, even the compiler's")
        if self.recorder.has_items and any(name == "type" for _, name in guards.watcher.globals):
            raise Refusal("it uses type(), which could tell a number from its tracer")
        if changed or switched:
            raise Changed(f"it changes {changed or 'a global setting'}")

    def reached(self) -> Iterator[tuple[str, np.ndarray]]:
        """The label and the array of each tensor that the function can reach, and of each gradient that it read."""
        for found in self.guards.tensors.values():
            yield found.label, found.tensor._array
            if (grad := self.grads_read.get(id(found.tensor), (None, None))[1]) is not None:
                yield f"{found.label}.grad", grad._array

    @contextlib.contextmanager
    def _varying_rates(self) -> Iterator[None]:
        """Learning rates are inputs, so that a schedule needs no new compilation."""
        groups = [group for group, _ in self.guards.rates]
        real = [group["lr"] for group in groups]
        self.rates = [self.recorder.lift(float(rate), "input", "lr") for rate in real]
        numbers = list(map(Number, self.rates))
        for group, number in zip(groups, numbers):
            group["lr"] = number
        try:
            yield
        finally:
            for group, number, rate in zip(groups, numbers, real):
                if group.get("lr") is number:
                    group["lr"] = rate

    @contextlib.contextmanager
    def _patched(self) -> Iterator[None]:
        def here(ours: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args: (ours if threading.get_ident() == self.thread else real)(*args)

        def refusing(reason: str) -> Callable[..., Any]:
            def refuse(*args: Any) -> None:
                raise Refusal(reason)

            return refuse

        patches: list[tuple[type, str, Any]] = [
            (TensorBase, "_array", property(here(self._array, _ARRAY.__get__), here(self._set_array, _ARRAY.__set__))),
            (TensorBase, "_grad", property(here(self._grad, _GRAD.__get__), here(self._set_grad, _GRAD.__set__))),
            (Generator, "words", here(self._words, Generator.words)),
        ]
        for name, reason in _UNTRACEABLE_DRAWS.items():
            patches.append((Generator, name, here(refusing(reason), getattr(Generator, name))))
        with contextlib.ExitStack() as stack:
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            yield

    def _array(self, tensor: TensorBase) -> Tracer:
        real = _ARRAY.__get__(tensor)
        if isinstance(real, Tracer):
            return real
        if id(real) not in self.inputs:
            found = self.guards.tensors.get(id(tensor))
            self.inputs[id(real)] = real, self.recorder.lift(real, "input", found.label if found else "")
        return self.inputs[id(real)][1]

    def _set_array(self, tensor: TensorBase, array: Any) -> None:
        if id(tensor) not in self.made:
            with contextlib.suppress(AttributeError):  # a tensor that is being made has no array yet
                _ARRAY.__get__(tensor)
                raise Changed("it replaces a tensor's data")
            self.made[id(tensor)] = tensor
        if not isinstance(array, Tracer):
            if type(array) is not np.ndarray:
                raise Refusal("it uses the GPU, and only the CPU is compiled for")
            real, array = array, self.recorder.lift(array)
            if type(memory.owner(real).base) is memoryview:  # from_numpy: a write would have to reach the user's array
                self.recorder.borrowed.add(array.buffer)
        _ARRAY.__set__(tensor, array)

    def _grad(self, tensor: TensorBase) -> Any:
        if id(tensor) in self.made:
            return _GRAD.__get__(tensor)
        if id(tensor) in self.grads_set:
            return self.grads_set[id(tensor)][1]
        return self.grads_read.setdefault(id(tensor), (tensor, _GRAD.__get__(tensor)))[1]

    def _set_grad(self, tensor: TensorBase, grad: Any) -> None:
        if id(tensor) in self.made:
            _GRAD.__set__(tensor, grad)
        else:
            self.grads_set[id(tensor)] = tensor, grad

    def _words(self, generator: Generator, count: int) -> Tracer:
        if generator not in self._streams:
            self._streams[generator] = copy.deepcopy(generator)
        words = self.recorder.lift(self._streams[generator]._twister.random_raw(count), "input", "random_words")
        self.draws.append((generator, words))
        return words
