"""Transforms made of other callables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from microtorch.nn import ModuleList
from microtorch.vision.transforms import draws, settings
from microtorch.vision.transforms.v2.transform import Params, Transform

__all__ = ["Compose", "RandomApply", "Lambda"]


class _Chain(Transform):
    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        super().__init__()
        if not isinstance(transforms, (Sequence, ModuleList)):
            raise TypeError(f"{type(self).__name__} needs a list of transforms, not a {type(transforms).__name__}")
        if not transforms:
            raise ValueError(f"{type(self).__name__} needs at least one transform")
        self.transforms = transforms

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        for transform in self.transforms:
            sample = transform(*sample) if len(inputs) > 1 else transform(sample)
        return sample

    def extra_repr(self) -> str:
        return "\n".join(f"    {transform}" for transform in self.transforms)


class Compose(_Chain):
    """Several transforms, one after another."""


class RandomApply(_Chain):
    """With probability `p`, all of `transforms`; otherwise none."""

    def __init__(self, transforms: Sequence[Callable[..., Any]], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = settings.probability(p)

    def forward(self, *inputs: Any) -> Any:
        if draws.chance() < self.p:
            return super().forward(*inputs)
        return inputs if len(inputs) > 1 else inputs[0]


class Lambda(Transform):
    """A function as a transform, for the parts of a sample that are of `types`; by default, of any type."""

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        self.lambd, self.types = lambd, types or (object,)

    def _takes(self, item: Any) -> bool:
        return isinstance(item, self.types)

    def transform(self, inpt: Any, params: Params) -> Any:
        return self.lambd(inpt)

    def extra_repr(self) -> str:
        types = f"types={[kind.__name__ for kind in self.types]}"
        return f"{self.lambd.__name__}, {types}" if hasattr(self.lambd, "__name__") else types
