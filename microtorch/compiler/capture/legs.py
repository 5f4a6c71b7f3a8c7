"""Writing the functions of a shortcut: one for each event, and one for each stop.

Each changes nothing until all its guards have passed, and when one fails it hands the call on. A plain event needs no
lock. It moves on only if the session is still at its waypoint, and does so without a call. Python lets no other thread
and no signal's handler in at such a time.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import dtypes, pending
from microtorch.compiler.capture import operands, training
from microtorch.compiler.capture.deferred import Deferred
from microtorch.compiler.capture.operands import ARRAY, INPUT, ITEMS, SNAPSHOT, ZERO, Varying
from microtorch.compiler.capture.paths import Event, Slot, Stop
from microtorch.compiler.capture.policy import MOST_SURPRISES
from microtorch.compiler.capture.writing import Writer
from microtorch.extensions.differentiate import backward_from
from microtorch.nn import Parameter
from microtorch.optim.optimizer import update
from microtorch.tensors import Tensor

if TYPE_CHECKING:
    from microtorch.compiler.capture.shortcuts import Waypoint

_TAKE = """\
def written(function, args, kwargs):
    try:
        {taken}
        fits = session.waypoint is here and {guards}
    except AttributeError:
        fits = False
    if fits:
        {making}
        try:
            {section}:
                if session.waypoint is here:
                    {body}
        except BaseException:
            with session.lock:
                session.close()
            raise
    return otherwise(function, args, kwargs)
"""
_FLUSH = """\
def written(closing):
    slots, taken = session.slots, session.taken
    if {guards}:
        {body}
    return otherwise(closing)
"""


class _Leg(Writer):
    """The way from one waypoint to the next."""

    def __init__(self, session: Any, here: Waypoint, there: Waypoint) -> None:
        super().__init__(session=session, here=here, there=there, place=there.place, loans=pending.loans_by_root)
        self.session, self.here, self.there, self.pins = session, here, there, there.pins

    def field(self, number: int, field: int) -> str:
        """An expression for one of the five things that are kept of an input."""
        return self.name(self.pins[number][field]) if number in self.pins else f"taken[{number}][{field}]"


class StopWriter(_Leg):
    def write(self) -> None:
        stop, name = self.there.place, self.name
        last = stop.before
        while last.before is not None and not isinstance(last, Stop):
            last = last.before
        was_held = getattr(last, "held", b"").ljust(len(stop.held), b"\1")
        # It does no harm if the program holds fewer tensors than the stop keeps.
        dropped = [f"slots[{at}]() is None" for at, is_held in enumerate(stop.held) if was_held[at] and not is_held]
        self.guards += ["closing"] * (last is stop.before) + dropped
        used = stop.program.inputs
        arrays = [self.field(number, 4) if number in used else "None" for number in range(stop.input_count)]
        self.body += [f"arrays = [{', '.join(arrays)}]", *["now = tick()"] * bool(stop.stamps)]
        self.body += [f"{name(done)}[0] = 0" for _, done in stop.program.stages] + ["session.running = place"]
        self.body += [f"if {name(stage)}(arrays): return False" for stage, _ in stop.program.stages]
        self.stamp(self.pins[number][1] for number in stop.stamps if number in self.pins)
        self.body += [f"versions.stamp(taken[{number}][1])" for number in stop.stamps if number not in self.pins]
        self.body += ["session.place = session.stop = place", "session.waypoint, session.bookmarks = there, []"]
        self.body.append("return there.flush(closing)" if stop.is_last else "return not closing or there.flush(True)")

    def add(self) -> None:
        self.scope["otherwise"] = self.here.flush
        self.here.flush = self.function(_FLUSH)

    def add_end(self) -> None:
        results = self.here.place.results
        nodes = ", ".join(f"{number}: {self.field(number, 2)}" for number in results.leaf_numbers)
        self.guards += ["closing"] * (not self.here.place.is_last)
        self.guards.append(f"{self.name(results.finish)}({{{nodes}}}, slots)")
        self.body += ["session.policy.count_compiled(place)", "session.leave()", "return True"]
        self.add()


class EventWriter(_Leg):
    def write(self) -> None:
        event: Event = self.there.place
        self.event, self.first, (keywords, *arguments) = event, event.before.input_count, event.arguments  # type: ignore[union-attr]
        self.scope |= {"Deferred": Deferred, "new": object.__new__, "ref": weakref.ref, "operands": operands}
        self.given: dict[Any, str] = {}  # what each operand is called, by its Slot or its number
        self.making: list[str] = []  # what has no effect yet
        special = {training.backward: self.guard_backward, training.step: self.guard_step}.get(event.function)
        for source, description in zip(special() if special else self.guard_call(keywords), arguments, strict=True):
            if source is not None:
                self.guard(source, description)
        self.guards.append(f"{self.name(self.session.own)}['recording'] is {event.recording}")
        self.guard_new_pins()
        if event.writes:
            self.guard_writes()
        if self.here.place is None:
            default = next(dtype for dtype, root in self.session.roots.items() if root is event.before)
            self.guards += [f"{self.name(dtypes)}._default_float is {self.name(default)}", "session.witness is None"]
            self.guards.append("session.may_begin()")
            self.making.append(f"{self.name(pending.readers.add)}(session)")
        self.write_deferring()
        if event.function is training.backward:
            for (_, number, *_), grad in zip(arguments[3::2], event.result[2:]):
                self.body.append(f"{self.field(number, 0)}._grad = {self.expression(grad)}")
        self.body += ["there.flush(False) or session.flush()"] * event.is_urgent
        if event.function is training.step:
            self.body.append("if session.place is None or session.stop.is_end: session.paths_left = 0")
        self.body.append("return" if special else f"return {self.expression(event.result)}")

    def add(self) -> None:
        self.scope["otherwise"] = self.here.take
        section = "with session.lock" if self.event.is_urgent or self.event.draws else "if True"
        taken = "taken = session.taken" * any("taken" in line for line in self.guards + self.body)
        self.here.take = self.function(_TAKE, taken=taken, making="; ".join(self.making), section=section)

    # Each of these three gives an expression for each of the event's arguments, or None for one that is settled.

    def guard_call(self, keywords: Any) -> Sequence[str | None]:
        count = len(self.event.arguments) - 1
        self.guards += [f"function is {self.name(self.event.function)}", f"len(args) == {count}"]
        self.guard("kwargs", keywords) if keywords[0] is ITEMS else self.guards.append("not kwargs")
        return [f"args[{position}]" for position in range(count)]

    def guard_backward(self) -> Sequence[str | None]:
        self.guards += [f"function is {self.name(backward_from)}", f"session.policy.surprises < {MOST_SURPRISES}"]
        for number, description in self.there.descriptions.items():
            if number < self.first and description[-1] == SNAPSHOT:
                self.guards.append(f"operands.is_unchanged(taken[{number}][4], taken[{number}][1])")
        found: list[str | None] = ["args[0]", "args[1]", "bool(args[2])"]
        for _, number, *_, is_leaf, _ in self.event.arguments[4::2]:
            leaf, node = self.field(number, 0), self.field(number, 2)
            self.guards += [f"{leaf}._node is {node}", *[f"not {node}.hooks"] * is_leaf]
            found += [None, f"{leaf}._grad"]
        self.body.append("session.has_backward = True")
        return found

    def guard_step(self) -> Sequence[str | None]:
        (_, kind), (_, layout), (_, number, (count,), *_) = self.event.arguments[1:4]
        rates, name, found = np.zeros(count), self.name, []
        self.guards += [f"function is {name(update)}", f"type(args[0]) is {name(kind)}"]
        self.guards.append(f"len(groups := args[0].param_groups) == {count // training.LIVE_NUMBERS}")
        for position in range(count // training.LIVE_NUMBERS):
            lots, group = [lot[1:] for lot in layout if lot[0] == position], f"group{position}"
            self.guards += [f"(lots{position} := args[0]._mt_lots({group} := groups[{position}])) is not None"]
            self.guards += [f"len(lots{position}) == {len(lots)}"]
            for live, names, settings, *_ in lots[:1]:
                self.guards.append(f"{name(operator.itemgetter(*names))}({group}) == {name(settings)}")
                self.guards += [f"{group}['momentum']"] * (live == "momentum")
                for at, source in training.live_sources(group, position, live).items():
                    self.guards.append(f"type(rate{at} := {source}) in {name(training.REAL)}")
                    self.body.append(f"{name(rates.data)}[{at}] = rate{at}")
            for at, (*_, param_count, state_count) in enumerate(lots):
                params, state = f"params{position}_{at}", f"state{position}_{at}"
                self.guards.append(f"len({params} := lots{position}[{at}][0]) == {param_count}")
                self.guards.append(f"len({state} := lots{position}[{at}][1]) == {state_count}")
                found += [f"{params}[{at}]{part}" for part in ("", "._grad") for at in range(param_count)]
                found += [f"{state}[{at}]" for at in range(state_count)]
        self.pins[number] = None, rates, None, id(rates), rates
        return [None, None, None, *found]

    def guard(self, source: str, description: Any) -> None:
        name, value = self.name, f"v{len(self.guards)}"
        if type(description) is Slot:
            self.guards.append(f"({value} := {source})._mt_slot is {name(description)}")
            self.given[description] = value
        elif description[0] is INPUT:
            self.guard_tensor(value, source, description)
        elif description[0] is ARRAY:
            self.guard_layout(value, source, *description[2:])
            self.take_array(description[1], f"{value}.copy()", self.making)
        elif description[0] is ITEMS:
            kind, *items = description[1:]
            self.guards.append(f"type({value} := {source}) is {name(kind)}")
            parts = f"({value}.start, {value}.stop, {value}.step)" if kind is slice else value
            parts = f"[*{value}.items()]" if issubclass(kind, dict) else parts
            self.guards.append(f"len({value} := {parts}) == {len(items)}")
            for position, item in enumerate(items):
                self.guard(f"{value}[{position}]", item)
        elif description[0] is ZERO:
            same, text = map(name, description[1:])
            is_alike = f"type({value}) is type({same}) and repr({value}) == {text}"
            self.guards.append(f"(({value} := {source}) is {same} or {is_alike})")
        else:
            kind, same = map(name, description)
            self.guards.append(f"(({value} := {source}) is {same} or type({value}) is {kind} and {value} == {same})")

    def guard_tensor(self, tensor: str, source: str, description: Any) -> None:
        name, (number, shape, strides, dtype, is_leaf, reach) = self.name, description[1:]
        was, array, node = self.session.inputs.sources[number][0], f"array{number}", f"node{number}"
        current_node = f"({tensor}._node if {tensor}._base is None else {tensor}._current_node())"
        if number in self.given:
            self.guards.append(f"{source} is {self.given[number]}")
            return
        self.given[number] = tensor
        if number in self.pins or number < self.first:
            current_node = f"{tensor}._node" if number in self.pins and was._base is None else current_node
            self.guards += [f"({tensor} := {source}) is {self.field(number, 0)}"]
            self.guards += [f"{tensor}._array is {self.field(number, 1)}", f"{current_node} is {self.field(number, 2)}"]
            self.guards += [f"not {tensor}._node.hooks"] * (is_leaf and number >= self.first)
            self.guards += [f"operands.is_unchanged(taken[{number}][4], {tensor}._array)"] * (reach == SNAPSHOT)
        elif type(was) is Varying:
            self.guards.append(f"isinstance({tensor} := {source}, operands.NUMBERS) and abs({tensor}) < 1e38")
            self.take_array(number, f"{name(np.array)}({tensor}, {name(dtype)})", self.making)
        else:
            self.guards.append(f"type({tensor} := {source}) in {name({Tensor, Parameter})}")
            self.guard_layout(array, f"{tensor}._array", shape, strides, dtype)
            self.guards.append(f"({node} := {current_node}) is {'not ' * is_leaf}None")
            root = "0" if reach else f"root{number}"
            if reach:
                self.guards.append(f"{name(pending.is_exposed)}({array})")
            else:
                self.guards.append(
                    f"type(block := {array} if {array}.base is None else root({array})) is not {name(pending.Foreign)}"
                )
                self.guards.append(f"({root} := id(block)) not in loans")
            if is_leaf:  # taken twice, it would get only a part of its gradient
                others = {pin[2] for pin in self.pins.values()}
                self.guards += [f"{node}.op is None and {node}.tensor() is {tensor} and not {node}.hooks"]
                self.guards += [f"{node} not in taken", f"{node} not in {name(others)}"]
                self.guards += [f"{node} is not node{at}" for at in self.taken_leaves() if self.first <= at < number]
                self.body.append(f"taken[{node}] = None")
            used = f"operands.snapshot({array})" if reach == SNAPSHOT else array
            self.making.append(f"input{number} = {tensor}, {array}, {node}, {root}, {used}")
            self.body.append(f"taken[{number}] = input{number}")

    def taken_leaves(self) -> list[int]:
        return [number for number, one in self.there.descriptions.items() if one[-2] and number not in self.pins]

    def take_array(self, number: int, expression: str, when: list[str]) -> None:
        when.append(f"input{number} = None, (array := {expression}), None, id(array), array")
        self.body.append(f"taken[{number}] = input{number}")

    def guard_new_pins(self) -> None:
        pins = [
            self.pins[at] for at in range(self.first, self.event.first_draw) if at in self.given and at in self.pins
        ]
        if pins:
            self.guards.append(f"(not loans or loans.keys().isdisjoint({tuple(pin[3] for pin in pins)}))")
        nodes = [pin[2] for pin in pins if pin[2] is not None]
        if nodes and min(self.taken_leaves(), default=self.first) < self.first:
            self.guards += [f"{self.name(node)} not in taken" for node in nodes]

    def guard_writes(self) -> None:
        """As `Inputs.are_apart`. Among the pins, that has been seen to hold."""
        writes, tensors = self.event.writes, [at for at in self.there.descriptions if at < self.event.first_draw]
        private = [at for at in tensors if at not in self.pins and not self.there.descriptions[at][-1]]
        roots = {at: f"taken[{at}][3]" if at < self.first else f"root{at}" for at in private if self.is_tensor(at)}
        if written := [roots.pop(at) for at in writes if at in roots]:
            pinned = {self.pins[at][3] for at in tensors if at in self.pins}
            self.guards.append(f"len(written := {{{', '.join(written)}}}) == {len(written)}")
            self.guards.append(f"written.isdisjoint([*{self.name(pinned)}, {', '.join(roots.values())}])")
        if roots and (pinned := {self.pins[at][3] for at in writes if at in self.pins}):
            self.guards.append(f"{self.name(pinned)}.isdisjoint(({', '.join(roots.values())},))")

    def is_tensor(self, number: int) -> bool:
        return number < self.first or type(self.session.inputs.sources[number][0]) is not Varying

    def write_deferring(self) -> None:
        event, name, drawing = self.event, self.name, list[str]()
        for number, (draw, count) in enumerate(event.draws, event.first_draw):
            generator = name(draw.__self__)  # type: ignore[attr-defined]
            drawing += [f"session.bookmarks.append((place, {generator}._bookmark()))"] * event.follows_check
            self.take_array(number, self.drawing(draw, count), drawing)
        for slot in event.slots:
            self.given[slot] = made = f"made{slot.number}"
            self.making += [f"{made} = new(Deferred)", f"{made}._mt_slot = {name(slot)}"]
        if event.slots:
            self.making.append(f"made = {''.join(f'ref(made{slot.number}), ' for slot in event.slots)}")
            self.body.append("session.slots += made")
        self.body = [*drawing, *self.body, "session.place, session.waypoint = place, there"]

    def expression(self, description: Any) -> str:
        if type(description) is Slot or description[0] is INPUT:
            return self.given[description if type(description) is Slot else description[1]]
        if description[0] is ITEMS:
            make = getattr(description[1], "_make", description[1])
            return f"{self.name(make)}([{', '.join(map(self.expression, description[2:]))}])"
        return "None"
