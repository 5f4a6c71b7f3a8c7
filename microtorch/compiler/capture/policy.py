"""When to compile a path, and when to stop looking for one. Only counts decide, so a seeded run repeats exactly."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

from microtorch.arrays import errors
from microtorch.arrays.devices import is_older
from microtorch.compiler.capture.operands import UNCOMPILED_GRAPH
from microtorch.compiler.capture.paths import Stop
from microtorch.compiler.program.steps import CompileWarning
from microtorch.tensors import Tensor

OLDEST_NUMBA = "0.62"  # before it, LLVM ends the whole process on some of our kernels
KEEPS_CHANGING = "its ops, shapes or Python numbers keep changing, or its graph is used elsewhere"
_EVENTS_THAT_EARN = 50_000  # running this many eagerly takes about as long as compiling them
MOST_SURPRISES, _MOST_PASSES = 10, 64  # after either, it is time to ask whether following the program pays
_LONGEST_CYCLE = 8  # of paths that take turns, as in a GAN or when gradients are accumulated
_MOST_EXCUSES = 8  # reviews that a new kind of filled tensor may put off; ragged ones never stop coming
LONE_EVENT = 2  # the length of its path. Any number of such paths may come between two steps.
_FIRST_REST = 256  # backward passes or calls; each rest is eight times as long as the one before


class Policy:
    """The counts of one session."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.paths = self.different_paths = 0
        self.compiled_events = self.eager_events = self.surprises = self.passes = 0  # since the last review
        self.promising_events = 0  # likewise: those eager ones whose path has begun to repeat
        self.rest, self.next_rest = 0, _FIRST_REST
        self.reasons: set[str] = set()  # why events were refused
        self.filled_kinds: set[Any] = set()  # the shapes and dtypes of outside tensors that a step gave a gradient
        self.is_excused = self.has_warned = False
        self.latest: Stop | None = None  # where the last compiled path ended

    @property
    def reason(self) -> str:
        causes = sorted(self.reasons - {UNCOMPILED_GRAPH})  # which follows from whatever else ended a path
        return ", and ".join(causes[:3]) or KEEPS_CHANGING

    def count_compiled(self, end: Stop) -> None:
        self.paths += end.length > LONE_EVENT
        self.compiled_events += end.length
        self.latest = end

    def has_earned_it(self, end: Stop) -> bool:
        """Count a path that ran eagerly. It is compiled once it is steady, or has cost as much as compiling would."""
        self.different_paths += not end.count
        is_out_of_turn = len(end.ends) > 1 and self.paths - end.ends[-1] != end.ends[-1] - end.ends[-2]
        self.surprises += is_out_of_turn
        self.promising_events += end.length * (0 < end.count < _LONGEST_CYCLE and not is_out_of_turn)
        end.count += 1
        # The more paths there are, the longer a run must be to be no accident.
        run = max(2, self.different_paths.bit_length() + (self.different_paths > 3))
        end.ends = [*end.ends[-run:], self.paths]
        gaps = {later - earlier for earlier, later in itertools.pairwise(end.ends)}
        is_steady = len(end.ends) > run and len(gaps) <= 2 and max(gaps) <= _LONGEST_CYCLE
        return is_steady or end.count * end.length >= _EVENTS_THAT_EARN

    def note_filled(self, tensor: Tensor) -> None:
        """A path ended at a write such as `total += loss`. Next time it will make that tensor itself, and go on."""
        self.is_excused |= not self.will_be_filled(tensor) and len(self.filled_kinds) < _MOST_EXCUSES
        self.filled_kinds.add((tensor.shape, tensor.dtype))

    def will_be_filled(self, tensor: Tensor) -> bool:
        return bool(self.filled_kinds) and (tensor.shape, tensor.dtype) in self.filled_kinds

    def wants_rest(self) -> bool:
        """Count a backward pass or a call, and say whether to run eagerly for a while."""
        self.passes += 1
        if self.passes < _MOST_PASSES and self.surprises < MOST_SURPRISES:
            return False
        is_early = self.passes < _MOST_PASSES
        pays = self.is_excused or self.eager_events <= 2 * (self.compiled_events + self.promising_events * is_early)
        self.compiled_events = self.promising_events = self.eager_events = self.surprises = self.passes = 0
        self.is_excused = False
        if pays:
            return False
        self.rest, self.next_rest = self.next_rest, 8 * self.next_rest
        self.warn_once(f"runs eagerly, because {self.reason}")
        return True

    def warn_once(self, what: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            errors.warn(f"{self.name} {what}", CompileWarning)


def has_numba(name: str) -> bool:
    """Whether Numba can be used. If not, say why."""
    try:
        import numba
    except ImportError as error:
        need = f"Numba ({error}): run `pip install numba`"
    else:
        if not is_older(numba.__version__, OLDEST_NUMBA):
            return True
        need = f"Numba {OLDEST_NUMBA} or later, not {numba.__version__}: run `pip install -U numba`"
    errors.warn(f"{name} runs eagerly, because compiling needs {need}", CompileWarning)
    return False


def wait_notice(name: str) -> Callable[[], None]:
    """A function to call now and then while compiling. After a second it says why, once, and only on a terminal."""
    deadline = [time.monotonic() + 1]

    def notice() -> None:
        if deadline and time.monotonic() > deadline[0] and sys.stderr is not None and sys.stderr.isatty():
            deadline.clear()
            print(f"microtorch: compiling {name}; later runs will find it in the cache", file=sys.stderr)

    return notice
