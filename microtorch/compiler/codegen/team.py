"""Running the pieces of a kernel on several threads. It takes a microsecond to start them, as no Python is involved.

The threads share a board. The leader puts a job there and opens a flag for each piece. Whoever closes a flag runs that
piece, so the leader waits only for pieces that have been started. Each thread tries its own share first, which keeps
the same data in the same core's cache from one kernel to the next. An idle helper spins for a moment, and then sleeps.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from microtorch.arrays import threads
from microtorch.compiler.codegen import native
from microtorch.compiler.codegen.sharing import MOST_PIECES

# Places on the board, in words. Those that different threads write lie in different cache lines.
_TAKE, _ACQUIRE, _RELEASE, _YIELD, _THREADS, _JOB, _PIECES, _ROUND, _DONE, _FLAGS = 0, 1, 2, 3, 4, 8, 9, 10, 16, 24
# Each thread has a seat: its piece, the number of pieces, its own number, whether it sleeps, and its lock.
_SEATS, _SEAT = _FLAGS + MOST_PIECES, 8
_SPINS = 20_000

# A job is a kernel's address, the number of pieces, a count of pointers, and those pointers. The first is for the seat.
_TAKING = f"""\
@kernel(int64, int64, is_private=False)
def loop(board, seat):
    pieces = load(board, {_PIECES})
    for turn in range(pieces):
        piece = (turn + seat[2] * pieces // board[{_THREADS}]) % pieces
        if load(board, {_FLAGS} + piece) and exchange(board, {_FLAGS} + piece, 0):
            job = pointer_like(board, load(board, {_JOB}))
            seat[0], seat[1] = piece, job[1]
            call_kernel(job[0], job[2], offset(job, 3), address_of(seat))
            increase(board, {_DONE}, 1)
    return 0
"""
LEADING = f"""\
@kernel(int64, int64, is_private=False)
def loop(board, job):
    publish(board, {_JOB}, address_of(job))
    publish(board, {_PIECES}, job[1])
    publish(board, {_DONE}, 0)
    for piece in range(job[1]):
        publish(board, {_FLAGS} + piece, 1)
    increase(board, {_ROUND}, 1)
    for thread in range(1, min(board[{_THREADS}], job[1])):
        seat = offset(board, {_SEATS} + {_SEAT} * thread)
        if load(seat, 3) and exchange(seat, 3, 0):
            call_address(board[{_RELEASE}], (seat[4],))
    call_address(board[{_TAKE}], (board, offset(board, {_SEATS})))
    spins = 0
    while load(board, {_DONE}) < job[1]:
        spins += 1
        pause()
        if spins > {_SPINS}:  # a helper has lost its core, and may need this one
            call_address(board[{_YIELD}], ())
    return 0
"""
_HELPING = f"""\
@kernel(int64, int64, is_private=False)
def loop(board, seat):
    seen = spins = 0
    while seat[4]:
        latest = load(board, {_ROUND})
        if latest != seen and seat[2] < load(board, {_THREADS}):
            seen, spins = latest, 0
            call_address(board[{_TAKE}], (board, seat))
        spins += 1
        pause()
        if spins > {_SPINS}:
            spins = 0
            exchange(seat, 3, 1)
            call_address(board[{_ACQUIRE}], (seat[4], int32(1)))
    return 0
"""


class _Team:
    def __init__(self) -> None:
        # This memory is never freed, as helpers may still be reading it while Python exits.
        words = _SEATS + _SEAT * (threads.CORES + 1)
        block = native.python_function("PyMem_RawCalloc", ctypes.c_size_t, ctypes.c_size_t)(words, 8)
        self.address = block + -block % 64
        self.board = np.ctypeslib.as_array((ctypes.c_int64 * (words - _SEAT)).from_address(self.address))
        system = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
        waiting = ctypes.pythonapi.PyThread_acquire_lock, ctypes.pythonapi.PyThread_release_lock, system
        self.board[_TAKE : _YIELD + 1] = native.load(_TAKING), *map(native.address_of, waiting)
        self.start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.start_afresh)

    def start_afresh(self) -> None:
        self.board[_THREADS:] = 0
        self.lock, self.size = threading.RLock(), 1

    def hire(self) -> None:
        seat, lock = _SEATS + _SEAT * self.size, native.python_function("PyThread_allocate_lock")()
        native.python_function("PyThread_acquire_lock", ctypes.c_void_p, ctypes.c_int)(lock, 1)
        self.board[seat + 2], self.board[seat + 4] = self.size, lock
        self.size += 1
        helping = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(native.load(_HELPING))
        arguments = self.address, self.address + 8 * seat
        threading.Thread(target=helping, args=arguments, name="microtorch", daemon=True).start()

    def run(self, driver: Callable[[Any], bool], arrays: Any) -> bool:
        """`driver(arrays)`, with as many helpers as `set_num_threads` allows."""
        with self.lock:
            count = threads.usable()
            while self.size < count:
                self.hire()
            self.board[_THREADS] = count
            return driver(arrays)


team = functools.cache(_Team)
