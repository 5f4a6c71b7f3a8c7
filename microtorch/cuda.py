"""Asking about the GPU."""

from __future__ import annotations

from microtorch import tensor_types
from microtorch import unsupported as _unsupported
from microtorch.arrays import devices

FloatTensor, DoubleTensor = tensor_types.FloatTensor.on_gpu, tensor_types.DoubleTensor.on_gpu
LongTensor = tensor_types.LongTensor.on_gpu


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


def synchronize(device: devices.DeviceLike = None) -> None:
    """Wait until the GPU has finished the work given to it."""
    devices.cupy().cuda.runtime.deviceSynchronize()


def memory_allocated(device: devices.DeviceLike = None) -> int:
    """The bytes of GPU memory that tensors take up."""
    return int(devices.cupy().get_default_memory_pool().used_bytes()) if is_available() else 0


def max_memory_allocated(device: devices.DeviceLike = None) -> int:
    """The bytes that CuPy's pool has taken from the GPU: an upper bound on the most that tensors have held."""
    return int(devices.cupy().get_default_memory_pool().total_bytes()) if is_available() else 0


def empty_cache() -> None:
    """Give the GPU memory that no tensor is using back to the driver."""
    if is_available():
        devices.cupy().get_default_memory_pool().free_all_blocks()


def manual_seed(seed: int) -> None:
    """Do nothing: `microtorch.manual_seed` seeds the one stream that both devices draw from."""


manual_seed_all = manual_seed


_unsupported.explain_missing_names(__name__)
