"""Running an event eagerly, and learning from that what it does."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from microtorch.arrays import dtypes, pending
from microtorch.compiler.capture import replay, training
from microtorch.compiler.capture.deferred import Deferred
from microtorch.compiler.capture.operands import INPUT, ITEMS, LIVE, flattened, operands_in, rebuilt
from microtorch.compiler.capture.paths import Event, Slot, Stop
from microtorch.compiler.capture.results import graph_behind
from microtorch.compiler.program.steps import Refusal
from microtorch.engine import versions
from microtorch.engine.graph import Node, tick
from microtorch.extensions import differentiate
from microtorch.extensions.views import base_of
from microtorch.ops.filling import data_of
from microtorch.tensors import Tensor

if TYPE_CHECKING:
    from microtorch.compiler.capture.session import Session
    from microtorch.compiler.capture.walk import Walk

_COST_OF_A_COPY = 4096  # in elements


def observe(session: Session, key: Any, args: Sequence[Any], kwargs: Any) -> tuple[Event, Any]:
    """The event for `key` at the session's place, and the result of the call. Its `refusal` is set if need be."""
    inputs, draws, started, event = session.inputs, [], tick(), session.place.events.get(key)

    def note(draw: Callable[[int], Any], count: int) -> Any:
        draws.append((draw, count))
        pending.draws.source = None
        numbers = draw(count)
        pending.draws.source = note
        return inputs.arrays[inputs.add(numbers)].copy()

    result = session.busy(note, replay.call, key[0], args, kwargs)
    try:
        if event is None:
            event = Event(session.place, key, draws, len(inputs.arrays))
            session.place_count += 1
            session.busy(None, _learn, session, event, result, started, flattened(args))
        elif draws != event.draws or not session.busy(None, _fits, event, result):
            raise Refusal("a shape depends on a tensor's values")
    except Refusal as refusal:
        event.refusal = str(refusal)
    session.place.events[key] = event
    if event.refusal is None:
        made = {id(one): one for one in flattened([result]) if type(one) is Tensor and id(one) not in inputs.known}
        for slot, tensor in zip(event.slots, made.values(), strict=True):
            tensor.__class__ = Deferred
            Deferred._mt_slot.__set__(tensor, slot)  # type: ignore[attr-defined]
            session.slots.append(weakref.ref(tensor))
    return event, result


def _learn(session: Session, event: Event, result: Any, started: int, operands: list[Any]) -> None:
    inputs = session.inputs
    slots: dict[int, Slot] = {}
    deferred = [one for one in operands if type(one) is Deferred]
    families = {id(base_of(one)): one._mt_slot.family for one in deferred}

    def described(value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return ITEMS, type(value), *map(described, value)
        if value is None or type(value) is Deferred or id(value) in inputs.known:
            return inputs.describe(value)
        if type(value) is not Tensor or (value.requires_grad and value.is_leaf) or value._grad is not None:
            raise Refusal("an op gives a Python value or a new leaf")
        if value.dtype is dtypes.float16 or value.is_cuda:
            raise Refusal("it uses float16 or the GPU, which are not compiled for")
        if pending.is_exposed(value._array):
            raise Refusal("it takes a view of memory that NumPy can change")
        number = len(session.slots) + len(slots)
        family = families.setdefault(id(base_of(value)), number)
        return slots.setdefault(id(value), Slot(session, number, value, family))

    if versions.last_write > started:
        _learn_writes(session, event, started, deferred)
    event.result, event.slots = described(result), list(slots.values())
    if event.function is data_of:
        event.slots[0].data_of = event.arguments[1]
    read = [part for argument in event.arguments for part in operands_in(argument) if type(part) is not Slot]
    if event.function in (training.backward, inspect.unwrap(differentiate.gradients_of)):  # which read saved inputs
        read = list(inputs.known.values())
    event.is_urgent = bool(event.writes) or any(part[0] is INPUT and part[-1] == LIVE for part in read)


def _learn_writes(session: Session, event: Event, started: int, deferred: list[Any]) -> None:
    inputs = session.inputs
    for tensor, _, node in inputs.sources:
        if tensor is not None and (now := tensor.grad_fn) is not None and now is not node:
            session.policy.note_filled(base_of(tensor))
            raise Refusal("it writes values that require gradients into a tensor from outside the step")
    event.filled |= {one._mt_slot.family for one in deferred if one.requires_grad and not one._mt_slot.requires_grad}
    event.stamps = [at for at, (_, own, _) in enumerate(inputs.sources) if versions.time_of(own) > started]
    blocks = {id(pending.root(one._array)) for one in deferred if versions.time_of(one._array) > started}
    event.writes = [at for at, root in enumerate(inputs.roots) if root in blocks or at in event.stamps]


def _fits(event: Event, result: Any) -> bool:
    """Whether `result` is like what `event` gave before."""
    parts = flattened([rebuilt(event.result, lambda part: part if type(part) is Slot else ...)])
    return len(parts) == len(items := flattened([result])) and all(
        (part is None) == (item is None)
        and (part not in event.slots or (item.shape, item.requires_grad) == (part.shape, part.requires_grad))
        for part, item in zip(parts, items)
    )


def new_stop(session: Walk, key: bytes, held: list[Any]) -> Stop:
    """The stop at the session's place, where the program still holds the tensors in `held`."""
    place, is_end = session.place, not _has_usable_graph(held)
    goes_on = session.has_backward and isinstance(place, Event) and bool(place.writes)
    if goes_on and place.function is training.step:
        # Ending would copy the gradients out, and the program may be about to drop them.
        goes_on = sum(_COST_OF_A_COPY + tensor.numel() for tensor in held if tensor is not None) >= 6 * _COST_OF_A_COPY
    return Stop(place, key, is_end, is_end and (goes_on or (session.stop is not None and session.stop.goes_on)))


def _has_usable_graph(tensors: list[Any]) -> bool:
    """Whether a backward pass from one of `tensors` would find all that it needs, neither freed nor overwritten."""
    roots = [node for tensor in tensors if tensor is not None and (node := tensor.grad_fn) is not None]
    spent: set[Node | None] = set()
    for node in graph_behind(roots):
        if (
            node.saved is None
            or not spent.isdisjoint(node.parents)
            or any(versions.changed_since(node, one) for one in node.saved)
        ):
            spent.add(node)
    return not spent.issuperset(roots)
