"""The zip archive around a checkpoint: uncompressed records, all in one folder."""

from __future__ import annotations

import contextlib
import io
import pickle
import struct
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

PIECE = 1 << 20  # records move in pieces of this many bytes, so that none is in memory twice
_ALIGNMENT = 64  # PyTorch can map records into memory, and expects them to start at a multiple of this
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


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

    def __init__(self, file: IO[bytes]) -> None:
        start = file.tell()
        _require_zip(file.read(32))
        file_size = file.seek(0, io.SEEK_END) - start
        with _zip_errors():
            self._zip = zipfile.ZipFile(file)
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


def _require_zip(head: bytes) -> None:
    if not head:
        raise EOFError("there is no checkpoint to read: the file is empty, or is open at its end and needs seek(0)")
    if _LEGACY_MAGIC in head:
        raise pickle.UnpicklingError("this checkpoint has PyTorch's legacy format: load and save it again in PyTorch")
    if not head.startswith(b"PK\x03\x04"):
        raise pickle.UnpicklingError(
            f"this is not a checkpoint written by save(): it starts with {head[:16]!r}. "
            "A safetensors file needs a path that ends in .safetensors"
        )


@contextlib.contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError, OverflowError, struct.error) as error:
        raise damaged(f"its zip archive cannot be read ({error})") from error
