"""Data sets with a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from microtorch.vision.datasets.vision import Root, Transform, VisionDataset, transformed
from microtorch.vision.extras import pillow

__all__ = ["DatasetFolder", "ImageFolder"]

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
Filter = Callable[[str], bool] | None


def default_loader(path: Root) -> Any:
    """An image file as an RGB PIL image."""
    with open(path, "rb") as file:
        try:
            return pillow().open(file).convert("RGB")
        except (OSError, SyntaxError) as error:  # Pillow raises either, and does not say which file is truncated
            kind = type(error) if isinstance(error, OSError) else OSError
            raise kind(f"{path} is damaged, or not an image: {error}") from error


pil_loader = default_loader


class DatasetFolder(VisionDataset):
    """The files at any depth under `root/<class>/`, each read by `loader`."""

    def __init__(
        self,
        root: Root,
        loader: Callable[[str], Any],
        extensions: tuple[str, ...] | None = None,
        transform: Transform = None,
        target_transform: Transform = None,
        is_valid_file: Filter = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples = self.make_dataset(self.root, self.class_to_idx, extensions, is_valid_file, allow_empty)
        self.targets = [target for _, target in self.samples]

    def find_classes(self, directory: Root) -> tuple[list[str], dict[str, int]]:
        """The names of the folders in `directory`, sorted, and the target for each."""
        with os.scandir(directory) as entries:
            names = sorted(entry.name for entry in entries if entry.is_dir())
        if not names:
            raise FileNotFoundError(f"{directory} has no folders: it needs one for each class")
        return names, {name: target for target, name in enumerate(names)}

    @staticmethod
    def make_dataset(
        directory: Root,
        class_to_idx: dict[str, int],
        extensions: tuple[str, ...] | None = None,
        is_valid_file: Filter = None,
        allow_empty: bool = False,
    ) -> list[tuple[str, int]]:
        """The path and target of each sample."""
        if (extensions is None) == (is_valid_file is None):
            raise ValueError("pass either extensions or is_valid_file, and not both")
        endings = (extensions,) if isinstance(extensions, str) else tuple(extensions or ())
        is_sample = is_valid_file or (lambda path: path.lower().endswith(endings))
        samples = []
        for name, target in sorted(class_to_idx.items()):
            top = os.path.join(os.path.expanduser(directory), name)
            walk = sorted(os.walk(top, followlinks=True))
            paths = [os.path.join(folder, file) for folder, _, files in walk for file in sorted(files)]
            found = [(path, target) for path in paths if is_sample(path)]
            if not found and not allow_empty:
                wanted = f"ends in {', '.join(endings)}" if endings else "passes is_valid_file"
                raise FileNotFoundError(f"no file under {top} {wanted}: remove the folder, or pass allow_empty=True")
            samples += found
        return samples

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return transformed(self, self.loader(path), target)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(DatasetFolder):
    """The images under `root/<class>/`, as RGB PIL images."""

    def __init__(
        self,
        root: Root,
        transform: Transform = None,
        target_transform: Transform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Filter = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples
