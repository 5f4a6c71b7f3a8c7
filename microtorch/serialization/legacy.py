"""The format before PyTorch 1.6: five pickles in a row, and then each storage's length and bytes.

The pickles are a magic number, a version, facts about the machine, the object, and the keys of the storages in order.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import Any

from microtorch.serialization import archive, opcodes, restricted, storages, vocabulary
from microtorch.serialization.archive import damaged
from microtorch.serialization.files import Bounded

MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_VERSION = 1001


class Reader:
    """Offers the records that the same checkpoint would have as a zip archive. Storages are always little-endian."""

    def __init__(self, file: Bounded) -> None:
        self._file = file
        try:
            _, version, _, (self._pickled, references), keys = (self._next_pickle() for _ in range(5))
        except pickle.UnpicklingError as error:
            if file.tell() < file.end:
                raise
            raise damaged("it ends before its tensors start") from error
        if restricted.loads(version[0], _no_storage) != _VERSION:
            raise damaged("its format has an unknown version")
        self._places = self._find_storages(restricted.loads(keys[0], _no_storage), _item_sizes(references))
        self.end = file.tell()

    def _next_pickle(self) -> tuple[bytes, list[Any]]:
        """Its bytes and its persistent ids. Only its last instruction shows where a pickle ends."""
        start = self._file.tell()
        references = opcodes.survey(self._file).references
        size = self._file.tell() - start
        self._file.seek(start)
        return self._file.read(size), references

    def _find_storages(self, keys: Any, item_sizes: dict[str, int]) -> dict[str, tuple[int, int]]:
        """The start and size of each record."""
        if type(keys) is not list or not all(type(key) is str and key in item_sizes for key in keys):
            raise damaged("it lists a storage that no tensor uses")
        places = {}
        for key in keys:
            start = self._file.tell() + 8
            size = int.from_bytes(self._file.read(8), "little") * item_sizes[key]
            if start + size > self._file.end:
                raise damaged(f"the storage {key[:50]!r} is cut short")
            places[f"data/{key}"] = start, size
            self._file.seek(start + size)
        return places

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def size(self, name: str) -> int:
        """The bytes in a storage's record."""
        if name not in self._places:
            raise damaged(f"the record {name[:50]!r} is missing")
        return self._places[name][1]

    def read(self, name: str) -> bytes:
        """The content of a record."""
        return self._pickled if name == "data.pkl" else b"".join(self.pieces(name))

    def pieces(self, name: str) -> Iterator[bytes]:
        """The content of a storage's record, in order."""
        start, size = self._places[name]
        self._file.seek(start)
        for done in range(0, size, archive.PIECE):
            wanted = min(archive.PIECE, size - done)
            if len(piece := self._file.read(wanted)) != wanted:  # the file has shrunk since it was opened
                raise damaged(f"the record {name[:50]!r} is cut short")
            yield piece


def _item_sizes(references: list[Any]) -> dict[str, int]:
    """The bytes in an element of each storage. Lengths count elements, and only the object's pickle has the dtypes."""
    sizes = {}
    for reference in references:
        match reference:
            case ("storage", opcodes.Global() as name, str(key), *_):
                kind = vocabulary.NAMES.get(name)
                if not isinstance(kind, storages.StorageType):
                    raise vocabulary.not_offered(repr(str(name)[:200]))
                sizes[key] = kind.stored.itemsize
    return sizes


def _no_storage(reference: Any) -> None:
    raise damaged("a reference to a storage is out of place")
