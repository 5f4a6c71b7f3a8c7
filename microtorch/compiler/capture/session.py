"""Which of one thread's events to follow.

A compiled event only returns deferred tensors. Any other is run as it comes, and what it does is noted. Nothing is
assumed of the program's Python, so nothing can go stale.
"""

from __future__ import annotations

import inspect
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from microtorch.arrays import Shape, devices, dtypes, pending
from microtorch.compiler.capture import learning, policy, replay, training
from microtorch.compiler.capture.deferred import Deferred
from microtorch.compiler.capture.operands import NUMBERS, Varying, rebuilt
from microtorch.compiler.capture.paths import Event, Place, Slot
from microtorch.compiler.capture.shortcuts import Waypoint
from microtorch.compiler.capture.walk import Walk
from microtorch.compiler.program.steps import Refusal
from microtorch.engine.graph import this_thread
from microtorch.engine.op import Op
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions import differentiate, events
from microtorch.extensions.views import ViewOp
from microtorch.ops import shaping
from microtorch.ops.filling import data_of, replace_data
from microtorch.optim import optimizer as optimizers
from microtorch.tensors import Tensor

MOST_EVENTS = 10_000  # in a path
_MOST_PLACES, _MOST_SHORTCUTS = 100_000, 256  # in the tree
_ARITHMETIC = {"add", "sub", "rsub", "mul", "true_divide", "scale"}  # a number in these may become an input
_CUTTING = {"_getitem", "narrow", "select", "view"}  # on plain data, where their bounds are likely to keep changing
# A tensor is new to the path, an input of it, or its result. One of the first two may be a leaf, or in another graph.
_NEW, _KNOWN, _MADE, _LEAF, _ELSEWHERE = 1, 2, 4, 8, 16
_DRAWS = {"rand", "randn", "randint"}
_NO_KEYWORDS = type(None), None  # the description of None
_CLONE = inspect.unwrap(shaping.clone)
_EVERY_THREAD = type(this_thread)


class Session(Walk):
    """`intercept` is the engine's interceptor. It tries a shortcut, which hands what it does not know to `consider`."""

    def __init__(self, name: str) -> None:
        super().__init__(name, self.consider)
        self.roots: dict[dtypes.dtype, Place] = {}
        self.place_count = 0
        self.trained_shapes: set[Shape] = set()  # a tensor of such a shape may be the state of an update by hand
        self.interceptor, self.own = self.intercept, vars(this_thread)
        self.depth = 0  # how many compiled functions are running; within them, ops on plain data are followed too
        self.is_everywhere = False  # whether to follow the program outside them too

    def intercept(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
        take = self.waypoint.take
        return take(function, args, kwargs)

    def consider(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        if function is events.made:
            return args[0].clone() if self.policy.will_be_filled(args[0]) else args[0]
        if (place := self.place) is not None and function is place.ended_by and self.witness is None:
            self.lets_through()
            return self.waypoint.take(function, args, kwargs)
        found = self.found_in((*args, *kwargs.values()) if kwargs else args)
        if not self.is_worth_following(function, args, found):
            return self.unseen(function, args, kwargs)
        with self.lock:
            try:
                if self.stop is not None and self.stop.goes_on and self.starts_a_step(function, found):
                    self.place.ended_by = function
                    self.close()
                    return self.waypoint.take(function, args, kwargs)
                if self.place is not None:
                    self.leave_shortcut()
                if function is differentiate.backward_from:
                    return self.backward(*args)
                if function is optimizers.update:
                    return self.step(*args)
                if self.witness is not None:
                    args, kwargs = self.witness.plain((args, kwargs))
                return self.follow(function, args, kwargs)
            except BaseException:  # even a signal's, which may come with an event half taken
                self.close()
                raise

    def found_in(self, args: Sequence[Any]) -> int:
        found = 0
        for arg in args:
            if (kind := type(arg)) is Deferred:
                found |= _MADE
            elif isinstance(arg, TensorBase):
                is_state = self.has_backward and arg._array.shape in self.trained_shapes
                found |= _KNOWN if is_state or id(arg) in self.inputs.known else _NEW
                if arg._node is not None:
                    found |= _LEAF if arg._node.op is None else _ELSEWHERE
            elif kind is tuple or kind is list:
                found |= self.found_in(arg)
        return found

    def is_worth_following(self, function: Any, args: Sequence[Any], found: int) -> bool:
        if function is data_of:
            return self.has_backward or found == _MADE
        if function is replace_data:  # only where it changes nothing, as in `x.data -= y`
            return type(args[1]) is Deferred and self.is_data_of(args[1]._mt_slot, args[0])
        if self.witness is not None or function is differentiate.backward_from or function is optimizers.update:
            return True
        if found & _ELSEWHERE and self.place is None:  # it would only be refused
            self.policy.eager_events += 1
            return False
        if self.place is None and not (self.depth or this_thread.recording) and _is_no_start(function):
            return False  # it would be a whole path, as for each parameter of a running average
        if found > _NEW or (isinstance(function, Op) and _is_users(type(function))):
            return True
        if not found:
            is_within_a_step = self.place is not None and not self.has_backward
            return getattr(function, "__name__", "") in _DRAWS and _is_a_batch(args, is_within_a_step)
        if function is _CLONE and self.policy.will_be_filled(args[0]):  # which is how a path makes such a tensor
            return True
        # Outside compiled functions, work on plain data is taken to be preparing it.
        return (
            bool(self.depth) and not isinstance(function, ViewOp) and getattr(function, "__name__", "") not in _CUTTING
        )

    def is_data_of(self, slot: Slot, tensor: Any) -> bool:
        if slot.session is not self or slot.data_of is None:
            return False
        with self.lock:
            source = tensor._mt_slot if type(tensor) is Deferred else self.inputs_so_far().known.get(id(tensor))
            return slot.data_of == source

    def starts_a_step(self, function: Any, found: int) -> bool:
        """After a backward pass: whether an event is not the rest of the update, nor a metric of what came before."""
        if self.witness is not None or function in (data_of, replace_data, optimizers.update):
            return False
        return bool(found & _LEAF and this_thread.recording) or not (found & _MADE or found & (_NEW | _KNOWN) == _KNOWN)

    # Following an event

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
            if not place.has_room_for(key):
                return self.refuse(policy.KEEPS_CHANGING, function, args, kwargs)
            if _is_users(type(function)):
                return self.refuse("it uses a Function or a custom op, whose Python must run", function, args, kwargs)
            if self.place.length >= MOST_EVENTS:
                self.policy.surprises += policy.MOST_SURPRISES
                return self.refuse(f"it makes more than {MOST_EVENTS:,} ops with no end", function, args, kwargs)
        elif event.refusal is not None:
            return self.refuse(event.refusal, function, args, kwargs)
        elif event.writes and not self.inputs.are_apart(event.writes):
            return self.refuse("it writes to memory that another tensor or NumPy shows", function, args, kwargs)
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
        """Put off an event that no shortcut took."""
        for draw, count in event.draws:  # now, so that they come in the order that they would in eager mode
            if event.follows_check:
                self.bookmarks.append((event, draw.__self__._bookmark()))  # type: ignore[attr-defined]
            self.inputs.add(draw(count))
        made = [object.__new__(Deferred) for _ in event.slots]
        for tensor, slot in zip(made, event.slots):
            tensor._mt_slot = slot
        self.slots, self.place = [*self.slots, *map(weakref.ref, made)], event
        slots, sources = self.slots, self.inputs.sources
        result = rebuilt(event.result, lambda part: slots[part.number]() if type(part) is Slot else sources[part[1]][0])
        if event.is_urgent:
            self.flush()
        return result

    def with_varying_number(self, function: Any, args: Sequence[Any]) -> list[Any] | None:
        """The arguments with a 0-d tensor in place of a number that keeps changing, such as a decaying rate."""
        if getattr(function, "name", None) not in _ARITHMETIC or not any(isinstance(arg, NUMBERS) for arg in args):
            return None
        partner = next((arg for arg in args if isinstance(arg, Tensor) and arg.is_floating_point()), None)
        if partner is None:
            return None
        with np.errstate(all="ignore"):
            dtype = partner.dtype.numpy
            lifted = [wrap(np.array(arg, dtype), None, Varying) if isinstance(arg, NUMBERS) else arg for arg in args]
        # It takes two changes to tell. Once a path has such a number, one change does, or the same number again.
        others = sum(event.function is function for event in self.place.events.values())
        varying = [own for tensor, own, _ in self.inputs.sources if type(tensor) is Varying] if others < 2 else []
        is_same = any(type(arg) is Varying and arg._array in varying for arg in lifted)
        return lifted if others + bool(varying) >= 2 or is_same else None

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
            self.trained_shapes.add(leaf._array.shape)
        for leaf, grad in zip(args[3::2], self.follow(training.backward, args, None)):
            leaf._grad = grad
        self.inputs.let_go()

    def step(self, optimizer: Any) -> None:
        self.trained_shapes.clear()
        is_alone = self.place is None and not self.depth and self.policy.latest is None  # not worth loading Numba for
        if is_alone or (arguments := training.arguments_for(optimizer)) is None:
            self.close()
            self.unseen(optimizers.update, (optimizer,), None)
        else:
            if self.witness is not None:
                self.witness.optimizers[len(self.inputs.arrays)] = optimizer
            self.follow(training.step, arguments, None)
        if self.place is None or self.stop.is_end:
            self.paths_left = 0

    def refuse(self, reason: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        """Run an event that cannot be put off."""
        self.policy.reasons.add(reason)
        self.policy.eager_events += 1
        self.close()
        return self.unseen(function, args, kwargs)

    def unseen(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        if self.witness is not None and function is not data_of:
            self.witness.is_spoilt = True
        interceptor = self.own.pop("interceptor", None)
        try:
            return replay.call(function, args, kwargs)
        finally:
            if interceptor is not None and self.is_following():
                self.own["interceptor"] = interceptor
            else:
                self.stop_waiting()

    # Starting and stopping

    def may_begin(self) -> bool:
        """Whether this session should be following the program now. Every thread's interceptor is detect_anomaly's."""
        return devices.default is devices.CPU and _EVERY_THREAD.interceptor is None and self.is_following()

    def begin(self) -> bool:
        """Start a path at a root, if it may."""
        if not self.may_begin():
            return False
        if self.place_count > _MOST_PLACES:
            self.roots, self.place_count = {}, 0
        if not self.roots or self.shortcut_count > _MOST_SHORTCUTS:
            self.start, self.shortcut_count = Waypoint(None, self.consider), 0
        root = self.roots.setdefault(dtypes.get_default_dtype(), Place(None))
        pending.readers.add(self)
        self.place, self.waypoint, self.turned_off_at = root, self.off_road, self.start
        return True

    def enter(self) -> None:
        """A compiled function starts. Its caller keeps `depth`, where no signal can come between."""
        if self.policy.rest:
            self.rest()
        elif self.policy.eager_events and self.place is None and self.policy.wants_rest():
            self.start_resting()
        else:
            self.own["interceptor"] = self.interceptor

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
                self.own.pop("interceptor", None)

    def awaits_backward(self) -> bool:
        if self.has_backward:
            return self.place is not self.stop and any(slot.requires_grad for slot in getattr(self.place, "slots", ()))
        return any((tensor := slot()) is not None and tensor.requires_grad for slot in reversed(self.slots))

    def is_following(self) -> bool:
        return bool(self.depth or self.paths_left or self.is_everywhere) and not self.policy.rest

    def stop_waiting(self) -> None:
        """End a path that waits for a next step, if none will be followed."""
        if (stop := self.stop) is not None and stop.goes_on and not self.is_following():
            self.lets_through()

    def settle(self, array: Any = None) -> None:
        super().settle(array)
        if self.place is self.stop and not self.thread.is_alive():  # or its last path would slow all writes for good
            self.lets_through()

    def start_resting(self) -> None:
        self.close()
        self.own.pop("interceptor", None)
        events.resting.add(self)

    def rest(self) -> None:
        """Count a backward pass or a call that ran eagerly, and follow the program again after the last."""
        if self.is_own_thread() and self.policy.rest:
            self.policy.rest -= 1
            if not self.policy.rest:
                events.resting.discard(self)
                if self.is_following():
                    self.own.setdefault("interceptor", self.interceptor)


def _is_a_batch(args: Sequence[Any], is_within_a_step: bool) -> bool:
    """Whether a draw is of noise or rows for a step. A few numbers are likelier for an `if`, and millions for data."""
    sizes = args[-1] if args and isinstance(args[-1], (tuple, list)) else args
    return all(type(size) is int for size in sizes) and (2 if is_within_a_step else 16) <= math.prod(sizes) <= 2**22


def _is_no_start(function: Any) -> bool:
    """Whether this writes to a tensor, or picks a part of one to be written to."""
    name = getattr(function, "__name__", "")
    return name.endswith("_") or name in ("_overwrite", "setitem", "_getitem")


def _is_users(kind: type) -> bool:
    """Whether this is a class of ops that users define."""
    return kind.__module__.startswith("microtorch.autograd")
