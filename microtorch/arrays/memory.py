"""Which arrays share memory."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from typing import Any, NamedTuple

import numpy as np

from microtorch.arrays import Array, Shape, devices


def owner(array: Array) -> Array:
    """The array whose memory `array` shows. NumPy and CuPy record it as the `base` of every view."""
    base = array.base
    return base if type(base) is type(array) else array


def shared(a: Array, b: Array) -> bool:
    """Whether two arrays show the same block of memory, in whole or in part."""
    return owner(a) is owner(b)


def disowned(array: Array) -> Array:
    """`array` again, with no copy, but posing as the owner of its memory."""
    if type(array) is np.ndarray and array.base is None:
        return np.asarray(array.data)
    if isinstance(array, devices.Proxy):
        return array.disowned()
    if not isinstance(array, np.ndarray):
        return devices.cupy().lib.stride_tricks.as_strided(array)  # which in CuPy names no base
    # Going back to an earlier memoryview keeps repeated calls from building a chain of them.
    source: Any = array.base if type(array.base) is memoryview and _covers(array.base, array) else array
    return np.asarray(memoryview(source))


def _covers(buffer: memoryview, array: np.ndarray) -> bool:
    return (buffer.shape, buffer.strides, buffer.format) == (array.shape, array.strides, array.dtype.char)


def address(array: Array) -> int:
    """Where in memory the first element of `array` lies."""
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def same_start(array: Array, other: Array) -> bool:
    """Whether two arrays begin at one address. That is quick to see if `other` is `disowned(array)`."""
    if type(other.base) is memoryview and other.base.obj is array:
        return True
    is_elsewhere = type(array) is np.ndarray and array.size and not np.may_share_memory(array, other)  # quicker to ask
    return not is_elsewhere and address(array) == address(other)


def restrided(array: Array, shape: Shape, strides: Shape) -> Array:
    """A view that starts where `array` does. It is a copy where the library could not say whose memory a view shows."""
    if (
        type(array) is np.ndarray
        and array.size
        and (block := owner(array).transpose(_outermost_first(array))).flags.c_contiguous
    ):
        return np.ndarray(shape, array.dtype, block, address(array) - address(block), strides)
    view = devices.library_of(array).lib.stride_tricks.as_strided(array, shape, strides)
    if not isinstance(view, devices.Proxy):
        view = view.copy()
    if type(view) is np.ndarray:
        view.flags.writeable = False  # a write could not reach `array`, so it must raise
    return view


def _outermost_first(array: Array) -> list[int]:
    return np.argsort(owner(array).strides)[::-1].tolist()


class Strided(NamedTuple):
    """An index for the elements that a view shows, by where they lie in a row-major array. All are in elements."""

    offset: int
    shape: Shape
    steps: Shape

    def of(self, array: Array) -> Array:
        """That view of the row-major `array`."""
        strides = tuple(step * array.itemsize for step in self.steps)
        first = array.reshape(-1)[self.offset :]
        return devices.library_of(array).lib.stride_tricks.as_strided(first, self.shape, strides)


def keep_freed_memory() -> None:
    """Stop the C library from handing a training step's arrays back to the system, only to fault them in again.

    That can double the time of a step. glibc keeps twice as much free memory as the largest block, up to 32 MB,
    that it has seen freed. So we free one. It is never touched, and costs microseconds.
    """
    np.empty(31 * 2**20, np.uint8)


@functools.cache
def keep_more_freed_memory() -> None:
    """Raise that limit to 512 MB, for a convolutional network's activations, unless the user has tuned glibc."""
    is_tuned = any(name.startswith(("MALLOC_TRIM", "MALLOC_MMAP", "GLIBC_TUNABLES")) for name in os.environ)
    if sys.platform == "linux" and not is_tuned and hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        trim_threshold, mmap_threshold, mallopt = -1, -3, libc.mallopt
        if mallopt(mmap_threshold, 32 * 2**20):  # setting either stops glibc from adapting the other
            mallopt(trim_threshold, 512 * 2**20)
