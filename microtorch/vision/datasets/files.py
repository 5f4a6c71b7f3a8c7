"""Getting a data set's files onto the disk. A file appears under its name only when it is whole."""

from __future__ import annotations

import shutil
import tarfile
import tempfile
from collections.abc import Collection, Sequence
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from microtorch.vision.extras import require


def fetch(urls: Sequence[str], path: Path, md5: str | None) -> None:
    """Download `path` from the first of `urls` that gives the hash `md5`, unless it is there with that hash."""
    pooch = require("pooch", "pooch", "download=True")
    require("tqdm", "tqdm", "download=True")
    failures = []
    for url in urls:
        try:
            pooch.retrieve(url, md5 and f"md5:{md5}", path.name, path.parent, progressbar=True)
            return
        except (OSError, ValueError) as error:  # the second is for a wrong hash
            failures.append(f"\n  {url}: {error}")
    raise RuntimeError(f"could not download {path}:{''.join(failures)}")


def write_whole(source: IO[bytes] | BufferedIOBase, path: Path) -> None:
    """Copy `source` to `path`, which keeps what it had if the copy fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            shutil.copyfileobj(source, file)
        draft.replace(path)


def unpack(archive: Path, names: Collection[str]) -> None:
    """Put the plain files called `names` beside a tar archive. Its other members, and its links, are left in it."""
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.name in names and member.isfile() and (source := tar.extractfile(member)):
                    write_whole(source, archive.parent / member.name)
    except (tarfile.TarError, EOFError) as error:
        raise damaged(archive, f"it cannot be unpacked ({error})") from error


def missing(path: Path) -> RuntimeError:
    """The error for a file that a data set needs."""
    return RuntimeError(f"Dataset not found: there is no {path}. Pass download=True to fetch it")


def damaged(path: Path, reason: str) -> RuntimeError:
    """The error for a file that is not what its name says."""
    return RuntimeError(f"{path} is damaged or foreign: {reason}. Pass download=True to replace it")
