"""Replacing a file all at once, so that a failed save leaves the previous one whole."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

FileLike = str | os.PathLike[str] | IO[bytes]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. Its file takes the place of `path` only if the block ends without an error."""
    exists = path.exists()
    if exists and not path.is_file():  # a pipe or a device cannot be replaced, and holds nothing to lose
        yield path
        return
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    target = path.resolve()  # a symbolic link stays, and what it points to is replaced
    if not target.parent.is_dir():
        raise RuntimeError(f"Parent directory {target.parent} does not exist: create it before saving")
    draft = target.with_name(f".microtorch-{os.urandom(8).hex()}.tmp")
    draft.touch(0o600 if exists else 0o666, exist_ok=False)
    try:
        permissions = stat.S_IMODE((target if exists else draft).stat().st_mode)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())  # or a power cut could keep the new name and lose the data
        draft.chmod(permissions)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
