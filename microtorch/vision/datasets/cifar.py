"""CIFAR-10 and CIFAR-100."""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from microtorch.vision.datasets import files
from microtorch.vision.datasets.in_memory import InMemoryImages
from microtorch.vision.datasets.vision import Root, Transform

__all__ = ["CIFAR10", "CIFAR100"]


class CIFAR10(InMemoryImages):
    """32x32 photographs in 10 classes. `data` is a uint8 NumPy array `[N, 32, 32, 3]`, and `targets` a list."""

    base_folder = "cifar-10-batches-py"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    train_list: Sequence[Sequence[str]] = [
        ["data_batch_1", "c99cafc152244af753f735de768cd75f"],
        ["data_batch_2", "d4bba439e000b95fd0a9bffe97cbabec"],
        ["data_batch_3", "54ebc095f3ab1f0389bbae665268c751"],
        ["data_batch_4", "634d18415352ddfa80567beed471001a"],
        ["data_batch_5", "482c414d41f54cd18b22e5b47cb7c3cb"],
    ]
    test_list: Sequence[Sequence[str]] = [["test_batch", "40351d587109b95175f43aff81a1287e"]]
    meta: Mapping[str, str] = {
        "filename": "batches.meta",
        "key": "label_names",
        "md5": "5ff9c542aee3614f3951f8cda6e48888",
    }

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        if download:
            self.download()
        parts = [self._load(name, md5) for name, md5 in (self.train_list if train else self.test_list)]
        planes = np.concatenate([part["data"].as_bytes() for part in parts])
        self.data = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        self.targets = [label for part in parts for label in part["labels" if "labels" in part else "fine_labels"]]
        self.classes = self._load(self.meta["filename"], self.meta["md5"])[self.meta["key"]]
        self.class_to_idx = {name: target for target, name in enumerate(self.classes)}

    def download(self) -> None:
        """Fetch and unpack the archive, if any of its files is missing or damaged."""
        needed = [*self.train_list, *self.test_list, (self.meta["filename"], self.meta["md5"])]
        try:
            for name, md5 in needed:
                self._checked(name, md5)
        except RuntimeError:
            archive = Path(self.root, self.filename)
            files.fetch([self.url], archive, self.tgz_md5)
            files.unpack(archive, {f"{self.base_folder}/{name}" for name, _ in needed})

    def _checked(self, name: str, md5: str | None) -> bytes:
        path = Path(self.root, self.base_folder, name)
        if not path.is_file():
            raise files.missing(path)
        content = path.read_bytes()
        if md5 is not None and (found := hashlib.md5(content, usedforsecurity=False).hexdigest()) != md5:
            raise files.damaged(path, f"its MD5 hash is {found}, and the published one is {md5}")
        return content

    def _load(self, name: str, md5: str | None) -> dict[str, Any]:
        content = self._checked(name, md5)
        try:
            return _DataOnly(io.BytesIO(content), encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise files.damaged(Path(self.root, self.base_folder, name), str(error)) from error


class CIFAR100(CIFAR10):
    """As `CIFAR10`, with 100 classes."""

    base_folder = "cifar-100-python"
    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    train_list: Sequence[Sequence[str]] = [["train", "16019d7e3df5f24257cddd939b257f8d"]]
    test_list: Sequence[Sequence[str]] = [["test", "f0ef6b0ae62326f3e7ffdfab6717acfc"]]
    meta: Mapping[str, str] = {"filename": "meta", "key": "fine_label_names", "md5": "7973b15100ade9c7d40fb424638fde48"}


class _Inert:
    """Stands in for NumPy's arrays and dtypes in a pickle, and only keeps what it is given."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def as_bytes(self) -> np.ndarray:
        _, shape, _, is_fortran, content = self.state
        raw = content.encode("latin1") if isinstance(content, str) else content  # Python 2 wrote bytes as text
        return np.frombuffer(raw, np.uint8).reshape(shape, order="F" if is_fortran else "C")


class _DataOnly(pickle.Unpickler):
    """Imports nothing, so a pickle has nothing to call."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, where CIFAR has only data")
        return _Inert
