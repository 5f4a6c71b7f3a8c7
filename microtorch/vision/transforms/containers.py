"""Transforms made of other callables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from microtorch.nn import Module
from microtorch.vision.transforms import draws

__all__ = ["Compose", "RandomApply", "Lambda"]


def _listing(owner: Any, lines: Iterable[Any]) -> str:
    return type(owner).__name__ + "(" + "".join(f"\n    {line}" for line in lines) + "\n)"


class Compose:
    """Several transforms, one after another."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img

    def __repr__(self) -> str:
        return _listing(self, self.transforms)


class RandomApply(Module):
    """With probability `p`, all of `transforms`; otherwise none."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]], p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = transforms, p

    def forward(self, img: Any) -> Any:
        return Compose(self.transforms)(img) if draws.chance() <= self.p else img

    def __repr__(self) -> str:
        return _listing(self, [f"p={self.p}", *self.transforms])


class Lambda:
    """A function as a transform."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        if not callable(lambd):
            raise TypeError(f"Lambda needs a function, not a {type(lambd).__name__}")
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
