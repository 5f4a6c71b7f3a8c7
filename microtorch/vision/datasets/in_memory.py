"""Data sets whose images lie in one array, so that a loader can transform a batch of them at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from microtorch.tensors import Tensor
from microtorch.utils.data import default_collate
from microtorch.utils.data.gather import gathered_by
from microtorch.vision.datasets.vision import VisionDataset, transformed
from microtorch.vision.extras import pillow
from microtorch.vision.transforms.batches import transform_batch


def _gather(dataset: InMemoryImages, indices: list[int]) -> list[Any] | None:
    pixels = _pixels(dataset)
    if dataset.target_transform is not None or type(pixels) is not np.ndarray or pixels.dtype != np.uint8:
        return None
    if pixels.ndim != 3 and pixels.shape[3:] != (3,):  # neither grey nor RGB
        return None
    images = transform_batch(dataset.transform, pixels, indices)
    return None if images is None else [images, default_collate(dataset._targets_at(indices))]


def _pixels(dataset: InMemoryImages) -> Any:
    return dataset.data.numpy() if isinstance(dataset.data, Tensor) else dataset.data


class InMemoryImages(VisionDataset):
    """Sample `i` is `data[i]` as a PIL image, with `targets[i]`. A program is free to replace either."""

    data: Any
    targets: Any
    classes: Sequence[str]
    train: bool

    @gathered_by(_gather)
    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        image = self.data[index]
        pixels = image.numpy() if isinstance(image, Tensor) else image
        return transformed(self, pillow().fromarray(pixels), self._targets_at([index])[0])

    def __len__(self) -> int:
        return len(self.data)

    def _targets_at(self, indices: list[Any]) -> list[Any]:
        return [self.targets[index] for index in indices]

    def extra_repr(self) -> str:
        return f"Split: {'Train' if self.train else 'Test'}"
