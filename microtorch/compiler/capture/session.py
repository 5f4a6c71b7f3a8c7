"""Following one thread's events.

On a compiled path an event only returns deferred tensors, and a whole stretch runs when a value is needed. Anywhere
else the session catches up by running what it had put off, and then runs each event as it comes, noting what it does.
Nothing is assumed of the program's Python, so nothing can go stale.
"""

from __future__ import annotations

import contextvars
import math
import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from microtorch.arrays import devices, dtypes, pending
from microtorch.compiler.capture import learning, policy, replay, training
from microtorch.compiler.capture.deferred import Deferred, Failed
from microtorch.compiler.capture.operands import Inputs
from microtorch.compiler.capture.paths import Event, Place, Stop
from microtorch.compiler.capture.shortcuts import Shortcut
from microtorch.compiler.program.steps import Refusal
from microtorch.engine import versions
from microtorch.engine.graph import this_thread
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions import differentiate, events
from microtorch.extensions.views import ViewOp
from microtorch.optim import optimizer as optimizers
from microtorch.tensors import Tensor

MOST_EVENTS = 10_000  # in a path
_MOST_READS = 8  # in a path
_MOST_PLACES = 100_000  # in the tree
_MISSES_THAT_EARN = {8**power for power in range(1, 6)}  # a new shortcut
_ARITHMETIC = {"add", "sub", "rsub", "mul", "true_divide", "scale"}  # a number in these may become an input
_CUTTING = {"_getitem", "narrow", "select", "view"}  # on plain data, where their bounds are likely to keep changing
_PLAIN, _FOLLOWED = 1, 2  # the best that there is among some tensors: data, or a part of the training
_DRAWS = {"rand", "randn", "randint"}
_NUMBERS = int, float, np.floating
_NO_KEYWORDS = type(None), None  # the description of None
_NONES = repeat(None)
_EVERY_THREAD = type(this_thread)


class Session:
    """`intercept` is the engine's interceptor. `lock` is there for other threads, which may read a deferred tensor."""

    def __init__(self, name: str) -> None:
        self.policy, self.lock, self.thread = policy.Policy(name), threading.RLock(), threading.get_ident()
        self.roots: dict[dtypes.dtype, Place] = {}
        self.place_count = 0
        self.scratch: list[np.ndarray] = []  # memory for temporaries, which all its programs share
        self.interceptor = self.intercept
        self.is_busy = False  # the session itself is running ops
        self.depth = 0  # how many compiled functions are running; within them, ops on plain data are followed too
        self.is_everywhere = False  # whether to follow the program outside them too
        self.paths_left = 0  # otherwise, how many more to follow: a forward pass may be awaiting its loss and its step
        self.witness: Any = None  # for `pure=True`
        self.inputs = Inputs(self)
        self.slots: list[weakref.ref[Any]] = []
        self.bookmarks: list[tuple[Event, Callable[[], None]]] = []  # each undoes the draws of an event
        self.root = Place(None, self.consider_call)  # the latest to be used
        self.place: Any = None  # None between paths
        self.stop: Any = None  # the last one passed
        self.is_deferring, self.reads, self.has_backward = True, 0, False

    # Events

    def intercept(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
        with self.lock:
            try:
                if self.is_deferring:
                    return (self.place or self.root).shortcut(function, args, kwargs)
                return self.consider_call(function, args, kwargs)
            except BaseException:  # even a signal's, which may come with an event half taken
                self.close()
                raise

    def consider_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        if self.stop is not None and self.stop.goes_on and this_thread.recording:
            self.close()
        if function is differentiate.backward_from:
            return self.backward(*args)
        if function is optimizers.update:
            return self.step(*args)
        if self.witness is not None:
            return self.follow(function, *self.witness.plain((args, kwargs)))
        kind, found = type(function), self.found_in((*args, *kwargs.values()) if kwargs else args)
        name = getattr(function, "__name__", "")
        # Outside compiled functions, work on plain data is taken to be preparing it.
        is_work = found and self.depth and not issubclass(kind, ViewOp) and name not in _CUTTING
        if found == _FOLLOWED or is_work or _is_users(kind) or (name in _DRAWS and _is_a_batch(args)):
            return self.follow(function, args, kwargs)
        return self.unseen(function, args, kwargs)

    def found_in(self, args: Sequence[Any]) -> int:
        found = 0
        for arg in args:
            if isinstance(arg, TensorBase):
                if type(arg) is Deferred or arg._node is not None or id(arg) in self.inputs.known:
                    return _FOLLOWED
                found = found or _PLAIN
            elif type(arg) is tuple or type(arg) is list:
                found = max(found, self.found_in(arg))
        return found

    def follow(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        if self.place is None and not self.begin():
            return self.unseen(function, args, kwargs)
        describe, place = self.inputs.describe, self.place
        try:
            keywords = describe(kwargs) if kwargs else _NO_KEYWORDS
            key = function, this_thread.recording, keywords, *map(describe, args)
        except Refusal as refusal:
            return self.refuse(str(refusal), function, args, kwargs)
        if (event := place.events.get(key)) is None:
            if (lifted := self.with_varying_number(function, args)) is not None:
                return self.follow(function, lifted, None)
            if _is_users(type(function)):
                return self.refuse("it uses a Function or a custom op, whose Python must run", function, args, kwargs)
            if self.place.length >= MOST_EVENTS:
                self.policy.surprises += policy.MOST_SURPRISES
                return self.refuse(f"it makes more than {MOST_EVENTS:,} ops with no end", function, args, kwargs)
        elif event.refusal is not None:
            return self.refuse(event.refusal, function, args, kwargs)
        elif event.writes and not self.inputs.are_apart(event.writes):
            return self.refuse_write(function, args, kwargs)
        elif event.is_compiled and self.is_deferring:
            return self.defer(event)
        self.catch_up()
        self.policy.eager_events += 1
        event, result = learning.observe(self, key, args, kwargs)
        if event.refusal is not None:
            self.policy.reasons.add(event.refusal)
            self.close()
        else:
            self.place = event
            if event.is_urgent:
                self.flush()
        return result

    def defer(self, event: Event) -> Any:
        """Put off an event that no shortcut took. Now and then, write one for its inputs as they have lately been."""
        event.note_inputs(self.inputs.sources)
        event.misses += 1
        if event.misses in _MISSES_THAT_EARN or not hasattr(event, "defer"):
            Shortcut(self, event).add()
        return event.defer()

    def with_varying_number(self, function: Any, args: Sequence[Any]) -> list[Any] | None:
        """The arguments with a 0-d tensor in place of a number that keeps changing, such as a decaying rate."""
        if getattr(function, "name", None) not in _ARITHMETIC or not any(isinstance(arg, _NUMBERS) for arg in args):
            return None
        partner = next((arg for arg in args if isinstance(arg, Tensor) and arg.is_floating_point()), None)
        if partner is None or sum(event.function is function for event in self.place.events.values()) < 2:
            return None
        with np.errstate(all="ignore"):
            return [wrap(np.array(arg, partner.dtype.numpy)) if isinstance(arg, _NUMBERS) else arg for arg in args]

    def backward(self, output: Any, gradient: Any, retain_graph: Any) -> None:
        if self.policy.wants_rest():
            self.start_resting()
        if type(output) is not Deferred or output._mt_slot.session is not self or not self.inputs.are_unchanged():
            self.close()
            return self.unseen(differentiate.backward_from, (output, gradient, retain_graph), None)
        self.has_backward, sources = True, self.inputs.sources
        args: list[Any] = [output, gradient, bool(retain_graph)]
        for number in self.inputs.leaves:
            args += (leaf := sources[number][0]), leaf._grad
        for leaf, grad in zip(args[3::2], self.follow(training.backward, args, None)):
            leaf._grad = grad
        self.inputs.let_go()

    def step(self, optimizer: Any) -> None:
        arguments = training.arguments_for(optimizer)
        if arguments is None:
            self.close()
            self.unseen(optimizers.update, (optimizer,), None)
        else:
            if self.witness is not None:
                self.witness.optimizers[len(self.inputs.arrays)] = optimizer
            self.follow(training.step, arguments, None)
        if self.place is None:
            self.paths_left = 0

    def refuse(self, reason: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        """Run an event that cannot be put off."""
        self.policy.reasons.add(reason)
        self.policy.eager_events += 1
        self.close()
        return self.unseen(function, args, kwargs)

    def refuse_write(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        return self.refuse("it writes to memory that another tensor or NumPy shows", function, args, kwargs)

    def unseen(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        if self.witness is not None:
            self.witness.is_spoilt = True
        own = vars(this_thread)
        interceptor = own.pop("interceptor", None)
        try:
            return replay.call(function, args, kwargs)
        finally:
            if interceptor is not None and self.is_following():
                own["interceptor"] = interceptor

    def busy(self, source_of_draws: Any, function: Callable[..., Any], *args: Any) -> Any:
        """Run `function` with no interceptor, and with deferred tensors showing what they hold."""
        was_busy, self.is_busy = self.is_busy, True
        try:
            return replay.intercepted(None, source_of_draws, this_thread.recording, function, *args)
        finally:
            self.is_busy = was_busy

    # Values

    def lets_through(self) -> bool:
        """Asked by a deferred tensor whose insides are wanted. Unless the session is asking, the path ends."""
        with self.lock:
            if not self.is_busy:
                self.close()
            return self.is_busy

    def settle(self, array: Any = None) -> None:
        """End the path if it uses the memory of `array`; or given none, if it is this thread's."""
        if self.witness is not None and not self.is_busy:
            self.witness.is_spoilt = True
        if not (self.is_own_thread() if array is None else self.inputs.uses(array)):
            return
        with self.lock:
            if not self.is_busy:
                self.close()

    def read(self, tensor: Any, method: Callable[[Any], Any]) -> Any:
        """Call a method that needs only the values of a deferred tensor, so that the path can go on afterwards."""
        number, witness = tensor._mt_slot.number, self.witness
        values = self.values_of(tensor)
        if witness is None:
            return method(values)
        value = self.busy(None, method, values)
        if method is Tensor.item:
            return witness.item(value, self.stop, number)
        witness.doubts("it reads a tensor's values in Python")
        return value

    def values_of(self, tensor: Any) -> Any:
        """A tensor with the values of a deferred one, to be read at once."""
        with self.lock:
            if type(tensor) is Deferred and not self.is_busy:
                self.reads += 1
                self.flush(closing=self.reads > _MOST_READS)
            if type(tensor) is not Deferred or self.is_busy:
                return tensor
            if not self.is_deferring:
                return wrap(tensor._mt_array)
            if (values := self.stop.results.values.get(tensor._mt_slot.number)) is not None:
                return wrap(values)
            self.close()
            return tensor

    def flush(self, closing: bool = False) -> None:
        """Run whatever has been put off. The path ends too, unless there is a graph that the program may yet use."""
        held, place, stop = [*map(operator.call, self.slots)], self.place, self.stop
        if place.before is not None and (place is not stop or (closing and not place.is_end)):
            stop = place.stops.get(key := bytes(map(operator.is_not, held, _NONES)))
            if self.is_deferring and stop is not None and stop.is_compiled and stop.program.run(self.inputs.arrays):
                for number in stop.writes:
                    versions.stamp(self.inputs.arrays[number])
                self.bookmarks.clear()
            else:
                self.catch_up()
                stop = stop or self.busy(None, learning.new_stop, self, key, held)
            self.place = self.stop = stop
        if closing or (stop is not None and stop.is_end and not stop.goes_on and self.witness is None):
            self.end(held)

    def close(self) -> None:
        """End the path here, leaving only ordinary tensors."""
        if self.place is not None:
            self.flush(closing=True)

    def catch_up(self) -> None:
        """Give up deferring on this path, and run op by op what has been put off."""
        if not self.is_deferring:
            return
        held, late = list(map(operator.call, self.slots)), self.place.since(self.stop)
        self.policy.eager_events += len(late)
        catching_up = replay.CatchUp(self.inputs, held)
        try:
            self.is_deferring = False
            if held or late:  # in a new context, as a tensor may be read from within an op
                contextvars.Context().run(self.busy, None, catching_up.run_from, self.stop, late)
        except BaseException:
            self.fail(held, catching_up.event)
            raise

    def fail(self, held: list[Any], event: Any) -> None:
        """Leave what eager mode would have, had it raised at `event`."""
        for tensor in held:
            if tensor is not None:
                tensor.__class__ = Tensor if hasattr(tensor, "_mt_array") else Failed
                tensor._grad = None
                if type(tensor) is Failed:
                    tensor._node = tensor._base = None
        for leaf, _, _ in self.inputs.sources:
            if leaf is not None and type(leaf._grad) is Failed:
                leaf._grad = None
        for later, go_back in reversed(self.bookmarks):
            if event is None or later.length >= event.length:
                go_back()
        self.leave()

    def end(self, held: list[Any]) -> None:
        stop = self.stop
        is_compiled = stop is not None and self.is_deferring
        if is_compiled and stop.results.simple is not None:
            stop.results.finish(self.inputs, held)
        else:
            if is_compiled:
                self.busy(None, replay.CatchUp(self.inputs, held).run_from, stop, [])
            for tensor in held:
                if tensor is not None:
                    tensor.__class__ = Tensor
                    tensor._grad = None
        try:
            if is_compiled:
                self.policy.count_compiled(stop)
            elif stop is not None:
                self.consider(stop)
        finally:
            self.leave()

    def consider(self, end: Stop) -> None:
        """Count a path that ran eagerly, and compile it if it is time to."""
        self.policy.paths += 1
        if not end.is_end or not end.count:
            self.policy.surprises += self.has_backward or not end.is_end
        if not end.is_end or end.is_compiled or not self.policy.has_earned_it(end):
            return
        trace = replay.Trace(self.inputs, end)
        try:
            with np.errstate(all="ignore"):
                contextvars.Context().run(
                    self.busy, None, trace.compile, self.scratch, policy.wait_notice(self.policy.name)
                )
            self.policy.latest = end
        except (Refusal, Exception) as refusal:  # an op may do anything with arrays, and tracers cannot
            cause = trace.event or end.before
            cause.refusal = str(refusal)  # type: ignore[union-attr]
            self.policy.reasons.add(str(refusal))

    # Starting and stopping

    def begin(self) -> Place | None:
        """Start a path at a root, unless this session should not be following the program now."""
        if (
            devices.default is not devices.CPU or not self.is_following() or _EVERY_THREAD.interceptor is not None
        ):  # that is detect_anomaly's
            return None
        if self.place_count > _MOST_PLACES:
            self.roots, self.place_count = {}, 0
        default = dtypes.get_default_dtype()
        self.place = self.root = self.roots.get(default) or self.roots.setdefault(
            default, Place(None, self.consider_call)
        )
        pending.readers.add(self)
        return self.root

    def leave(self) -> None:
        self.paths_left = self.paths_left - 1 if self.paths_left and self.has_backward else 0
        if self.witness is not None:
            self.witness.is_spoilt = True
        inputs = self.inputs  # No call comes until all is reset, as a signal's handler may raise after any call.
        del inputs.arrays[:], inputs.sources[:], inputs.roots[:], self.slots[:], self.bookmarks[:]
        self.place = self.stop = None
        self.is_deferring, self.reads, self.has_backward = True, 0, False
        inputs.known.clear()
        pending.readers.discard(self)

    def enter(self) -> None:
        """A compiled function starts. Its caller keeps `depth`, where no signal can come between."""
        if self.policy.rest:
            self.rest()
        elif self.policy.eager_events and self.place is None and self.policy.wants_rest():
            self.start_resting()
        else:
            this_thread.interceptor = self.interceptor

    def exit(self) -> None:
        """It returns. If it leaves a forward pass, the path goes on to the loss, the backward pass and the step."""
        if self.depth or self.is_everywhere:
            return
        try:
            if self.place is not None:
                with self.lock:
                    if self.awaits_backward():
                        self.paths_left = 2
                    else:
                        self.close()
        finally:
            if not self.paths_left:
                vars(this_thread).pop("interceptor", None)

    def awaits_backward(self) -> bool:
        made = getattr(self.place, "slots", ()) if self.has_backward else map(operator.call, self.slots)
        return any(one is not None and one.requires_grad for one in made)

    def is_following(self) -> bool:
        return bool(self.depth or self.paths_left or self.is_everywhere) and not self.policy.rest

    def is_own_thread(self) -> bool:
        return threading.get_ident() == self.thread

    def start_resting(self) -> None:
        self.close()
        vars(this_thread).pop("interceptor", None)
        events.resting.add(self)

    def rest(self) -> None:
        """Count a backward pass or a call that ran eagerly, and follow the program again after the last."""
        if self.is_own_thread() and self.policy.rest:
            self.policy.rest -= 1
            if not self.policy.rest:
                events.resting.discard(self)
                if self.is_following():
                    vars(this_thread).setdefault("interceptor", self.interceptor)


def _is_a_batch(args: Sequence[Any]) -> bool:
    """Whether a draw is of noise or rows for a step. A few numbers are likelier for an `if`, and millions for data."""
    sizes = args[-1] if args and isinstance(args[-1], (tuple, list)) else args
    return all(type(size) is int for size in sizes) and 16 <= math.prod(sizes) <= 2**22


def _is_users(kind: type) -> bool:
    """Whether this is a class of ops that users define."""
    return kind.__module__.startswith("microtorch.autograd")
