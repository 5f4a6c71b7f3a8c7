"""`vmap`, as a loop: it gives PyTorch's results, but is no quicker than calling the function on each sample."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from microtorch.ops import stack
from microtorch.random import default_generator, fork_rng, gpu_generator
from microtorch.tensors import Tensor, trees

__all__ = ["vmap"]


def require_randomness(randomness: str) -> str:
    """`randomness`, if it is one of the three choices."""
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(f'randomness must be "error", "same" or "different", not {randomness!r}')
    return randomness


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """`func`, for each slice of its arguments along `in_dims`, with the results stacked along `out_dims`.

    An argument whose dimension is None is passed whole. If `func` draws random numbers, `randomness` must say whether
    the slices get the "same" ones or "different" ones. `chunk_size` changes nothing.
    """
    require_randomness(randomness)

    @functools.wraps(func, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        values = trees.leaves(args)
        dims = trees.matched(in_dims, args, ValueError(f"{in_dims=} does not fit the {len(args)} arguments"), True)
        size = _batch_size(values, dims)
        # An empty batch gets one blank sample, which tells the shapes of the results.
        columns = [
            [value] * max(size, 1)
            if dim is None
            else value.unbind(dim)
            if size
            else [value.sum(dim, dtype=value.dtype)]
            for value, dim in zip(values, dims)
        ]
        before, results = _random_states() if randomness == "error" else None, []
        for count, sample in enumerate(zip(*columns), 1):
            with fork_rng() if randomness == "same" and count < size else contextlib.nullcontext():
                results.append(func(*trees.filled(args, sample), **kwargs))
        if before is not None and _random_states() != before:
            raise RuntimeError('the function given to vmap draws random numbers: pass randomness="different" or "same"')
        return _stacked(results, out_dims, size)

    return batched


def _random_states() -> list[bytes]:
    return [generator.get_state().numpy().tobytes() for generator in (default_generator, gpu_generator)]


def _batch_size(values: list[Any], dims: list[Any]) -> int:
    sizes = set()
    for value, dim in zip(values, dims):
        if dim is None:
            continue
        if not isinstance(value, Tensor):
            raise ValueError(f"vmap cannot slice a {type(value).__name__}: give that argument None in in_dims")
        if not isinstance(dim, int) or not -value.ndim <= dim < value.ndim:
            raise ValueError(f"vmap cannot slice shape {list(value.shape)} along {dim!r}: check in_dims")
        sizes.add(value.shape[dim])
    if len(sizes) != 1:
        raise ValueError(f"vmap needs tensors of one size along in_dims, but found the sizes {sorted(sizes)}")
    return sizes.pop()


def _stacked(results: list[Any], out_dims: Any, size: int) -> Any:
    first, joined = results[0], []
    if isinstance(first, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1:
        (out_dims,) = out_dims
    dims = trees.matched(out_dims, first, ValueError(f"{out_dims=} does not fit what the function returns"), True)
    for dim, parts in zip(dims, zip(*map(trees.leaves, results), strict=True)):
        if dim is None:
            if isinstance(parts[0], Tensor) and not all(part is parts[0] or part.equal(parts[0]) for part in parts):
                raise ValueError("a result whose out_dim is None must be the same for the whole batch")
            joined.append(parts[0])
        elif isinstance(parts[0], Tensor):
            joined.append(stack(parts, dim) if size else stack(parts, dim).narrow(dim, 0, 0))
        else:
            raise ValueError(f"vmap needs a function that returns tensors, not {type(parts[0]).__name__}")
    return trees.filled(first, joined)
