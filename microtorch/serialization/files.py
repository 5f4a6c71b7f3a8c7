"""Files: reading no further than their end, and writing so that a failed save leaves the previous content whole."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

FileLike = str | os.PathLike[str] | IO[bytes]


class Bounded:
    """An open file that stops at `end`. Asking a real one for a huge, damaged length would reserve that much memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.tell, start = file, file.tell, file.tell()
        file.seek(0, io.SEEK_END)
        self.end = file.tell()
        file.seek(start)

    def read(self, size: int = -1) -> bytes:
        left = max(self.end - self.tell(), 0)
        return self._file.read(left if size < 0 else min(size, left))

    def readline(self) -> bytes:
        return self._file.readline()

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self.end}[whence]
        self._file.seek(max(position, 0))


def replacing(path: Path) -> contextlib.AbstractContextManager[Path]:
    """A path to write to. What it holds becomes the content of `path` only if the block ends without an error."""
    if not path.exists():
        return _renaming(path)
    if not path.is_file():  # a pipe or a device cannot be replaced, and holds nothing to lose
        return contextlib.nullcontext(path)
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    # After a rename, whoever has the file open would go on seeing the old one. An empty file was made to be filled.
    return _overwriting(path) if not path.stat().st_size or _is_open_for_writing(path) else _renaming(path)


@contextlib.contextmanager
def _renaming(path: Path) -> Iterator[Path]:
    target, exists = path.resolve(), path.exists()  # a symbolic link stays, and what it points to is replaced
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


@contextlib.contextmanager
def _overwriting(path: Path) -> Iterator[Path]:
    beside = path.resolve().parent
    with tempfile.TemporaryDirectory(".tmp", ".microtorch-", beside if os.access(beside, os.W_OK) else None) as folder:
        draft, previous = Path(folder, "new"), Path(folder, "previous")
        yield draft
        shutil.copyfile(path, previous)
        try:
            shutil.copyfile(draft, path)
        except BaseException:
            draft.unlink()  # makes room, if the disk is full
            shutil.copyfile(previous, path)
            raise


def _is_open_for_writing(path: Path) -> bool:
    """Whether this process holds the file, as with a `NamedTemporaryFile`. Windows refuses to replace an open one."""
    if not os.path.isdir("/dev/fd"):
        return False
    import fcntl

    wanted = path.stat()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # it has been closed since
            can_write = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
            if can_write and os.path.samestat(os.fstat(descriptor), wanted):
                return True
    return False
