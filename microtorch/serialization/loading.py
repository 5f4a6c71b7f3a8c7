"""`load`: a checkpoint to an object."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import IO, Any

from microtorch.engine.tensor_base import wrap
from microtorch.serialization import archive, files, locations, restricted, safetensors_format, storages, trusting
from microtorch.tensors import Tensor


def load(
    f: files.FileLike,
    map_location: locations.MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what microtorch or PyTorch saved. Only with `weights_only=False` can the file run code."""
    if pickle_module not in (None, pickle):
        raise NotImplementedError("checkpoints are read with the standard pickle: leave out pickle_module")
    if unknown := pickle_load_args.keys() - {"encoding", "errors", "fix_imports"}:
        raise TypeError(f"load() got an unexpected keyword argument {min(unknown)!r}")
    locations.check(map_location)
    is_trusted = weights_only is not None and not weights_only

    if not isinstance(f, (str, os.PathLike)):
        if not hasattr(f, "seek"):
            raise AttributeError(f"load needs a path or a seekable binary file, not a {type(f).__name__}")
        return _read(f, map_location, is_trusted, pickle_load_args)
    if os.fspath(f).endswith(safetensors_format.SUFFIX):
        return safetensors_format.load(Path(f), map_location)
    with open(f, "rb") as file:
        return _read(file, map_location, is_trusted, pickle_load_args)


def _read(file: IO[bytes], map_location: locations.MapLocation, is_trusted: bool, options: dict[str, Any]) -> Any:
    records = archive.Reader(file)
    pickled, load_storage = records.read("data.pkl"), _StorageLoader(records, map_location)
    return trusting.loads(pickled, load_storage, **options) if is_trusted else restricted.loads(pickled, load_storage)


class _StorageLoader:
    """Turns the pickle's references to storages into flat tensors, reading each one once."""

    def __init__(self, records: archive.Reader, map_location: locations.MapLocation) -> None:
        self.records, self.map_location = records, map_location
        self.loaded: dict[str, tuple[storages.StorageType, Tensor]] = {}
        self.byte_order = records.read("byteorder").decode("latin1") if "byteorder" in records else "little"
        if self.byte_order not in ("little", "big"):
            raise archive.damaged("its byte order is neither little nor big")

    def __call__(self, reference: Any) -> Tensor:
        if type(reference) is not tuple or tuple(map(type, reference)) != (str, storages.StorageType, str, str, int):
            raise archive.damaged("a reference to a storage is not valid")
        _, kind, key, saved_on, count = reference
        record = f"data/{key}"
        size = self.records.size(record)
        if count * kind.stored.itemsize != size:
            raise archive.damaged(f"the storage {key[:50]!r} has {size} bytes, which is not what its tensors expect")
        if key not in self.loaded or count == 0:  # PyTorch lets tensors of any dtype share an empty storage
            flat = storages.decode(kind, count, self.records.pieces(record), self.byte_order)
            self.loaded[key] = kind, locations.restore(wrap(flat), saved_on[:50], self.map_location)
        first_kind, storage = self.loaded[key]
        if kind is not first_kind:
            raise archive.damaged(f"the storage {key[:50]!r} has two dtypes")
        return storage
