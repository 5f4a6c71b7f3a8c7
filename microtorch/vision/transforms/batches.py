"""Transforming a whole batch at once, where that gives what one image after another would.

Each random choice here takes one word of the random stream. So the words for a batch are drawn together, a row for
each image, and each transform reads its own columns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from microtorch.engine.tensor import wrap
from microtorch.random import default_generator
from microtorch.tensors import Tensor
from microtorch.vision import transforms as v1
from microtorch.vision.transforms import v2
from microtorch.vision.transforms.functional.conversion import unit_range
from microtorch.vision.transforms.functional.cropping import borders, pad, pair

Extent = tuple[int, int]


class Step(NamedTuple):
    """`run(images, words)` transforms `[N, C, H, W]`, given `words` random words for each. It leaves them of `size`."""

    run: Callable[[Tensor, np.ndarray], Tensor]
    size: Extent
    words: int = 0


def transform_batch(transform: Any, pixels: np.ndarray, indices: list[int]) -> Tensor | None:
    """`transform` of each `pixels[index]` as a PIL image, stacked; or None, with nothing drawn, if there is no way."""
    steps = _plan(transform, pixels.shape[1:3])
    if steps is None:
        return None
    chosen = pixels[indices]
    images = wrap(chosen[:, None] if chosen.ndim == 3 else chosen.transpose(0, 3, 1, 2))
    words = default_generator.words(len(indices) * sum(step.words for step in steps))
    words = words.astype(np.int64).reshape(len(indices), -1)
    for step in steps:
        images, words = step.run(images, words[:, : step.words]), words[:, step.words :]
    return images.contiguous()


def _plan(transform: Any, size: Extent) -> list[Step] | None:
    steps, is_tensor = [], False  # whether a single image would be a tensor by now
    for part in _parts(transform):
        kind = type(part)  # a subclass may do anything
        makers = _MOVES | (_FOR_TENSORS if is_tensor else _TO_TENSORS)
        step = makers[kind](part, size) if kind in makers and _is_untouched(part) else None
        if step is None:
            return None
        steps.append(step)
        size, is_tensor = step.size, is_tensor or kind in _TO_TENSORS
    return steps if is_tensor else None


def _parts(transform: Any) -> Iterator[Any]:
    is_chain = type(transform) in (v1.Compose, v2.Compose) and isinstance(transform.transforms, (list, tuple))
    if is_chain and _is_untouched(transform):
        for part in transform.transforms:
            yield from _parts(part)
    else:
        yield transform


def _is_untouched(transform: Any) -> bool:
    """Whether it has no hooks, and no methods of its own: either would expect to see each image."""
    own = vars(transform)
    return not (own.get("_forward_hooks") or own.get("_forward_pre_hooks") or any(map(callable, own.values())))


def _scaled(transform: Any, size: Extent) -> Step:
    return Step(lambda images, _: unit_range(images._array), size)


def _unchanged(transform: Any, size: Extent) -> Step:
    return Step(lambda images, _: images, size)


def _called(transform: Any, size: Extent) -> Step:
    return Step(lambda images, _: transform(images), size)


def _normalized(transform: Any, size: Extent) -> Step | None:
    is_for_one_image = all(getattr(values, "ndim", 1) <= 3 for values in (transform.mean, transform.std))
    return _called(transform, size) if is_for_one_image else None


def _center_cropped(transform: Any, size: Extent) -> Step:
    return _called(transform, pair(transform.size))


def _padded_size(size: Extent, padding: Sequence[int], fill: Any) -> Extent | None:
    """None for the paddings that Pillow and tensors do not treat alike."""
    left, top, right, bottom = padding
    if min(padding) < 0 or type(fill) is not int or not 0 <= fill <= 255:
        return None
    return top + size[0] + bottom, left + size[1] + right


def _padded(transform: Any, size: Extent) -> Step | None:
    larger = _padded_size(size, borders(transform.padding), transform.fill)
    return None if larger is None else _called(transform, larger)


def _randomly_cropped(transform: Any, size: Extent) -> Step | None:
    is_v2, (height, width) = type(transform) is v2.RandomCrop, transform.size
    padding = transform.borders_for(*size) if is_v2 else borders(transform.padding or 0)
    larger = _padded_size(size, padding, transform.fill)
    if larger is None or larger[0] < height or larger[1] < width:
        return None
    places = np.array([larger[0] - height + 1, larger[1] - width + 1])
    # v2 draws for each axis that has room. The first version draws for both if either has.
    is_drawn = places > 1 if is_v2 else np.full(2, places.max() > 1)

    def run(images: Tensor, words: np.ndarray) -> Tensor:
        if any(padding):
            images = pad(images, padding, transform.fill, transform.padding_mode)
        corners = np.zeros((len(words), 2), np.int64)
        corners[:, is_drawn] = words % places[is_drawn]
        windows = np.lib.stride_tricks.sliding_window_view(images.numpy(), (height, width), (2, 3))
        return wrap(windows[np.arange(len(words)), :, corners[:, 0], corners[:, 1]])

    return Step(run, (height, width), int(is_drawn.sum()))


def _randomly_flipped(transform: Any, size: Extent) -> Step:
    axis = -1 if isinstance(transform, (v1.RandomHorizontalFlip, v2.RandomHorizontalFlip)) else -2

    def run(images: Tensor, words: np.ndarray) -> Tensor:
        chances = (words[:, 0] % 2**24 / 2**24).astype(np.float32)  # as `rand` reads a word
        result, flips = images.numpy().copy(), chances < transform.p
        result[flips] = np.flip(result[flips], axis)
        return wrap(result)

    return Step(run, size, 1)


Makers = dict[type, Callable[[Any, Extent], Step | None]]
_TO_TENSORS: Makers = {
    **dict.fromkeys([v1.ToTensor, v2.ToTensor], _scaled),
    **dict.fromkeys([v1.PILToTensor, v2.PILToTensor, v2.ToImage], _unchanged),
}
_FOR_TENSORS: Makers = {
    **dict.fromkeys([v1.Normalize, v2.Normalize], _normalized),
    **dict.fromkeys([v1.ConvertImageDtype, v2.ToDtype, v1.Grayscale, v2.Grayscale], _called),
    **dict.fromkeys([v2.ToImage, v2.ToPureTensor], _unchanged),
}
_MOVES: Makers = {  # these do the same to a PIL image as to a tensor
    **dict.fromkeys([v1.Pad, v2.Pad], _padded),
    **dict.fromkeys([v1.CenterCrop, v2.CenterCrop], _center_cropped),
    **dict.fromkeys([v1.RandomCrop, v2.RandomCrop], _randomly_cropped),
    **dict.fromkeys([v1.RandomHorizontalFlip, v2.RandomHorizontalFlip], _randomly_flipped),
    **dict.fromkeys([v1.RandomVerticalFlip, v2.RandomVerticalFlip], _randomly_flipped),
}
