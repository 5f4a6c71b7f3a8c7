"""Where an array lives: NumPy serves "cpu" and CuPy serves "cuda". CuPy is imported on first use."""

from __future__ import annotations

import contextlib
import functools
import re
import warnings
from typing import Any

import numpy as np

from microtorch.arrays import Array

OLDEST_CUPY = "14.1"  # before it, `add.at` refuses int64
_INSTALL = 'from the microtorch checkout, run `pip install ".[cuda12]"` or `".[cuda13]"` to match your driver'


class device:
    """A place for tensors: `device("cpu")`, `device("cuda")` or `device("cuda", 0)`."""

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        if not isinstance(type, (str, int, device)):
            raise TypeError(f'a device is named by a string such as "cpu" or "cuda", not by {type!r}')
        text = f"cuda:{type}" if isinstance(type, int) else str(type)
        match = re.fullmatch(r"(cpu|cuda|mps|xpu|meta)(?::(\d+))?", text if index is None else f"{text}:{index}")
        if match is None:
            raise RuntimeError(f'unknown device {type!r}: expected "cpu", "cuda" or "cuda:0"')
        self.type: str = match[1]
        self.index: int | None = None if match[2] is None else int(match[2])

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + ("" if self.index is None else f", index={self.index}") + ")"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __enter__(self) -> device:
        _outer_defaults.append(default)
        set_default_device(self)
        return self

    def __exit__(self, *exception: object) -> None:
        set_default_device(_outer_defaults.pop())


DeviceLike = str | int | device | None
CPU, GPU = device("cpu"), device("cuda", 0)
HOST_TYPES = (np.ndarray, np.generic)
default, _outer_defaults = CPU, list[device]()


def set_default_device(device: DeviceLike) -> None:
    """Choose where new tensors and layers go when no `device=` is given. `with device(...)` does so for a block."""
    global default
    default = CPU if device is None or library(device) is np else GPU


def get_default_device() -> device:
    """Where new tensors go: the CPU, unless that was changed."""
    return default


class Proxy:
    """The base of objects that stand for a NumPy array, so as to see what is done with it."""

    library: Any  # what makes more of them, in place of NumPy

    def disowned(self) -> Array:
        """See `memory.disowned`."""
        raise NotImplementedError


def on_host(array: Array) -> bool:
    """Whether `array` is on the CPU."""
    return type(array) is np.ndarray or isinstance(array, (*HOST_TYPES, Proxy))


@functools.cache  # every op on the GPU asks
def is_older(version: str, other: str) -> bool:
    """Whether a library's `version`, such as "14.0.1", comes before the `other` one."""
    first, second = ([int(number) for number in re.findall(r"\d+", text)] for text in (version, other))
    return first < second


def cupy() -> Any:
    """The CuPy module, or an error that says what is missing."""
    try:
        import cupy
    except ImportError as error:
        # AssertionError is what a PyTorch built without CUDA raises.
        raise AssertionError(f"CUDA needs CuPy, which could not be imported: {_INSTALL}") from error
    if not cupy.cuda.is_available():
        raise RuntimeError('CuPy found no NVIDIA GPU or no driver for it: install the driver, or use device="cpu"')
    if is_older(cupy.__version__, OLDEST_CUPY):
        problem = f"CUDA needs CuPy {OLDEST_CUPY} or later, not {cupy.__version__}: {_INSTALL}"
        warnings.warn(problem, stacklevel=1)  # or `cuda.is_available()` would hide why the GPU goes unused
        raise RuntimeError(problem)
    _report_lack_of_memory(cupy.cuda)
    return cupy


class OutOfMemoryError(RuntimeError):
    """The GPU has too little memory left."""


@functools.cache
def _report_lack_of_memory(cuda: Any) -> None:
    """Every allocation, in any op, goes through CuPy's allocator. So that is where its error becomes PyTorch's too."""
    allocate, theirs = cuda.get_allocator(), cuda.memory.OutOfMemoryError
    both = type(
        "OutOfMemoryError", (OutOfMemoryError, theirs), {"__reduce__": lambda self: (OutOfMemoryError, self.args)}
    )

    def checked(size: int) -> Any:
        try:
            return allocate(size)
        except theirs as error:
            raise both(f"CUDA out of memory. {error} Try a smaller batch.") from None

    with contextlib.suppress(ValueError):  # within a user's own `using_allocator`
        cuda.set_allocator(checked)


def library(place: DeviceLike) -> Any:
    """NumPy or CuPy, for a user's `device=`."""
    place = default if place is None else place
    if place is CPU or place == "cpu":
        return np
    chosen = place if isinstance(place, device) else device(place)
    if chosen.type == "cpu":
        return np
    if chosen.type != "cuda":
        raise RuntimeError(f'microtorch runs on "cpu" and "cuda", not on "{chosen}"')
    if chosen.index:
        raise RuntimeError(f"microtorch uses one GPU, cuda:0, not {chosen}: choose it with CUDA_VISIBLE_DEVICES")
    return cupy()


def library_of(array: Array) -> Any:
    """NumPy or CuPy, whichever owns `array`."""
    return np if isinstance(array, HOST_TYPES) else array.library if isinstance(array, Proxy) else cupy()


def of(array: Array) -> device:
    """The device that holds `array`."""
    return CPU if on_host(array) else GPU


def to_host(array: Array) -> np.ndarray:
    """`array` as a NumPy array, copied only if it is on the GPU."""
    return np.asarray(array) if on_host(array) else array.get()


def move(array: Array, target: Any) -> Array:
    """`array` in the library `target`, copied only if it is not there yet."""
    if target is np:
        return array if isinstance(array, Proxy) else to_host(array)
    if type(array) is not np.ndarray or array.flags.forc or 0 in array.strides:
        return target.asarray(array)
    # CuPy would put a permuted array into row-major order, so it travels in the order of its memory.
    outermost_first = sorted(range(array.ndim), key=lambda dim: -abs(array.strides[dim]))
    return target.asarray(array.transpose(outermost_first)).transpose(np.argsort(outermost_first).tolist())


def mismatch(name: str) -> RuntimeError:
    """The error for an op that was given tensors on both devices."""
    return RuntimeError(
        f"Expected all tensors to be on the same device, but {name} found two devices, cuda:0 and cpu: "
        "move the model and its data to one of them with .to(device)"
    )
