"""Asking about the GPU."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from microtorch import random
from microtorch.arrays import devices
from microtorch.arrays.devices import OutOfMemoryError
from microtorch.compat import tensor_types
from microtorch.compat import unsupported as _unsupported
from microtorch.tensors import Tensor

__all__ = [
    "FloatTensor", "DoubleTensor", "LongTensor", "is_available", "device_count", "current_device", "set_device",
    "get_device_name", "synchronize", "memory_allocated", "memory_reserved", "max_memory_allocated", "empty_cache",
    "manual_seed", "manual_seed_all", "get_rng_state", "set_rng_state", "get_rng_state_all", "set_rng_state_all",
    "is_bf16_supported", "initial_seed", "Event", "OutOfMemoryError",
]  # fmt: skip

FloatTensor, DoubleTensor = tensor_types.FloatTensor.on_gpu, tensor_types.DoubleTensor.on_gpu
LongTensor = tensor_types.LongTensor.on_gpu
__path__: list[str] = []  # so that `import torch.cuda.amp` looks further
_most_reserved = 0  # by the pool, before any `empty_cache`


def is_available() -> bool:
    """Whether CuPy is installed and finds a GPU."""
    try:
        devices.cupy()
    except (AssertionError, RuntimeError):
        return False
    return True


def device_count() -> int:
    """1 if there is a GPU, and otherwise 0: a process uses one GPU."""
    return int(is_available())


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """False: there is no arithmetic in bfloat16."""
    return False


def current_device() -> int:
    """The index of the GPU in use, which is always 0."""
    devices.cupy()
    return 0


def set_device(device: devices.DeviceLike) -> None:
    """Accept GPU 0, and refuse any other: CUDA_VISIBLE_DEVICES chooses which card that is."""
    _library(device)


def get_device_name(device: devices.DeviceLike = None) -> str:
    """The name of the card."""
    return str(_library(device).cuda.runtime.getDeviceProperties(0)["name"].decode())


def synchronize(device: devices.DeviceLike = None) -> None:
    """Wait until the GPU has finished the work given to it."""
    devices.cupy().cuda.runtime.deviceSynchronize()


def memory_allocated(device: devices.DeviceLike = None) -> int:
    """The bytes of GPU memory that tensors take up."""
    return int(devices.cupy().get_default_memory_pool().used_bytes()) if is_available() else 0


def memory_reserved(device: devices.DeviceLike = None) -> int:
    """The bytes that CuPy's pool has taken from the GPU, in use or not."""
    return int(devices.cupy().get_default_memory_pool().total_bytes()) if is_available() else 0


def max_memory_allocated(device: devices.DeviceLike = None) -> int:
    """The most bytes that the pool has reserved: an upper bound on the most that tensors have held."""
    return max(_most_reserved, memory_reserved())


def empty_cache() -> None:
    """Give the GPU memory that no tensor is using back to the driver."""
    global _most_reserved
    if is_available():
        _most_reserved = max_memory_allocated()
        devices.cupy().get_default_memory_pool().free_all_blocks()


def manual_seed(seed: int) -> None:
    """Restart the GPU's random stream, and leave the CPU's alone."""
    random.gpu_generator.manual_seed(int(seed))


manual_seed_all = manual_seed


def initial_seed() -> int:
    """The seed that the GPU's random stream last started from."""
    return random.gpu_generator.initial_seed()


def get_rng_state(device: devices.DeviceLike = "cuda") -> Tensor:
    """The state of the GPU's random stream."""
    _library(device)
    return random.gpu_generator.get_state()


def set_rng_state(new_state: Tensor, device: devices.DeviceLike = "cuda") -> None:
    """Restore that stream. Without a GPU this does nothing, as in PyTorch."""
    if is_available():
        _library(device)
        random.gpu_generator.set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """`get_rng_state` for each GPU."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """`set_rng_state` for each GPU."""
    for index, state in reversed(list(enumerate(new_states))):  # a GPU that is missing raises before any change
        set_rng_state(state, index)


class Event:
    """A mark among the GPU's work, to wait for or to time."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._event = devices.cupy().cuda.Event(block=blocking, disable_timing=not enable_timing)
        self._is_timed, self._is_recorded = enable_timing, False

    def record(self) -> None:
        """Put the mark after all the work given so far."""
        self._event.record()
        self._is_recorded = True

    def query(self) -> bool:
        """Whether the GPU has reached the mark."""
        return bool(self._event.done)

    def synchronize(self) -> None:
        """Wait until it has."""
        self._event.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this mark to a later one, which the GPU must have reached."""
        if not all(event._is_timed and event._is_recorded for event in (self, end_event)):
            raise ValueError("both events must be made with enable_timing=True, and recorded")
        return float(devices.cupy().cuda.get_elapsed_time(self._event, end_event._event))


def _library(device: devices.DeviceLike) -> Any:
    """CuPy, if `device` names the GPU."""
    chosen = devices.device("cuda" if device is None else device)
    if chosen.type != "cuda":
        raise ValueError(f"expected a cuda device, but got {chosen}")
    return devices.library(chosen)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "amp":
            return importlib.import_module("microtorch.cuda.amp")
        raise _unsupported.name(__name__, name)
