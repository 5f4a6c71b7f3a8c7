"""Writing out, as plain Python, how to recognise one compiled event and put it off.

A shortcut does what `Inputs.describe` and a lookup would, several times as fast. It changes nothing until all its
guards have passed, and when one fails it hands the call on. An input that has been the same tensor at each visit, as a
parameter is, is pinned: it is recognised by identity.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from microtorch.arrays import pending
from microtorch.arrays.stream import Generator
from microtorch.compiler.capture import training
from microtorch.compiler.capture.deferred import Deferred
from microtorch.compiler.capture.operands import ARRAY, INPUT, ITEMS, ZERO
from microtorch.compiler.capture.paths import Event, Slot
from microtorch.compiler.capture.policy import MOST_SURPRISES
from microtorch.engine.graph import this_thread
from microtorch.extensions.differentiate import backward_from
from microtorch.nn import Parameter
from microtorch.optim.optimizer import update
from microtorch.tensors import Tensor

_LARGEST_PINNED = 2**18  # bytes; a pin keeps its tensor alive, and saves too little to matter for a large one
_FUNCTIONS = """\
def shortcut(function, args, kwargs):
    if {guards}:
        {taking}
        {deferring}
        {finishing}
    return otherwise(function, args, kwargs)

def defer():
        {deferring}
        return {result}
"""


class Writer:
    """A function in the making: what it tests, what it then does, and the values that it names."""

    def __init__(self, **scope: Any) -> None:
        self.scope = scope | dict[str, Any](Tensor=Tensor, ndarray=np.ndarray, this_thread=this_thread)
        self.guards: list[str] = []
        self.body: list[str] = []

    def name(self, value: Any) -> str:
        self.scope[name := f"c{len(self.scope)}"] = value
        return name

    def drawing(self, draw: Any, count: int) -> str:
        """An expression for `draw(count)`."""
        from microtorch.compiler.codegen import twister  # imports Numba

        quicker = {Generator._words: twister.words, Generator._pairs: twister.pairs}.get(draw.__func__)
        if quicker is not None and count >= 1024:
            return f"{self.name(quicker)}({self.name(draw.__self__)}, {count})"
        return f"{self.name(draw)}({count})"

    def guard_layout(self, array: str, source: str, shape: Any, strides: Any, dtype: np.dtype) -> None:
        self.guards += [f"type({array} := {source}) is ndarray", f"{array}.dtype == {self.name(dtype)}"]
        self.guards += [f"{array}.shape == {shape}", f"{array}.strides == {strides}"]


class Shortcut(Writer):
    """`add()` gives the event its `defer`, and puts a shortcut to it before the others that lead from its place."""

    def __init__(self, session: Any, event: Event) -> None:
        assert event.before is not None
        self.event, self.place, self.inputs = event, event.before, session.inputs
        super().__init__(
            session=session, event=event, inputs=self.inputs, otherwise=self.place.shortcut, slots=session.slots
        )
        self.scope |= vars(self.inputs) | {"Deferred": Deferred, "new": object.__new__, "ref": weakref.ref}
        self.scope |= {"root": pending.root, "loans": pending.loans_by_root, "Foreign": pending.Foreign}
        self.taken: dict[int, tuple[str, ...]] = {}  # each new input's array, source, root and entry in `known`
        self.tensors: dict[int, str] = {}  # what each of those that is a tensor is called
        self.pins: list[int] = []
        self.taking: list[str] = []
        self.finishing: list[str] = []

    def add(self) -> None:
        event, (keywords, *arguments) = self.event, self.event.arguments
        special = {training.backward: self.guard_backward, training.step: self.guard_step}.get(event.function)
        for source, description in zip(special() if special else self.guard_call(keywords), arguments, strict=True):
            if source is not None:
                self.guard(source, description)
        self.guards += [f"this_thread.recording is {event.recording}", "event.refusal is None"]
        self.take_inputs()
        self.write_deferring()
        result = self.expression(event.result)
        if not special:
            self.finishing.append(f"return {result}")
        parts = {"taking": self.taking, "deferring": self.body, "finishing": self.finishing}
        lines = {key: "\n        ".join(part) for key, part in parts.items()}
        exec(_FUNCTIONS.format(guards=" and ".join(self.guards), result=result, **lines), self.scope)
        self.place.shortcut, event.defer = self.scope["shortcut"], self.scope["defer"]

    # Each of these three gives an expression for each of the event's arguments, or None for one that is settled.

    def guard_call(self, keywords: Any) -> Sequence[str | None]:
        count = len(self.event.arguments) - 1
        self.guards += [f"function is {self.name(self.event.function)}", f"len(args) == {count}"]
        self.guard("kwargs", keywords) if keywords[0] is ITEMS else self.guards.append("not kwargs")
        return [f"args[{position}]" for position in range(count)]

    def guard_backward(self) -> Sequence[str | None]:
        self.guards += [f"function is {self.name(backward_from)}", f"session.policy.surprises < {MOST_SURPRISES}"]
        self.guards.append("(all(roots) or inputs.are_unchanged())")
        found: list[str | None] = ["args[0]", "args[1]", "bool(args[2])"]
        for (_, number, *_), grad in zip(self.event.arguments[4::2], self.event.result[2:]):
            self.guards.append(f"(source := sources[{number}])[2] is (leaf{number} := source[0])._node")
            self.guards.append("not source[2].hooks")
            found += [None, f"leaf{number}._grad"]
            self.finishing.append(f"leaf{number}._grad = {self.expression(grad)}")
        self.taking.append("session.has_backward = True")
        self.finishing.append("return None")
        return found

    def guard_step(self) -> Sequence[str | None]:
        (_, kind), (_, layout), (_, number, (count,), *_) = self.event.arguments[1:4]
        rates, name, found = np.zeros(count), self.name, []
        self.guards += [f"function is {name(update)}", f"type(args[0]) is {name(kind)}", "session.witness is None"]
        self.guards.append(f"len(groups := args[0].param_groups) == {count}")
        for position in range(count):
            lots, group = [lot[1:] for lot in layout if lot[0] == position], f"group{position}"
            self.guards.append(f"type(rate{position} := ({group} := groups[{position}])['lr']) is float")
            self.guards += [f"(lots{position} := args[0]._mt_lots({group})) is not None"]
            self.guards += [f"len(lots{position}) == {len(lots)}"]
            self.guards += [f"{name(operator.itemgetter(*lot[0]))}({group}) == {name(lot[1])}" for lot in lots[:1]]
            for at, (_, _, param_count, state_count) in enumerate(lots):
                params, state = f"params{position}_{at}", f"state{position}_{at}"
                self.guards.append(f"len({params} := lots{position}[{at}][0]) == {param_count}")
                self.guards.append(f"len({state} := lots{position}[{at}][1]) == {state_count}")
                found += [f"{params}[{at}]{part}" for part in ("", "._grad") for at in range(param_count)]
                found += [f"{state}[{at}]" for at in range(state_count)]
            self.taking.append(f"{name(rates.data)}[{position}] = rate{position}")
        self.taken[number] = name(rates), name((None, rates, None)), str(id(rates)), ""
        self.finishing += ["if session.place is None: session.paths_left = 0", "return None"]
        return [None, None, None, *found]

    def guard(self, source: str, description: Any) -> None:
        name, value = self.name, f"v{len(self.guards)}"
        if type(description) is Slot:
            self.guards += [f"type({value} := {source}) is Deferred", f"{value}._mt_slot is {name(description)}"]
        elif description[0] is INPUT:
            self.guard_tensor(value, source, description)
        elif description[0] is ARRAY:
            self.guard_layout(value, source, *description[2:])
            self.taking.append(f"{value} = {value}.copy()")
            self.taken[description[1]] = value, f"(None, {value}, None)", f"id({value})", ""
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
            self.guards.append(
                f"(({value} := {source}) is {same} or type({value}) is type({same}) and repr({value}) == {text})"
            )
        else:
            kind, same = map(name, description)
            self.guards.append(f"(({value} := {source}) is {same} or type({value}) is {kind} and {value} == {same})")

    def guard_tensor(self, tensor: str, source: str, description: Any) -> None:
        name, (number, shape, strides, dtype, is_leaf, reach) = self.name, description[1:]
        now, array, node = self.inputs.sources[number], f"array{number}", f"node{number}"
        current_node = f"({tensor}._node if {tensor}._base is None else {tensor}._current_node())"
        if number in self.tensors:
            self.guards.append(f"{source} is {self.tensors[number]}")
        elif number < self.place.input_count:
            self.guards.append(f"({tensor} := {source}) is (source := sources[{number}])[0]")
            self.guards += [f"{tensor}._array is arrays[{number}]", f"{current_node} is source[2]"]
        elif reach:
            self.guards.append("False")
        elif self.event.is_steady(number) and _size(now[1]) <= _LARGEST_PINNED:
            self.tensors[number], array, node = name(now[0]), name(now[1]), name(now[2])
            self.guards += [f"({tensor} := {source}) is {self.tensors[number]}", f"{tensor}._array is {array}"]
            self.guards += [f"{current_node} is {node}", *[f"not {node}.hooks"] * is_leaf]
            self.taken[number] = array, name(now), str(self.inputs.roots[number]), f"{id(now[0])}: {name(description)}"
            self.pins.append(number)
        else:
            self.tensors[number], root = tensor, f"root{number}"
            self.guards += [f"type({tensor} := {source}) in {name({Tensor, Parameter})}", f"id({tensor}) not in known"]
            self.guard_layout(array, f"{tensor}._array", shape, strides, dtype)
            self.guards.append(f"type({root} := {array} if {array}.base is None else root({array})) is not Foreign")
            self.guards += [f"id({root}) not in loans", f"({node} := {current_node}) is {'not ' * is_leaf}None"]
            self.guards += [f"{node}.op is None and {node}.tensor() is {tensor} and not {node}.hooks"] * is_leaf
            self.taken[number] = (
                array,
                f"({tensor}, {array}, {node})",
                f"id({root})",
                f"id({tensor}): {name(description)}",
            )

    def take_inputs(self) -> None:
        name, inputs, event = self.name, self.inputs, self.event
        for number, tensor in self.tensors.items():
            others = [other for at, other in self.tensors.items() if at < number or at in self.pins]
            self.guards += [f"{tensor} is not {other}" for other in others if number not in self.pins]
        if self.pins:
            ids, roots = zip(*[(id(inputs.sources[number][0]), inputs.roots[number]) for number in self.pins])
            self.guards += [f"{name(inputs.known.keys().isdisjoint)}({ids})"] * (self.place.input_count > 0)
            self.guards.append(f"(not loans or loans.keys().isdisjoint({roots}))")
        if self.place.before is None:
            self.guards.append(f"session.begin() is {name(self.place)}")
        if self.taken:
            arrays, sources, roots, known = zip(*[self.taken[number] for number in sorted(self.taken)])
            for target, items in {"arrays": arrays, "sources": sources, "roots": roots}.items():
                self.taking.append(f"inputs.{target} += ({', '.join(items)},)")
            self.taking += ["known[{}] = {}".format(*entry.split(": ")) for entry in known if entry]
        if event.writes:
            self.taking.append("if not inputs.are_apart(event.writes):")
            self.taking.append("    return session.refuse_write(function, args, kwargs)")

    def write_deferring(self) -> None:
        event, name = self.event, self.name
        for draw, count in event.draws:  # now, so that they come in the order that they would in eager mode
            generator = name(draw.__self__)  # type: ignore[attr-defined]
            self.body += [f"session.bookmarks.append((event, {generator}._bookmark()))"] * event.follows_check
            self.body.append(f"inputs.add({self.drawing(draw, count)})")
        for slot in event.slots:
            made = f"made{slot.number}"
            self.body += [f"{made} = new(Deferred)", f"{made}._mt_slot = {name(slot)}"]
        self.body.append(f"session.slots += ({''.join(f'ref(made{slot.number}), ' for slot in event.slots)})")
        self.body += [f"{variable} = {value}" for variable, value in self.earlier(event.result)]
        self.body += ["session.place = event", *["session.flush()"] * event.is_urgent]

    def earlier(self, description: Any) -> list[tuple[str, str]]:
        """A variable, and where to find it, for each tensor in a result that the event does not make."""
        if type(description) is Slot:
            is_new = description in self.event.slots
            return [] if is_new else [(f"made{description.number}", f"slots[{description.number}]()")]
        if description[0] is ITEMS:
            return [found for item in description[2:] for found in self.earlier(item)]
        return [(f"given{description[1]}", f"sources[{description[1]}][0]")] if description[0] is INPUT else []

    def expression(self, description: Any) -> str:
        if type(description) is Slot:
            return f"made{description.number}"
        if description[0] is ITEMS:
            make = getattr(description[1], "_make", description[1])
            return f"{self.name(make)}([{', '.join(map(self.expression, description[2:]))}])"
        return f"given{description[1]}" if description[0] is INPUT else "None"


def _size(array: np.ndarray) -> int:
    return getattr(pending.root(array), "nbytes", _LARGEST_PINNED + 1)
