"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from microtorch.arrays import errors
from microtorch.tensors import Tensor
from microtorch.tensors.creation import as_tensor, from_numpy

__all__ = ["PackedSequence", "pad_sequence", "pack_padded_sequence", "pad_packed_sequence", "pack_sequence"]


class PackedSequence(NamedTuple):
    """Sequences without padding: step after step, longest sequence first, with `batch_sizes[t]` rows at step t."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """`Tensor.to`, for the data."""
        data = self.data.to(*args, **kwargs)
        return PackedSequence(
            data, self.batch_sizes, *(None if order is None else order.to(data.device) for order in self[2:])
        )


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack sequences as [longest, batch, ...], filling up the shorter ones."""
    items = list(sequences)
    if not items or padding_side not in ("left", "right"):
        raise RuntimeError('pad_sequence needs at least one sequence, and a padding_side of "left" or "right"')
    for item in items:
        if not isinstance(item, Tensor):
            raise errors.not_a_tensor("pad_sequence", item)
    longest = max(map(len, items))
    sizes = (len(items), longest) if batch_first else (longest, len(items))
    padded = items[0].new_full((*sizes, *items[0].shape[1:]), padding_value)
    for at, item in enumerate(items):
        steps = slice(len(item)) if padding_side == "right" else slice(longest - len(item), None)
        padded[(at, steps) if batch_first else (steps, at)] = item
    return padded


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding of [steps, batch, ...]. Unless `enforce_sorted` is False, the lengths must not increase."""
    steps = input.transpose(0, 1) if batch_first else input
    counts = np.array(as_tensor(lengths).tolist(), np.int64)
    if (
        steps.ndim < 2
        or counts.shape != steps.shape[1:2]
        or not counts.size
        or not 0 < counts.min() <= counts.max() <= len(steps)
    ):
        raise RuntimeError(
            f"lengths {counts.tolist()} do not fit a batch of {list(input.shape)}: each must be from 1 to its steps"
        )
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError(
            "the lengths must be sorted in decreasing order: sort the batch, or pass enforce_sorted=False"
        )
    order = np.argsort(-counts, kind="stable")
    active = np.arange(counts.max())[:, None] < counts[order]
    step, rank = active.nonzero()
    orders = (
        () if enforce_sorted else (as_tensor(one, device=input.device).long() for one in (order, np.argsort(order)))
    )
    return PackedSequence(steps[step, order[rank]], from_numpy(active.sum(1)).long(), *orders)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Undo packing: the padded batch in its original order, and the lengths."""
    sizes = sequence.batch_sizes.numpy()
    if total_length is not None and total_length < len(sizes):
        raise ValueError(f"total_length={total_length} is less than the longest sequence, of {len(sizes)}")
    step, rank = (np.arange(sizes[0]) < sizes[:, None]).nonzero()
    column = rank if sequence.sorted_indices is None else sequence.sorted_indices.cpu().numpy()[rank]
    shape, order = (total_length or len(sizes), int(sizes[0])), -1 if batch_first else 1
    padded = sequence.data.new_full((*shape[::order], *sequence.data.shape[1:]), padding_value)
    padded[(step, column)[::order]] = sequence.data
    return padded, from_numpy(np.bincount(column.astype(np.intp))).long()
