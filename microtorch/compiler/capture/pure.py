"""`compile(pure=True)`: repeat a compiled path without the Python that led along it.

Two calls that took the same path show where each input comes from: an argument, a tensor that was there both times, a
random draw, a learning rate, or a constant. That is written out as a short Python function. A call for which anything
is in doubt runs in the default way, which is always right.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from microtorch.arrays import dtypes, pending
from microtorch.compiler.capture import training
from microtorch.compiler.capture.operands import FIXED
from microtorch.compiler.capture.paths import Event, Slot, Stop
from microtorch.compiler.capture.results import lazy_node
from microtorch.compiler.capture.witness import Item, Witness
from microtorch.compiler.capture.writing import Writer
from microtorch.compiler.program.steps import Refusal
from microtorch.engine.graph import this_thread
from microtorch.engine.tensor import wrap
from microtorch.nn.modules import module as modules
from microtorch.tensors import Tensor

MISS = object()
_MOST_REPLAYS = 8
_FUNCTION = """\
def written(args, kwargs):
    try:
        if not ({guards}):
            return MISS
    except (AttributeError, LookupError, TypeError):
        return MISS
    {body}
"""


def skipping_python(function: Callable[..., Any], followed: Callable[..., Any], sessions: Any) -> Callable[..., Any]:
    """`followed`, replaced by a replay wherever one applies."""
    replays: list[Callable[[Any, Any], Any]] = [lambda args, kwargs: MISS]  # the latest to apply comes first
    earlier: dict[Stop, Witness] = {}

    def call(*args: Any, **kwargs: Any) -> Any:
        if this_thread.interceptor is not None:
            return followed(*args, **kwargs)
        result = replays[0](args, kwargs)
        return missed(args, kwargs) if result is MISS else result

    def missed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for replay in (known := replays[:])[1:]:
            if (result := replay(args, kwargs)) is not MISS:
                replays[:] = sorted(known, key=lambda one: one is not replay)
                return result
        witness = Witness([leaf for one in [*earlier.values()] for leaf in one.leaves])
        result = witness.watch(sessions.own, function, args, kwargs)
        if (end := witness.end) is not None:
            before = earlier.pop(end, None)
            if before is not None and end.is_compiled and before.mode_changes == witness.mode_changes:
                try:
                    replays[:] = [_Replay(before, witness).write(), *replays[: _MOST_REPLAYS - 1]]
                except Refusal as refusal:
                    witness.is_refused = True  # once may only mean that something has just been replaced
                    witness.doubt = str(refusal) if before.is_refused else None
            earlier[end] = witness
            if len(earlier) > _MOST_REPLAYS:
                earlier.pop(next(iter(earlier)), None)
        if witness.doubt is not None:
            sessions.own.policy.warn_once(f"runs its Python although it is pure, because {witness.doubt}")
        return result

    return call


class _Replay(Writer):
    """Writes the replay of the call that `now` saw. `before` saw an earlier one."""

    def __init__(self, before: Witness, now: Witness) -> None:
        assert now.end is not None
        self.before, self.now, self.end, self.inputs = before, now, now.end, now.inputs
        self.places = self.end.since(None)
        self.stops = [place for place in self.places if isinstance(place, Stop)]
        self.written = {number for stop in self.stops for number in stop.writes}
        super().__init__(MISS=MISS, arrays=self.inputs.arrays, wrap=wrap)
        self.arguments: dict[int, str] = {}  # an expression for each tensor among them, by its id
        self.made: dict[int, str] = {}  # a variable for each slot that is handed out

    def write(self) -> Callable[[Any, Any], Any]:
        name = self.name
        self.guards += [
            f"{name(modules)}.mode_changes == {self.now.mode_changes}",
            f"this_thread.recording is {self.now.recording}",
            f"{name(dtypes)}._default_float is {name(dtypes.get_default_dtype())}",
        ]
        self.guards.append(f"{name(threading.get_ident)}() == {threading.get_ident()}")  # as a session is one thread's
        self.guard_argument("args", self.now.args)
        self.guard_argument("kwargs", self.now.kwargs)
        self.fill_inputs()
        self.run_stretches()
        self.set_gradients()
        self.body.append(f"return {self.expression(self.now.result)}")
        if self.now.items and self.now.constants() != self.before.constants():
            raise Refusal("it returns something that it works out from .item()")
        return self.function(_FUNCTION)

    def guard_argument(self, source: str, value: Any) -> None:
        if isinstance(value, Tensor) and id(value) in self.arguments:
            self.guards.append(f"{source} is {self.arguments[id(value)]}")
        elif isinstance(value, Tensor):
            self.arguments[id(value)] = source
        elif type(value) in (tuple, list, dict):
            self.guards += [f"type({source}) is {type(value).__name__}"] * (source not in ("args", "kwargs"))
            self.guards.append(f"len({source}) == {len(value)}" if value else f"not {source}")
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self.guard_argument(f"{source}[{key if type(key) is int else self.name(key)}]", item)
        elif type(value) in (int, float, str):
            self.guards.append(f"type({source}) is {type(value).__name__} and {source} == {self.name(value)}")
        elif hasattr(value, "__array__") or hasattr(value, "_fields"):
            raise Refusal(f"it is given a {type(value).__name__}")
        else:
            self.guards.append(f"{source} is {self.name(value)}")

    def fill_inputs(self) -> None:
        drawn = {event.first_draw + at for event in self.events() for at in range(len(event.draws))}
        given = {id(pending.root(one._array)): one for one in self.now.tensors_given}
        for number, (tensor, array, node) in enumerate(self.inputs.sources):
            self.inputs.arrays[number] = array  # nothing happens between taking an array and using it
            was, had, _ = self.before.inputs.sources[number]
            twin = given.get(id(pending.root(array)))
            if number in drawn:
                continue
            if number in self.now.optimizers:
                self.fill_optimizer(array, self.now.optimizers[number])
            elif tensor is not None and twin is not None and node is None and number not in self.written:
                self.fill_argument(number, tensor if id(tensor) in self.arguments else twin)
            elif tensor is was and tensor is not None:
                name = self.name(tensor)
                self.guards += [f"{name}._array is {self.name(array)}", f"{name}._node is {self.name(node)}"]
                self.guards += [f"not {self.name(node)}.hooks"] * (node is not None)
                self.guards += [f"{self.arguments[id(tensor)]} is {name}"] if id(tensor) in self.arguments else []
            elif tensor is None or twin is not None or node is not None or number in self.written:
                raise Refusal("it uses a NumPy array, or makes or is given a tensor that it trains or writes to")
            elif pending.root(had) is not pending.root(array) and had.tobytes() != array.tobytes():
                raise Refusal("it uses a tensor that is made anew, with other values, at each call")
        for key, source in self.arguments.items():  # those that it only hands back
            if key not in self.inputs.known and not any(source in guard for guard in self.guards):
                self.guards.append(f"isinstance({source}, Tensor)")

    def fill_argument(self, number: int, tensor: Any) -> None:
        array, source, name = self.inputs.arrays[number], self.arguments[id(tensor)], self.name
        if tensor._array is not array:
            raise Refusal("it uses the .data of an argument")
        roots = {id(pending.root(self.inputs.arrays[at])) for at in self.written}
        self.guard_layout(f"a{number}", f"{source}._array", array.shape, array.strides, array.dtype)
        self.guards += [
            f"{source}._node is None and ({source}._base is None or {source}._base._node is None)",
            f"id(a{number} if a{number}.base is None else root(a{number})) not in {name(roots)}",
        ]
        self.body.append(f"arrays[{number}] = a{number}")

    def fill_optimizer(self, rates: np.ndarray, optimizer: Any) -> None:
        name, groups = self.name, optimizer.param_groups
        self.guards.append(f"{name(optimizer)}.param_groups is {name(groups)} and len({name(groups)}) == {len(groups)}")
        self.guards.append(f"{name(optimizer)}.state is {name(optimizer.state)}")
        for param, own in optimizer.state.items():
            self.guards.append(f"{name(optimizer.state)}.get({name(param)}) is {name(own)}")
            arrays = {key: value._array for key, value in own.items() if isinstance(value, Tensor)}
            self.guards += [f"{name(own)}[{name(key)}]._array is {name(array)}" for key, array in arrays.items()]
        for position, group in enumerate(groups):
            sources = training.live_sources(name(group), position, training.live_setting(group))
            self.body += [f"{name(rates.data)}[{at}] = {source}" for at, source in sources.items()]

    def events(self) -> Iterator[Event]:
        return (place for place in self.places if isinstance(place, Event))

    def run_stretches(self) -> None:
        """If a check fails, whatever came before it is undone, and the call runs in the default way."""
        name = self.name
        undo: list[Any] = []
        last_check = max((stop.length for stop in self.stops if stop.program.has_checks), default=0)
        for place in self.places:
            if isinstance(place, Event):
                for number, (draw, count) in enumerate(place.draws, place.first_draw):
                    generator = draw.__self__  # type: ignore[attr-defined]
                    if place.length < last_check and generator not in undo:
                        self.body.append(f"undo{len(undo)} = {name(generator)}._bookmark()")
                        undo.append(generator)
                    self.body.append(f"arrays[{number}] = {self.drawing(draw, count)}")
                continue
            undoing = "".join(f"undo{at}(); " for at in reversed(range(len(undo))))
            for number in place.writes if place.length < last_check else ():
                self.body.append(f"undo{len(undo)} = {name(_bookmark)}(arrays[{number}])")
                undo.append(number)
            for stage, _ in place.program.stages:
                self.body.append(f"if {name(stage)}(arrays): {undoing}return MISS")
            for item in self.now.items:
                if item.stop is place:
                    self.body.append(f"item{id(item)} = {name(place.results.values[item.number])}.item()")
        if stamps := {number for stop in self.stops for number in stop.stamps}:
            self.body.append("now = tick()")
            self.stamp(self.inputs.arrays[number] for number in stamps)

    def set_gradients(self) -> None:
        for leaf, after in zip(self.now.leaves, self.now.grads_after):
            name, grad = self.name(leaf), self.now.grads_before[id(leaf)]
            is_added_to = id(grad) in self.inputs.known
            self.guards.append(
                f"{name}._grad is {self.name(grad) if is_added_to else 'not ' * (grad is not None) + 'None'}"
            )
            if type(after) is Slot or (after is None and grad is not None):
                self.body.append(f"{name}._grad = {self.expression(after)}")
            elif after is not grad:
                raise Refusal("it assigns to .grad")

    def expression(self, value: Any) -> str:
        """An expression that makes this call's `value`."""
        kind = type(value)
        if kind is Slot:
            return self.tensor(value.number)
        if isinstance(value, Item):
            return f"item{id(value)}"
        if isinstance(value, dict):
            return f"{self.name(kind)}({self.expression(list(value.items()))})"
        if isinstance(value, (tuple, list)):
            return f"{self.name(getattr(kind, '_make', kind))}([{', '.join(map(self.expression, value))}])"
        if isinstance(value, Tensor) and id(value) in self.arguments:
            return self.arguments[id(value)]
        if kind in FIXED or kind is float or any(value is one for one, _, _ in self.before.inputs.sources):
            return self.name(value)
        raise Refusal(f"it returns a {kind.__name__} that no op made")

    def tensor(self, number: int) -> str:
        results, name = self.end.results, self.name
        if number not in self.made:
            self.made[number] = f"t{number}"
            if not results.awkward and not results.shared:
                values, model = next((values, model) for at, values, model in results.simple if at == number)
                if len(self.made) == 1:
                    leaves = {at: self.inputs.sources[at][2] for at in results.leaf_numbers}
                    self.body.append(f"graph = {name(leaves)}.copy(); graph['now'] = tick()")
                node = model and f"{name(lazy_node)}({name(model)}, graph)"
                self.body.append(f"t{number} = wrap({name(values)}.copy('K'), {node})")
            else:
                if len(self.made) == 1:
                    self.body.append(
                        f"real = {name(results.real)}({name(self.inputs)}, {name([None] * len(self.end.held))})"
                    )
                self.body.append(f"t{number} = real[{number}]")
        return self.made[number]


def _bookmark(array: np.ndarray) -> Callable[[], None]:
    values = array.copy()
    return lambda: np.copyto(array, values)
