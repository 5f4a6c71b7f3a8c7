"""`map_location`: the device that each storage is loaded to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from microtorch.arrays import devices
from microtorch.tensors import Tensor

MapLocation = str | devices.device | Mapping[Any, Any] | Callable[[Tensor, str], Tensor | None] | None


def check(map_location: Any) -> None:
    """Refuse a `map_location` that cannot work, before anything is read."""
    if isinstance(map_location, (str, devices.device)):
        devices.library(map_location)
    elif not (map_location is None or isinstance(map_location, Mapping) or callable(map_location)):
        raise TypeError(f"map_location must be a device, its name, a dict or a function, not {map_location!r}")


def restore(storage: Tensor, saved_on: str, map_location: MapLocation) -> Tensor:
    """`storage`, which is on the CPU, moved to where it belongs."""
    if isinstance(map_location, (str, devices.device)):
        return storage.to(map_location)
    if isinstance(map_location, Mapping):
        for source, target in map_location.items():
            if str(source) == saved_on:
                return storage.to(target)
    elif map_location is not None and (moved := map_location(storage, saved_on)) is not None:
        if not isinstance(moved, Tensor) or (moved.shape, moved.dtype) != (storage.shape, storage.dtype):
            raise TypeError("a map_location function must return its first argument, on any device, or None")
        return moved
    try:
        devices.library(saved_on)
    except (AssertionError, RuntimeError) as error:
        raise RuntimeError(
            f'the checkpoint was saved on {saved_on!r}, which is not available: pass map_location="cpu" ({error})'
        ) from error
    return storage.to(saved_on)
