"""The tree of a program's paths. A path is a series of events, with a stop where values were needed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from microtorch.arrays import dtypes
from microtorch.arrays.shapes import Size
from microtorch.tensors import Tensor

if TYPE_CHECKING:
    from microtorch.compiler.capture.results import Results
    from microtorch.compiler.capture.session import Session
    from microtorch.compiler.codegen.linking import Executable


_MANY = 32


class Slot:
    """A tensor that an event makes: its number along the path, and all that is known of it without its values."""

    __slots__ = (
        "session",
        "number",
        "family",
        "shape",
        "dtype",
        "strides",
        "is_contiguous",
        "requires_grad",
        "data_of",
    )

    def __init__(self, session: Session, number: int, tensor: Tensor, family: int) -> None:
        self.session, self.number = session, number
        self.family = family  # a number that a tensor shares with its views
        self.shape: Size = tensor.shape
        self.dtype: dtypes.dtype = tensor.dtype
        self.strides: tuple[int, ...] = tensor.stride()
        self.is_contiguous, self.requires_grad = tensor.is_contiguous(), tensor.requires_grad
        self.data_of: Any = None  # a description of the tensor whose `.data` this is


class Place:
    """A point in the tree. On its own, it is a root, where paths start."""

    def __init__(self, before: Place | None) -> None:
        self.before = before
        self.input_count: int = 0 if before is None else before.input_count
        self.events: dict[Hashable, Event] = {}  # what has come next, by its key
        self.stops: dict[bytes, Stop] = {}  # by which slots the program still held
        self.length: int = 0 if before is None else before.length + 1
        # The families that had no gradient until values with one were written to them
        self.filled: frozenset[int] = frozenset() if before is None else before.filled
        self.is_compiled = False
        self.turned_away: list[Hashable] = []
        self.ended_by: Any = None  # the function with which a next step last began, when the path was here

    def has_room_for(self, key: Hashable) -> bool:
        """Whether to learn a new event. Where many have come, as in a text that grows, it must first come twice."""
        if len(self.events) < _MANY or key in self.turned_away:
            return True
        self.turned_away = [*self.turned_away[-_MANY:], key]
        return False

    def stop_for(self, held: bytes) -> Stop | None:
        """The stop at which `held` is kept. A compiled one that keeps more will do: an eager view holds its base."""
        own = self.stops.get(held)
        compiled = (stop for stop in (own, *self.stops.values()) if stop is not None and stop.is_compiled)
        return next((stop for stop in compiled if all(map(operator.ge, stop.held, held))), own)

    def since(self, start: Place | None) -> list[Any]:
        """The places after `start`, or after the root, up to and including this one."""
        places, place = [], self
        while place is not start and place.before is not None:
            places.append(place)
            place = place.before
        return places[::-1]


class Event(Place):
    """One call. Its key is the function, the gradient mode, and then a description of each argument."""

    def __init__(self, before: Place, key: tuple[Any, ...], draws: list[Any], input_count: int) -> None:
        super().__init__(before)
        self.function, self.recording, *self.arguments = key
        self.result: Any = None  # a description, with a new Slot for each tensor that the call makes
        self.slots: list[Slot] = []
        self.draws: list[tuple[Callable[[int], Any], int]] = draws  # what it asks of random generators
        self.input_count, self.first_draw = input_count, input_count - len(draws)  # which are its last inputs
        self.writes: list[int] = []  # the inputs that it changes in place
        self.stamps: list[int] = []  # those of them that autograd hears of, as it does not for `.data`
        self.is_urgent = False  # it writes to an input, or reads one that NumPy may change, so it ends its stretch
        self.follows_check = False  # whether an earlier event of its stretch can fail on bad values
        self.refusal: str | None = None  # why it cannot be put off, if it cannot


class Stop(Place):
    """A point at which values were needed. The events since the last stop are its stretch."""

    def __init__(self, before: Place, held: bytes, is_end: bool, goes_on: bool) -> None:
        super().__init__(before)
        before.stops[held] = self
        self.held = held
        self.is_end = is_end  # no graph is left that a backward pass could use, so the path ends here
        self.goes_on = goes_on  # but only when the next step starts: more of an update, or a metric, may come
        self.is_last = is_end and not goes_on
        self.writes: list[int] = before.writes if isinstance(before, Event) else []
        self.stamps: list[int] = before.stamps if isinstance(before, Event) else []
        self.program: Executable
        self.results: Results
        self.ends: list[int] = []  # the session's count of paths, at each of the latest that ended here
        self.count = 0
        self.misses = self.last_miss = 0  # how often no shortcut led here, and the count of paths at the last time
        self.steady: dict[int, Any] | None = None  # the tensors and arrays that were the same at all those times
