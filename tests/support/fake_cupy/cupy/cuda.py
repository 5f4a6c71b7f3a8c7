"""The pretend device: its runtime, its memory and a count of its traffic with the host."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import SimpleNamespace

runtime = SimpleNamespace(
    getDeviceCount=lambda: 1,
    getDeviceProperties=lambda device: {"name": b"Stand-in"},
    driverGetVersion=lambda: 12080,
    deviceSynchronize=lambda: None,
)


CAPACITY = 2**40
curand = SimpleNamespace(CURAND_RNG_PSEUDO_PHILOX4_32_10=161)


def is_available():
    """The fake CuPy's device is always there."""
    return True


@dataclass
class Device(AbstractContextManager):
    """The one device, number 0."""

    id: int = 0

    def __exit__(self, *exception):
        return None

    def synchronize(self):
        """Return at once: all work is already done."""


@dataclass
class Transfers:
    """Counts operations that make the host wait for the device (`to_host`), and uploads (`to_device`)."""

    to_host: int = 0
    to_device: int = 0

    def reset(self):
        """Set both counts to zero."""
        self.to_host = self.to_device = 0


class MemoryPool:
    """Counts the bytes of live arrays. What they give up stays reserved until `free_all_blocks`."""

    _used = _total = 0

    def used_bytes(self):
        """Bytes held by live arrays."""
        return self._used

    def total_bytes(self):
        """Bytes reserved, in use or not."""
        return self._total

    def free_all_blocks(self):
        """Give up what is not in use."""
        self._total = self._used


class Memory:
    """One allocation, shared by an array and its views, and rounded up to 512 bytes as CuPy's pool does."""

    __slots__ = ("size", "_pool")

    def __init__(self, nbytes):
        self.size, self._pool = -(-nbytes // 512) * 512, _pool
        _pool._used += self.size
        _pool._total = max(_pool._total, _pool._used)

    def __del__(self):
        self._pool._used -= self.size


class OutOfMemoryError(MemoryError):
    """One allocation asked for more than `CAPACITY`."""


def _malloc(size):
    if size > CAPACITY:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
    return Memory(size)


def get_allocator():
    """The function that every allocation calls."""
    return _allocator


def set_allocator(allocator):
    """Replace that function."""
    global _allocator
    _allocator = allocator


class Event:
    """Work is done at once, so an event is the time when it was recorded."""

    done = True

    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._time = None

    def record(self, stream=None):
        """Note the time."""
        self._time = time.perf_counter()

    def synchronize(self):
        """Return at once."""


def get_elapsed_time(start_event, end_event):
    """Milliseconds."""
    return 1000 * (end_event._time - start_event._time)


def get_default_memory_pool():
    """The pool that every array comes from."""
    return _pool


_pool, _allocator = MemoryPool(), _malloc
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
transfers = Transfers()
