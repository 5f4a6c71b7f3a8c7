"""The zip archive around a checkpoint: uncompressed records, all in one folder."""

from __future__ import annotations

import contextlib
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

from microtorch.serialization.files import Bounded

PIECE = 1 << 20  # records move in pieces of this many bytes, so that none is in memory twice
_ALIGNMENT = 64  # PyTorch can map records into memory, and expects them to start at a multiple of this
MAGIC = b"PK\x03\x04"
# An archive's last record has a signature, the size and offset of the directory, and the length of a comment.
_LAST, _LAST_SIGNATURE = struct.Struct("<4s8xIIH"), b"PK\x05\x06"
_LOCATOR = struct.Struct("<4s4xQ4x")  # with 64-bit sizes this comes before it, and points to the 56 bytes before itself


def damaged(cause: str) -> RuntimeError:
    """The error for a checkpoint that is cut short or contradicts itself."""
    return RuntimeError(f"the checkpoint is damaged or incomplete: {cause}. Copy or save it again")


class _Output:
    """A file that cannot seek, so `zipfile` only appends to it and counts offsets from the archive's start."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.flush, self.position = file, file.flush, 0

    def write(self, data: bytes) -> int:
        self.file.write(data)
        self.position += len(data)
        return len(data)


def write(file: IO[bytes], records: Iterable[tuple[str, int, Iterable[Any]]]) -> None:
    """Write an archive of `records`, each a name, a size in bytes, and the pieces of its content."""
    output: Any = _Output(file)
    with zipfile.ZipFile(output, "w") as archive:
        for name, size, pieces in records:
            info, is_large = zipfile.ZipInfo(f"archive/{name}"), size > 1 << 30
            # The header has 30 fixed bytes, the name, our padding field with its own 4, and 20 for 64-bit sizes.
            padding = -(output.position + 30 + len(info.filename) + 4 + 20 * is_large) % _ALIGNMENT
            info.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
            with archive.open(info, "w", force_zip64=is_large) as record:
                for piece in pieces:
                    record.write(piece)


class Reader:
    """The records of an archive. Together they are no larger than the file, and each is checked as it is read."""

    def __init__(self, file: Bounded) -> None:
        start = file.tell()
        self.end = file.end = _end_of_archive(file, start)
        file_size = self.end - start
        with _zip_errors():
            self._zip = zipfile.ZipFile(file)  # type: ignore[call-overload]
        entries = self._zip.infolist()
        self._records = {entry.filename.partition("/")[2]: entry for entry in entries}
        if "constants.pkl" in self._records:
            raise RuntimeError("this is a TorchScript archive: in PyTorch, save the model's state_dict() instead")
        if "data.pkl" not in self._records:
            raise RuntimeError("this zip archive is not a checkpoint: it has no data.pkl")
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
            raise RuntimeError("this checkpoint was compressed after it was saved: zip it again without compression")
        claimed = sum(max(entry.file_size, entry.compress_size) for entry in entries)
        if claimed > file_size:
            raise damaged(f"its records claim {claimed} bytes, and the file has {file_size}")
        if any(not 0 <= entry.header_offset - start < file_size for entry in entries):
            raise damaged("a record lies outside the file")
        if all(entry.header_offset != start for entry in entries):
            raise damaged("it is cut short, and another archive follows it")

    def __contains__(self, name: str) -> bool:
        return name in self._records

    def size(self, name: str) -> int:
        """The bytes in a record."""
        if name not in self._records:
            raise damaged(f"the record {name[:50]!r} is missing")
        return self._records[name].file_size

    def read(self, name: str) -> bytes:
        """The content of a record."""
        return b"".join(self.pieces(name))

    def pieces(self, name: str) -> Iterator[bytes]:
        """The content of a record, in order. Reading the last piece verifies the checksum."""
        size = self.size(name)
        with _zip_errors(), self._zip.open(self._records[name]) as record:
            for start in range(0, size, PIECE):
                piece = record.read(PIECE)
                if len(piece) != min(PIECE, size - start):
                    raise EOFError(f"{name[:50]!r} is cut short")
                yield piece


def _end_of_archive(file: Bounded, start: int) -> int:
    """Where the archive at `start` ends. `zipfile` would read the last of several that were saved to one file."""
    if _is_last_record(file, start, file.end - _LAST.size):
        return file.end
    for offset in range(start, file.end, PIECE):
        file.seek(offset)
        for found in re.finditer(_LAST_SIGNATURE, file.read(PIECE + len(_LAST_SIGNATURE) - 1)):
            if _is_last_record(file, start, offset + found.start()):
                return offset + found.start() + _LAST.size
    return file.end


def _is_last_record(file: Bounded, start: int, position: int) -> bool:
    """Whether the record at `position` ends the archive at `start`. If so, its offsets lead up to itself."""
    if position - _LOCATOR.size < start or position + _LAST.size > file.end:
        return False
    file.seek(position - _LOCATOR.size)
    locator_signature, pointer = _LOCATOR.unpack(file.read(_LOCATOR.size))
    signature, size, offset, comment = _LAST.unpack(file.read(_LAST.size))
    length = pointer + 56 + _LOCATOR.size if locator_signature == b"PK\x06\x07" else offset + size
    return signature == _LAST_SIGNATURE and not comment and start + length == position


@contextlib.contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError, OverflowError, struct.error) as error:
        raise damaged(f"its zip archive cannot be read ({error})") from error
