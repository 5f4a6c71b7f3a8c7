"""PyTorch's device-neutral way to ask for a GPU."""

from microtorch import cuda
from microtorch.arrays.devices import device

__all__ = ["is_available", "current_accelerator"]


def is_available() -> bool:
    """Whether there is a GPU."""
    return cuda.is_available()


def current_accelerator(check_available: bool = False) -> device | None:
    """`device("cuda")` if there is a GPU, and otherwise None."""
    return device("cuda") if is_available() else None
