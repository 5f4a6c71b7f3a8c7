"""Paths that end in `.safetensors`: a flat dict of tensors, read and written by the safetensors package."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from microtorch.serialization import archive, files, locations, storages
from microtorch.tensors import Tensor, creation

SUFFIX = ".safetensors"
_DTYPES = {"F16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "BOOL", "BF16"}


def _package() -> Any:
    try:
        import safetensors.numpy
    except ImportError as error:
        raise RuntimeError(f"a {SUFFIX} file needs the safetensors package: `pip install safetensors`") from error
    return safetensors


def save(tensors: Any, path: Path) -> None:
    """Write a dict of tensors."""
    if not isinstance(tensors, Mapping) or not all(
        isinstance(name, str) and name != "__metadata__" and isinstance(value, Tensor)
        for name, value in tensors.items()
    ):
        raise ValueError(f"a {SUFFIX} file holds only a dict of names and tensors: save anything else as .pt")
    arrays = {name: np.asarray(tensor.numpy(force=True), order="C") for name, tensor in tensors.items()}
    with files.replacing(path) as draft:
        _package().numpy.save_file(arrays, draft, metadata={"format": "pt"})


def load(path: Path, map_location: locations.MapLocation) -> dict[str, Tensor]:
    """Read a dict of tensors. The format records no device, so all count as saved on the CPU."""
    package = _package()
    try:
        with package.safe_open(path, "numpy") as file:
            names = file.keys()
            dtypes = {name: file.get_slice(name).get_dtype() for name in names}
            if unknown := set(dtypes.values()) - _DTYPES:
                raise RuntimeError(f"microtorch has no dtype for {sorted(unknown)}: convert those tensors in PyTorch")
            arrays = {name: file.get_tensor(name) for name in names if dtypes[name] != "BF16"}
        if "BF16" in dtypes.values():  # NumPy has no bfloat16, so these are taken as bytes
            for name, raw in package.deserialize(path.read_bytes()):
                if raw["dtype"] == "BF16":
                    flat = storages.decode(storages.BFLOAT16, len(raw["data"]) // 2, [raw["data"]], "little")
                    arrays[name] = flat.reshape(raw["shape"])
    except package.SafetensorError as error:
        raise archive.damaged(f"it is not a valid safetensors file ({error})") from error
    return {name: locations.restore(creation.from_numpy(arrays[name]), "cpu", map_location) for name in names}
