"""Running a scenario plainly and compiled."""

import contextlib
import random
import threading
import warnings
from types import SimpleNamespace
from unittest import mock

import numpy as np
from both import assert_same, outcome

import microtorch as torch
from microtorch import compiler
from microtorch.compiler.capture.entry import follow_this_thread
from microtorch.compiler.capture.session import Session

VECTORS = {"AVX-512": (64, 32), "AVX2": (32, 16), "NEON": (16, 32)}  # bytes in a register, and registers


def in_new_thread(function):
    """What `function()` returns there. Whatever is left following that thread ends with it."""
    found = []

    def run():
        try:
            found.append((function(), None))
        except BaseException as error:
            found.append((None, error))

    (thread := threading.Thread(target=run)).start()
    thread.join()
    if found[0][1] is not None:
        raise found[0][1]
    return found[0][0]


def everywhere(function):
    """What `function()` returns under `python -m microtorch --compile`."""
    return in_new_thread(lambda: (follow_this_thread("script"), function())[1])


@contextlib.contextmanager
def noting_paths():
    """Yields a list that gets, for each path that ends, its last stop if it ran compiled, and otherwise None."""
    ends, leave = [], Session.leave

    def noting(session):
        if session.stop is not None:
            ends.append(session.stop if session.is_deferring else None)
        return leave(session)

    with mock.patch.object(Session, "leave", noting):
        yield ends


def both_ways(scenario, pure=False, script=False, rtol=2e-4, atol=2e-5):
    """Run `scenario(wrap)` plainly and compiled, and compare.

    The report has how many different `paths` ran compiled, their `share` of all runs, and the `warnings` given.
    """
    given = []

    def run(wrap):
        random.seed(0)
        np.random.seed(0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", compiler.CompileWarning)
            result = scenario(wrap), torch.rand(2), random.random(), np.random.rand()
        given.extend(str(one.message) for one in caught if one.category is compiler.CompileWarning)
        return result

    def plainly():
        return outcome(torch, lambda: run(lambda function: function))

    def compiled():
        return outcome(torch, lambda: run(lambda function: torch.compile(function, pure=pure)))

    want = plainly()
    assert isinstance(want, list), want
    with noting_paths() as ends:
        got = everywhere(plainly) if script else in_new_thread(compiled)
    assert_same(got, want, rtol, atol)
    share = 1 - ends.count(None) / len(ends) if ends else 0
    return SimpleNamespace(paths=len(set(ends) - {None}), share=share, warnings=given)
