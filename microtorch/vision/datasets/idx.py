"""MNIST's file format: a magic number, the size of each dimension, then the bytes."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from microtorch.vision.datasets.files import damaged, missing


def read(path: Path, ndim: int) -> np.ndarray:
    """The uint8 array in `path`, or failing that in `path`.gz."""
    packed = path.with_name(path.name + ".gz")
    if path.is_file():
        return _parsed(path.read_bytes(), path, ndim)
    if not packed.is_file():
        raise missing(path)
    try:
        return _parsed(gzip.decompress(packed.read_bytes()), packed, ndim)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damaged(packed, f"it cannot be unpacked ({error})") from error


def _parsed(content: bytes, path: Path, ndim: int) -> np.ndarray:
    start = 4 + 4 * ndim
    if len(content) < start or content[:4] != bytes([0, 0, 8, ndim]):  # 8 stands for uint8
        raise damaged(path, f"it does not begin as an IDX file of {ndim}-d bytes does")
    shape = struct.unpack_from(f">{ndim}I", content, 4)
    if len(content) - start != math.prod(shape):
        raise damaged(path, f"it should hold {math.prod(shape):,} values, but has {len(content) - start:,}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape).copy()
