"""The base of the transforms, which finds the images in a sample."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

from microtorch.nn import Module
from microtorch.tensors import Tensor
from microtorch.vision.extras import is_pil
from microtorch.vision.tv_tensors import Image

__all__ = ["Transform"]

Params = dict[str, Any]


class Transform(Module):
    """A subclass defines `transform`; and `make_params`, for random choices that a sample's images share.

    The images are the PIL images and `tv_tensors.Image`s. If there are none, the first plain tensor is one.
    """

    def make_params(self, flat_inputs: list[Any]) -> Params:
        """The choices for one sample, given its images."""
        return {}

    def transform(self, inpt: Any, params: Params) -> Any:
        """One image, transformed."""
        raise NotImplementedError(f"{type(self).__name__} must define transform")

    def _takes(self, item: Any) -> bool:
        return isinstance(item, Tensor) or is_pil(item)

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        items = list(_flattened(sample))
        plain = [place for place, item in enumerate(items) if isinstance(item, Tensor) and not isinstance(item, Image)]
        labels = plain if any(isinstance(item, Image) or is_pil(item) for item in items) else plain[1:]
        chosen = [place for place, item in enumerate(items) if place not in labels and self._takes(item)]
        params = self.make_params([items[place] for place in chosen])
        for place in chosen:
            items[place] = self.transform(items[place], params)
        return _rebuilt(sample, iter(items))

    def extra_repr(self) -> str:
        shown = (int, float, str, tuple, list, enum.Enum)
        public = {name: value for name, value in vars(self).items() if name[0] != "_" and name != "training"}
        return ", ".join(f"{name}={value}" for name, value in public.items() if isinstance(value, shown))


def _flattened(sample: Any) -> Iterator[Any]:
    if isinstance(sample, (dict, list, tuple)):
        for part in sample.values() if isinstance(sample, dict) else sample:
            yield from _flattened(part)
    else:
        yield sample


def _rebuilt(sample: Any, items: Iterator[Any]) -> Any:
    if isinstance(sample, dict):
        twin = sample.copy()
        twin.update({key: _rebuilt(part, items) for key, part in sample.items()})
        return twin
    if isinstance(sample, (list, tuple)):
        return getattr(sample, "_make", type(sample))([_rebuilt(part, items) for part in sample])
    return next(items)
