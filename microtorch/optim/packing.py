"""Updating many small parameters as one vector, since each array call has a fixed cost whatever its size."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import Array, dtypes
from microtorch.arrays.kernels import number_for
from microtorch.engine.tensor import wrap
from microtorch.extensions.inplace import edit
from microtorch.tensors import Tensor
from microtorch.tensors.creation import tensor, zeros_like

State = Mapping[Tensor, dict[str, Any]]
_LARGEST_PACKED = 8192  # elements; beyond that, the copy into a vector costs more than the calls saved


class Pack:
    """Parameters of one dtype, device and step count. Their state tensors become views of shared vectors."""

    def __init__(self, params: list[Tensor], steps: Tensor, vectors: dict[str, Tensor]) -> None:
        self.params, self.steps, self.vectors = params, steps, vectors
        ends = list(itertools.accumulate([param.numel() for param in params], initial=0))
        self.parts = [(slice(*span), param._array.shape) for span, param in zip(itertools.pairwise(ends), params)]
        self.views: list[tuple[Tensor, list[tuple[str, Array]]]] = []  # of each parameter's state, by name

    @classmethod
    def taking_over(cls, params: list[Tensor], state: State, names: Sequence[str]) -> Pack:
        """A pack whose vectors hold the `state` of `params` from now on."""
        vectors = {name: wrap(_joined([state[param][name]._array for param in params]).copy()) for name in names}
        pack = cls(params, tensor([state[param]["step"].item() for param in params], dtype=dtypes.float32), vectors)
        for at, (param, (span, shape)) in enumerate(zip(params, pack.parts)):
            views = {name: vector._array[span].reshape(shape) for name, vector in vectors.items()}
            views["step"] = pack.steps._array[at, ...]
            for name, view in views.items():
                state[param][name]._array = view
            pack.views.append((param, list(views.items())))
        return pack

    def is_current(self, state: State) -> bool:
        """Whether nobody has replaced a state tensor, or changed one step count alone."""
        like = next(iter(self.vectors.values()))._array
        dtype, kind = like.dtype, type(like)
        try:
            for param, views in self.views:
                own, values = state[param], param._array
                if values.dtype != dtype or type(values) is not kind:  # as after model.double() or model.cuda()
                    return False
                for name, view in views:
                    if own[name]._array is not view:
                        return False
        except (KeyError, AttributeError):
            return False
        steps = self.steps._array.tolist()
        return steps.count(steps[0]) == len(steps)

    def count_step(self) -> float:
        """Add 1 to the step count, and return it."""
        steps = edit(self.steps)
        steps += number_for(steps, 1)
        return steps[0].item()

    def values(self) -> Array:
        """The parameters as one vector, not to be changed."""
        return _joined([param._array for param in self.params])

    def gradients(self) -> Array:
        """The gradients as one vector, not to be changed."""
        return _joined([param._grad._array for param in self.params])

    def subtract(self, change: Array) -> None:
        """Take each parameter's part of the vector `change` away from it."""
        for param, (span, shape) in zip(self.params, self.parts):
            values = edit(param)
            values -= change[span] if len(shape) == 1 else change[span].reshape(shape)


def packs_of(params: list[Tensor], state: State, names: Sequence[str]) -> list[Pack]:
    """Sort `params` into packs, first giving zeros to any that lack state."""
    alike: dict[Any, list[Tensor]] = defaultdict(list)
    for param in params:
        own = state[param]
        own["step"] = tensor(float(own.get("step", 0)))  # a plain number in old checkpoints
        for name in names:
            own[name] = own[name].to(param) if name in own else zeros_like(param)
            if own[name].shape != param.shape:
                raise RuntimeError(
                    f"the optimizer's {name} is {list(own[name].shape)}, but its parameter {list(param.shape)}"
                )
        alone = id(param) if param.numel() > _LARGEST_PACKED else None
        alike[param.dtype, param.device, own["step"].item(), alone].append(param)
    return [Pack.taking_over(members, state, names) for members in alike.values()]


def _joined(arrays: list[Array]) -> Array:
    return arrays[0].reshape(-1) if len(arrays) == 1 else np.concatenate(arrays, axis=None)
