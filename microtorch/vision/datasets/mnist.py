"""MNIST, and the data sets in its format."""

from __future__ import annotations

import gzip
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from microtorch.arrays import errors
from microtorch.engine.tensor import wrap
from microtorch.tensors import Tensor
from microtorch.vision.datasets import files, idx
from microtorch.vision.datasets.in_memory import InMemoryImages
from microtorch.vision.datasets.vision import Root, Transform

__all__ = ["MNIST", "FashionMNIST", "KMNIST"]


def _renamed(old: str, new: str) -> property:
    def read(dataset: MNIST) -> Any:
        errors.warn(f"{old} is the old name of {new}")
        return getattr(dataset, new)

    return property(read, doc=f"The old name of `{new}`.")


class MNIST(InMemoryImages):
    """Handwritten digits, 28x28 and grey. `data` is a uint8 tensor `[N, 28, 28]`, and `targets` an int64 one."""

    mirrors: Sequence[str] = ["https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"]
    resources: Sequence[tuple[str, str]] = [
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ]
    classes: Sequence[str] = [
        "0 - zero", "1 - one", "2 - two", "3 - three", "4 - four", "5 - five", "6 - six", "7 - seven", "8 - eight",
        "9 - nine",
    ]  # fmt: skip
    train_data, train_labels = _renamed("train_data", "data"), _renamed("train_labels", "targets")
    test_data, test_labels = _renamed("test_data", "data"), _renamed("test_labels", "targets")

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
        part = "train" if train else "t10k"
        image_file = Path(self.raw_folder, f"{part}-images-idx3-ubyte")
        label_file = Path(self.raw_folder, f"{part}-labels-idx1-ubyte")
        images, labels = idx.read(image_file, 3), idx.read(label_file, 1)
        if len(images) != len(labels):
            raise RuntimeError(
                f"{image_file} has {len(images):,} images, but {label_file} has {len(labels):,} labels: "
                "delete both, and pass download=True"
            )
        self.data, self.targets = wrap(images), wrap(labels.astype(np.int64))

    @property
    def raw_folder(self) -> str:
        """Where the files are."""
        return os.path.join(self.root, type(self).__name__, "raw")

    @property
    def class_to_idx(self) -> dict[str, int]:
        """The target for each name in `classes`."""
        return {name: target for target, name in enumerate(self.classes)}

    def download(self) -> None:
        """Fetch and unpack each file that is missing or damaged."""
        for name, md5 in self.resources:
            packed = Path(self.raw_folder, name)
            path = packed.with_suffix("")
            try:
                idx.read(path, 3 if "images" in name else 1)
            except RuntimeError:
                files.fetch([mirror + name for mirror in self.mirrors], packed, md5)
                with gzip.open(packed) as source:
                    files.write_whole(source, path)

    def _targets_at(self, indices: list[Any]) -> list[Any]:
        targets = self.targets.numpy(force=True) if isinstance(self.targets, Tensor) else self.targets
        return [int(targets[index]) for index in indices]


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, in the format of `MNIST`."""

    mirrors: Sequence[str] = ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"]
    resources: Sequence[tuple[str, str]] = [
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    ]
    classes: Sequence[str] = [
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
    ]  # fmt: skip


class KMNIST(MNIST):
    """Cursive Japanese characters, in the format of `MNIST`."""

    mirrors: Sequence[str] = ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"]
    resources: Sequence[tuple[str, str]] = [
        ("train-images-idx3-ubyte.gz", "bdb82020997e1d708af4cf47b453dcf7"),
        ("train-labels-idx1-ubyte.gz", "e144d726b3acfaa3e44228e80efcd344"),
        ("t10k-images-idx3-ubyte.gz", "5c965bf0a639b31b8f53240b1b52f4d7"),
        ("t10k-labels-idx1-ubyte.gz", "7320c461ea6c1c855c0b718fb2a4b134"),
    ]
    classes: Sequence[str] = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]
