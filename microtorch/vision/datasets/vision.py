"""What all image data sets share: a root folder, transforms, and the way they print."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from microtorch.utils.data import Dataset

__all__ = ["VisionDataset"]

Transform = Callable[..., Any] | None
Root = str | os.PathLike[str]


class StandardTransform:
    """One transform for a sample's image, and another for its target."""

    def __init__(self, transform: Transform = None, target_transform: Transform = None) -> None:
        self.transform, self.target_transform = transform, target_transform

    def __call__(self, input: Any, target: Any) -> tuple[Any, Any]:
        return transformed(self, input, target)

    def __repr__(self) -> str:
        lines = [type(self).__name__]
        for label, transform in (("Transform: ", self.transform), ("Target transform: ", self.target_transform)):
            if transform is not None:
                lines.append(label + repr(transform).replace("\n", "\n" + " " * len(label)))
        return "\n".join(lines)


class VisionDataset(Dataset[Any]):
    """The base of image data sets. A subclass defines `__getitem__` and `__len__`."""

    def __init__(
        self,
        root: Root | None = None,
        transforms: Transform = None,
        transform: Transform = None,
        target_transform: Transform = None,
    ) -> None:
        if transform is not None or target_transform is not None:
            if transforms is not None:
                raise ValueError("pass either transforms, or transform and target_transform, but not both")
            transforms = StandardTransform(transform, target_transform)
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transforms, self.transform, self.target_transform = transforms, transform, target_transform

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def extra_repr(self) -> str:
        """More lines for the printed form."""
        return ""

    def __repr__(self) -> str:
        lines = [f"Dataset {type(self).__name__}", f"Number of datapoints: {len(self)}"]
        if self.root is not None:
            lines.append(f"Root location: {self.root}")
        lines += self.extra_repr().splitlines()
        if self.transforms is not None:
            lines.append(repr(self.transforms))
        return "\n    ".join(lines)


def transformed(owner: Any, image: Any, target: Any) -> tuple[Any, Any]:
    """A sample, after the `transform` and `target_transform` of `owner`."""
    if owner.transform is not None:
        image = owner.transform(image)
    return image, target if owner.target_transform is None else owner.target_transform(target)
