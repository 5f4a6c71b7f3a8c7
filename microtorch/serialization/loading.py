"""`load`: a checkpoint to an object."""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from microtorch.arrays import errors
from microtorch.engine.tensor import wrap
from microtorch.serialization import (
    allowlist,
    archive,
    files,
    legacy,
    locations,
    opcodes,
    restricted,
    safetensors_format,
    storages,
    trusting,
)
from microtorch.tensors import Tensor

Records = archive.Reader | legacy.Reader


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
    is_trusted = _is_trusted(weights_only)
    if isinstance(f, (str, os.PathLike)) and os.fspath(f).endswith(safetensors_format.SUFFIX):
        return safetensors_format.load(Path(f), map_location)
    options = {"encoding": "utf-8"} | pickle_load_args  # the encoding is that of text from Python 2
    with _opened(f) as records:
        pickled, load_storage = records.read("data.pkl"), _StorageLoader(records, map_location)
        if is_trusted:
            return trusting.loads(pickled, load_storage, **options)
        return restricted.loads(pickled, load_storage, options["encoding"], options.get("errors", "strict"))


def get_unsafe_globals_in_checkpoint(f: files.FileLike) -> list[str]:
    """The classes and functions that a checkpoint names, and that `load` does not allow now. Nothing is run."""
    with _opened(f) as records:
        names = opcodes.survey(records.read("data.pkl")).names
    return sorted({str(name) for name in names if name not in restricted.GLOBALS} - allowlist.by_name().keys())


def _is_trusted(weights_only: bool | None) -> bool:
    """Whether the file may run code. The environment can forbid that always, and can allow it where no call says."""
    forbid, allow = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
    forced = [name for name in (forbid, allow) if os.environ.get(name, "").lower() in ("1", "y", "yes", "true")]
    if len(forced) > 1:
        raise RuntimeError(f"{forbid} and {allow} contradict each other: set only one")
    if allow in forced and weights_only is None:
        errors.warn(f"{allow} is set, so this file may run any code")
        return True
    return weights_only is not None and not weights_only and forbid not in forced


@contextlib.contextmanager
def _opened(f: files.FileLike) -> Iterator[Records]:
    """The records of the next checkpoint in `f`. An open file is left where the one after that would start."""
    if not isinstance(f, (str, os.PathLike)) and not hasattr(f, "seek"):
        raise AttributeError(f"load needs a path or a seekable binary file, not a {type(f).__name__}")
    with open(f, "rb") if isinstance(f, (str, os.PathLike)) else contextlib.nullcontext(f) as file:
        records = _reader(files.Bounded(file))
        yield records
        file.seek(records.end)


def _reader(file: files.Bounded) -> Records:
    start, head = file.tell(), file.read(512)
    file.seek(start)
    if not head:
        raise EOFError("there is no checkpoint to read: the file is empty, or is open at its end and needs seek(0)")
    if head.startswith(archive.MAGIC):
        return archive.Reader(file)
    if legacy.MAGIC in head[:32]:
        return legacy.Reader(file)
    if head[257:262] == b"ustar":
        raise RuntimeError("this is a tar archive: unpack it or, if PyTorch 0.1 wrote it, save it again in PyTorch")
    raise pickle.UnpicklingError(
        f"this is not a checkpoint written by save(): it starts with {head[:16]!r}. "
        "A safetensors file needs a path that ends in .safetensors"
    )


class _StorageLoader:
    """Turns the pickle's references to storages into flat tensors, reading each one once."""

    def __init__(self, records: Records, map_location: locations.MapLocation) -> None:
        self.records, self.map_location = records, map_location
        self.loaded: dict[str, tuple[storages.StorageType, Tensor]] = {}
        self.byte_order = records.read("byteorder").decode("latin1") if "byteorder" in records else "little"
        if self.byte_order not in ("little", "big"):
            raise archive.damaged("its byte order is neither little nor big")

    def __call__(self, reference: Any) -> Any:
        fields = map(_text, reference[:7]) if type(reference) is tuple else ()
        match tuple(fields):
            case ("storage", storages.StorageType() as kind, str(key), str(saved_on), int(count), *view):
                return _part(self.storage(kind, key, saved_on, count), *view[:1])
            case ("module", type() as cls, _, _):  # the legacy format keeps the source of a module's class
                return cls
        raise archive.damaged("a reference to a storage is not valid")

    def storage(self, kind: storages.StorageType, key: str, saved_on: str, count: int) -> Tensor:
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


def _part(storage: Tensor, view: Any = None) -> Tensor:
    """Before PyTorch 0.4.1, a storage could be a stretch of another."""
    match view:
        case None:
            return storage
        case (_, int(offset), int(count)) if 0 <= offset <= offset + count <= len(storage):
            return storage[offset : offset + count]
    raise archive.damaged("a view reaches past its storage")


def _text(field: Any) -> Any:
    """With `encoding="bytes"`, that is what Python 2's text arrives as."""
    return field[:100].decode("latin1") if type(field) is bytes else field
