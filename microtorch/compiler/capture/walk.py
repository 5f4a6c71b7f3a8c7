"""One walk along a path: the work that has been put off, and running it when a value is needed.

On a compiled path a whole stretch runs at once. Anywhere else the walk catches up, op by op.
"""

from __future__ import annotations

import contextvars
import operator
import sys
import threading
import weakref
from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np

from microtorch.arrays import pending
from microtorch.compiler.capture import learning, policy, replay, shortcuts
from microtorch.compiler.capture.deferred import Deferred, Failed
from microtorch.compiler.capture.operands import Inputs
from microtorch.compiler.capture.paths import Event, Stop
from microtorch.compiler.capture.shortcuts import Waypoint
from microtorch.compiler.program.steps import Refusal
from microtorch.engine import versions
from microtorch.engine.graph import this_thread
from microtorch.engine.tensor import wrap
from microtorch.tensors import Tensor

_MOST_READS = 8  # in a path
_NONES = repeat(None)


class Walk:
    """Where one thread is in the tree. `lock` is there for other threads, which may read a deferred tensor."""

    def __init__(self, name: str, consider: Callable[..., Any]) -> None:
        self.policy, self.lock, self.thread = policy.Policy(name), threading.RLock(), threading.current_thread()
        self.ident = threading.get_ident()
        self.scratch: list[np.ndarray] = []  # memory for temporaries, which all its programs share
        self.is_busy = False  # the session itself is running ops
        self.paths_left = 0  # outside compiled functions, how many more to follow: a forward pass awaits its step
        self.witness: Any = None  # for `pure=True`
        self.inputs = Inputs(self)
        self.slots: list[weakref.ref[Any]] = []
        self.bookmarks: list[tuple[Event, Callable[[], None]]] = []  # each undoes the draws of an event
        self.place: Any = None  # None between paths
        self.stop: Any = None  # the last one passed
        self.running: Any = None  # the last one whose program was started
        self.is_deferring, self.reads, self.has_backward = True, 0, False
        # On a shortcut, `inputs` stays empty: the waypoint knows most of them, and the others are `taken`.
        self.start, self.off_road = Waypoint(None, consider), Waypoint(None, consider)
        self.waypoint = self.turned_off_at = self.start
        self.taken: dict[Any, Any] = {}
        self.shortcut_count = 0

    def is_own_thread(self) -> bool:
        return threading.get_ident() == self.ident

    def leave_shortcut(self) -> None:
        """Go the rest of this path the slow way. From the first line on, a shortcut can change nothing."""
        if self.waypoint is not self.off_road:
            self.turned_off_at, self.waypoint = self.waypoint, self.off_road
        if self.turned_off_at.place is self.place and len(self.inputs.arrays) < self.place.input_count:
            self.inputs = self.turned_off_at.inputs(self, self.taken)

    def busy(self, source_of_draws: Any, function: Callable[..., Any], *args: Any) -> Any:
        """Run `function` with no interceptor, and with deferred tensors showing what they hold."""
        was_busy, self.is_busy = self.is_busy, True
        try:
            return replay.intercepted(None, source_of_draws, this_thread.recording, function, *args)
        finally:
            self.is_busy = was_busy

    # What others need

    def lets_through(self) -> bool:
        """Asked by a deferred tensor whose insides are wanted. Unless the session is asking, the path ends."""
        with self.lock:
            if not self.is_busy:
                self.close()
            return self.is_busy

    def has_filled(self, tensor: Any) -> bool:
        """Whether a deferred tensor that was made with no gradient has one by now."""
        with self.lock:
            if self.is_busy or type(tensor) is not Deferred:
                return tensor._current_node() is not None
            return tensor._mt_slot.family in self.place.filled

    def settle(self, array: Any = None) -> None:
        """End the path if it uses the memory of `array`; or given none, if it is this thread's."""
        if self.witness is not None and not self.is_busy:
            self.witness.is_spoilt = True
        if self.is_own_thread() if array is None else self.uses(array):
            self.lets_through()

    def uses(self, array: Any) -> bool:
        """Whether an input lies in the memory of `array`. This takes no lock, as the caller may hold another's."""
        waypoint = self.turned_off_at if self.waypoint is self.off_road else self.waypoint
        return waypoint.uses(self.taken, array) or self.inputs.uses(array)

    def inputs_so_far(self) -> Inputs:
        waypoint = self.waypoint
        return self.inputs if waypoint.place is None else waypoint.inputs(self, self.taken)

    def read(self, tensor: Any, method: Callable[[Any], Any]) -> Any:
        """Call a method that needs only the values of a deferred tensor, so that the path can go on afterwards."""
        if (witness := self.witness) is None:
            return method(self.values_of(tensor))
        number, values = tensor._mt_slot.number, self.values_of(tensor)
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
                if self.place is not self.stop or self.reads > _MOST_READS:
                    self.flush(closing=self.reads > _MOST_READS)
            if type(tensor) is not Deferred or self.is_busy:
                return tensor
            if not self.is_deferring:
                return wrap(tensor._mt_array)
            if (values := self.stop.results.values.get(tensor._mt_slot.number)) is not None:
                return wrap(values)
            self.close()
            return tensor

    # Running what has been put off

    def flush(self, closing: bool = False) -> None:
        """Run whatever has been put off. The path ends too, unless the program may yet go on with it."""
        was_interrupted = self.running is not None and self.running.before is self.place
        if not was_interrupted and threading.get_ident() == self.ident and self.waypoint.flush(closing):
            return
        self.leave_shortcut()
        held, place, stop = [*map(operator.call, self.slots)], self.place, self.stop
        if place.before is not None and (place is not stop or (closing and not place.is_end)):
            key = bytes(map(operator.is_not, held, _NONES))
            stop = self.running if was_interrupted else place.stop_for(key)
            if self.is_deferring and stop is not None and stop.is_compiled and self.run(stop, was_interrupted):
                for number in stop.stamps:
                    versions.stamp(self.inputs.arrays[number])
                self.bookmarks.clear()
            else:
                self.catch_up()
                stop = stop or self.busy(None, learning.new_stop, self, key, held)
            self.place = self.stop = stop
        if closing or (stop is not None and stop.is_last and self.witness is None):
            self.end(held)

    def run(self, stop: Stop, was_interrupted: bool) -> bool:
        """After a signal, the program goes on from where it was: an update must not be made twice."""
        if not was_interrupted:
            stop.program.rewind()
        self.running = stop
        return stop.program.run(self.inputs.arrays)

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

    # The end of a path

    def end(self, held: list[Any]) -> None:
        stop, inputs = self.stop, self.inputs
        is_compiled = stop is not None and self.is_deferring
        if not (is_compiled and stop.results.finish(inputs.leaves, self.slots)):
            if is_compiled:
                self.busy(None, replay.CatchUp(inputs, held).run_from, stop, [])
            for tensor in held:
                if tensor is not None:
                    tensor.__class__ = Tensor
                    tensor._grad = None
        try:
            if is_compiled:
                self.policy.count_compiled(stop)
            elif stop is not None:
                self.compile_if_earned(stop)
            if stop is not None and stop.is_end and self.witness is None and self.turned_off_at.place is not stop:
                shortcuts.note_visit(self, stop)
        finally:
            self.leave()

    def compile_if_earned(self, end: Stop) -> None:
        """Count a path that ran eagerly, and compile it if it is time to."""
        self.policy.paths += end.length > policy.LONE_EVENT
        if not end.is_end or not end.count:
            self.policy.surprises += self.has_backward or not end.is_end
        if not end.is_end or end.is_compiled or not self.policy.has_earned_it(end):
            return
        if not policy.has_numba(self.policy.name):  # a script does not wait for its import until now
            self.policy.rest = sys.maxsize
            return
        trace, notice = replay.Trace(self.inputs, end), policy.wait_notice(self.policy.name)
        try:
            with np.errstate(all="ignore"):
                contextvars.Context().run(self.busy, None, trace.compile, self.scratch, notice)
            self.policy.latest = end
        except (Refusal, Exception) as refusal:  # an op may do anything with arrays, and tracers cannot
            cause = trace.event or end.before
            cause.refusal = str(refusal)  # type: ignore[union-attr]
            self.policy.reasons.add(str(refusal))

    def leave(self) -> None:
        """Forget the path."""
        pending.readers.discard(self)  # the only call, as a signal's handler may raise after any
        self.paths_left = self.paths_left - 1 if self.paths_left and self.has_backward else 0
        if self.waypoint is self.off_road:
            inputs = self.inputs
            inputs.arrays, inputs.sources, inputs.roots, inputs.known = [], [], [], {}
            if self.witness is not None:
                self.witness.is_spoilt = True
        self.place = self.stop = self.running = None
        self.slots, self.bookmarks, self.taken = [], [], {}
        self.is_deferring, self.reads, self.has_backward = True, 0, False
        self.waypoint = self.start  # last, as the thread may now start a path without the lock
