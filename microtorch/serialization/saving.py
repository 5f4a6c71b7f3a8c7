"""`save`: an object to a checkpoint."""

from __future__ import annotations

import os
import pickle
import sys
from pathlib import Path
from typing import Any

from microtorch.serialization import archive, files, pickling, safetensors_format


def save(
    obj: object,
    f: files.FileLike,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
) -> None:
    """Write `obj` to a path or an open binary file, in PyTorch's format. A failure leaves the path as it was."""
    if pickle_module is not pickle:
        raise NotImplementedError("checkpoints are written with the standard pickle: leave out pickle_module")
    if not _use_new_zipfile_serialization or _disable_byteorder_record:
        raise NotImplementedError("only PyTorch's current format is written: leave out the arguments that start with _")
    protocol = pickle.HIGHEST_PROTOCOL if pickle_protocol < 0 else pickle_protocol
    if not 2 <= protocol <= pickle.HIGHEST_PROTOCOL:
        raise ValueError(f"pickle_protocol must be from 2 to {pickle.HIGHEST_PROTOCOL}, not {pickle_protocol}")

    if not isinstance(f, (str, os.PathLike)):
        if not hasattr(f, "write"):
            raise AttributeError(f"save(obj, f) needs a path or an open binary file as f, not a {type(f).__name__}")
        archive.write(f, _records(obj, protocol))
    elif os.fspath(f).endswith(safetensors_format.SUFFIX):
        safetensors_format.save(obj, Path(f))
    else:
        with files.replacing(Path(f)) as draft, draft.open("wb") as file:
            archive.write(file, _records(obj, protocol))


def _records(obj: object, protocol: int) -> list[tuple[str, int, Any]]:
    pickled, storages = pickling.dumps(obj, protocol)
    texts = {"data.pkl": pickled, "byteorder": sys.byteorder.encode(), "version": b"3\n"}
    return [(name, len(text), [text]) for name, text in texts.items()] + [
        (f"data/{storage.key}", storage.count * storage.array.itemsize, storage.pieces()) for storage in storages
    ]
