"""Noise in the place of images, for trying a program out."""

from __future__ import annotations

from typing import Any

from microtorch.random import Generator, randint, randn
from microtorch.vision.datasets.vision import Transform, VisionDataset, transformed
from microtorch.vision.transforms.functional import to_pil_image

__all__ = ["FakeData"]


class FakeData(VisionDataset):
    """Random PIL images and targets. Each depends only on its index plus `random_offset`."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform = None,
        target_transform: Transform = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        if index >= len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} samples")
        generator = Generator().manual_seed(index + self.random_offset)
        noise = randn(*self.image_size, generator=generator, device="cpu")
        label = randint(self.num_classes, (), generator=generator, device="cpu")
        image, target = transformed(self, to_pil_image(noise), label)
        return image, target.item()

    def __len__(self) -> int:
        return self.size
