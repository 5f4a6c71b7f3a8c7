"""Running a path's events again: on real tensors when the program has left it, and on tracers to compile it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import pending
from microtorch.compiler.capture.operands import ARRAY, Inputs, operands_in, rebuilt
from microtorch.compiler.capture.paths import Event, Slot, Stop
from microtorch.compiler.capture.results import Results
from microtorch.compiler.program.recorder import Recorder
from microtorch.compiler.program.simplify import simplified
from microtorch.compiler.program.steps import Buffer, Refusal
from microtorch.compiler.program.tracers import Tracer
from microtorch.engine.graph import this_thread
from microtorch.engine.op import Op, apply
from microtorch.engine.tensor import TensorBase, wrap


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
    """Make the call that an event stands for."""
    return apply(function, args) if isinstance(function, Op) else function(*args, **kwargs or {})


def intercepted(
    interceptor: Any, source_of_draws: Any, recording: bool, function: Callable[..., Any], *args: Any
) -> Any:
    """`function(*args)`, with these in charge of the thread's events, its random draws and its gradient mode."""
    own, draws = vars(this_thread), pending.draws
    before = own.get("interceptor"), draws.source, own["recording"]
    try:
        own["interceptor"], draws.source, own["recording"] = interceptor, source_of_draws, recording
        return function(*args)
    finally:
        own["interceptor"], draws.source, own["recording"] = before
        if before[0] is None:
            del own["interceptor"]


class Replay:
    """Runs events on the tensors in `slots`, and on inputs. It lets go of each tensor after its last use."""

    interceptor: Any = None

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.slots = inputs, dict[int, Any]()
        self.event: Event | None = None  # the one that is running

    def run(self, events: list[Event], held: Sequence[Any]) -> None:
        """Afterwards, `slots` has those of the tensors whose entry in `held` is true."""
        last_use = {part.number: event for event in events for part in _slots_of(event)}
        for number in [number for number in self.slots if number not in last_use and not held[number]]:
            del self.slots[number]
        for event in events:
            self.event = event
            kwargs, *args = (rebuilt(one, self.operand) for one in event.arguments)
            draws = map(self.array, range(event.first_draw, event.first_draw + len(event.draws)))
            source = lambda draw, count, draws=draws: next(draws)  # noqa: E731
            result = intercepted(self.interceptor, source, event.recording, call, event.function, args, kwargs)
            self.keep(event.result, result, event)
            del result, args, kwargs
            for part in _slots_of(event):
                if last_use[part.number] is event and not held[part.number]:
                    self.slots.pop(part.number, None)

    def keep(self, description: Any, result: Any, event: Event) -> None:
        if type(description) is Slot:
            if description.number not in self.slots and description in event.slots:
                self.slots[description.number] = self.made(description, result)
        elif isinstance(result, (tuple, list)):
            for part, item in zip(description[2:], result, strict=True):
                self.keep(part, item, event)

    def operand(self, part: Any) -> Any:
        if type(part) is Slot:
            return self.slots[part.number]
        return self.array(part[1]) if part[0] is ARRAY else self.tensor(part[1])

    def array(self, number: int) -> Any:
        return self.inputs.arrays[number]

    def tensor(self, number: int) -> Any:
        return self.inputs.as_used(number)

    def made(self, slot: Slot, tensor: Any) -> Any:
        return tensor


def _slots_of(event: Event) -> list[Slot]:
    used = [part for argument in event.arguments for part in operands_in(argument) if type(part) is Slot]
    return used + event.slots


class CatchUp(Replay):
    """Gives the deferred tensors that the program holds their values and their history, op by op."""

    def __init__(self, inputs: Inputs, held: list[Any]) -> None:
        super().__init__(inputs)
        self.held = held

    def run_from(self, stop: Stop | None, events: list[Event]) -> None:
        """What the graph saves must follow NumPy's memory from now on, as it would in eager mode."""
        inputs = self.inputs = self.inputs.copy()
        changed = [number for number in range(len(inputs.arrays)) if inputs.has_changed(number)]
        inputs.arrays = [inputs.arrays[at] if at in changed else own for at, (_, own, _) in enumerate(inputs.sources)]
        self.slots = {} if stop is None else stop.results.real(inputs, self.held)
        self.run(events, [one is not None for one in self.held])
        for number in changed:
            inputs.arrays[number][...] = inputs.sources[number][1]

    def made(self, slot: Slot, tensor: Any) -> Any:
        if (own := self.held[slot.number]) is None:
            return tensor
        own._mt_array, own._mt_node, own._mt_base = tensor._array, tensor._node, tensor._base
        return own


class Trace(Replay):
    """Compiles the stretches of a path that are not compiled yet. The program's own tensors are only read."""

    def __init__(self, inputs: Inputs, end: Stop) -> None:
        super().__init__(inputs)
        self.places, self.recorder = end.since(None), Recorder()
        self.tracers: dict[int, Tracer] = {}
        self.tensors: dict[int, Any] = {}

    def compile(self, scratch: list[np.ndarray], on_wait: Callable[[], None]) -> None:
        """Raises a Refusal, with `event` at the cause if that is one event. See `Executable.link` for the arguments."""
        from microtorch.compiler.codegen import native  # imports Numba

        stretch: list[Event] = []
        for place in self.places:
            if isinstance(place, Stop):
                self.stretch(stretch, place)
                stretch = []
            else:
                stretch.append(place)
        self.slots, self.tracers, self.tensors = {}, {}, {}  # their memory goes before the programs get theirs
        stops = [place for place in self.places if isinstance(place, Stop) and not place.is_compiled]
        with native.with_helpers([source for stop in stops for source in stop.program.sources]):
            for stop in stops:
                stop.program.link(scratch, on_wait)
                stop.results.bind()
        for place in self.places:
            place.is_compiled = True

    def stretch(self, events: list[Event], stop: Stop) -> None:
        from microtorch.compiler.codegen.linking import Executable

        recorder = self.recorder
        self.run(events, stop.held)
        self.event = None
        results = Results(self.slots, self.tensors)
        # What is still alive is what the program holds, and what a backward pass will need.
        kept = [buffer for buffer in recorder.values if buffer.kind != "constant" and buffer.position is None]
        steps, recorder.steps, recorder.has_checks = recorder.steps, [], False
        if any(step.out and step.out.buffer.position not in (None, *stop.writes) for step in steps):
            raise Refusal("an op writes to a tensor only now and then")
        if not stop.is_compiled:
            stop.program, stop.results = Executable(simplified(steps, kept), kept), results
        elif _sizes(kept) != _sizes(stop.program.kept):
            raise Refusal("a range check on tensor values goes now one way and now the other")
        for buffer, same in zip(kept, stop.program.kept):
            buffer.kind, buffer.memory = "input", same.memory  # it outlives its stretch

    def interceptor(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
        """Within an event: a tensor that it has made from plain arrays, such as a mask of ones, is a constant."""
        if not isinstance(function, Op):
            return function(*args, **kwargs or {})
        for arg in args:
            if isinstance(arg, TensorBase):
                arg._array = self.recorder.lift(arg._array)
        values, parents = function.unwrap(args)
        return function.record(args, values, parents, function.run(values))

    def array(self, number: int) -> Tracer:
        if number not in self.tracers:
            self.tracers[number] = self.recorder.input(self.inputs.arrays[number], number)
        return self.tracers[number]

    def tensor(self, number: int) -> Any:
        if number not in self.tensors:
            self.tensors[number] = wrap(self.array(number)).requires_grad_(self.inputs.sources[number][2] is not None)
        return self.tensors[number]

    def keep(self, description: Any, result: Any, event: Event) -> None:
        event.follows_check = self.recorder.has_checks
        super().keep(description, result, event)

    def made(self, slot: Slot, tensor: Any) -> Any:
        tensor._array = self.recorder.lift(tensor._array)
        if (tensor.shape, tensor.dtype, tensor.requires_grad) != (slot.shape, slot.dtype, slot.requires_grad):
            raise Refusal("a shape depends on a tensor's values")
        return tensor


def _sizes(buffers: Sequence[Buffer]) -> list[tuple[int, np.dtype]]:
    return [(buffer.size, buffer.dtype) for buffer in buffers]
