"""Random tensors. Each device has its own stream, and the CPU's is PyTorch's."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from microtorch.arrays import Array, devices, dtypes, shapes
from microtorch.arrays.array_mode import as_array
from microtorch.arrays.devices import DeviceLike
from microtorch.arrays.gpu_stream import GpuStream
from microtorch.arrays.stream import Generator as Stream
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions.declaring import array_of, composite
from microtorch.extensions.events import event
from microtorch.extensions.inplace import EVERYTHING, assign
from microtorch.tensors.creation import DType, leaf, like

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = [
    "Generator", "default_generator", "manual_seed", "seed", "initial_seed", "rand", "randn", "randint", "randperm",
    "rand_like", "randn_like", "randint_like", "normal", "bernoulli", "multinomial", "get_rng_state", "set_rng_state",
]  # fmt: skip


class Generator(Stream):
    """A stream of random numbers. Given the same seed or state, one on the CPU yields what PyTorch's does."""

    def __new__(cls, device: DeviceLike = "cpu") -> Self:
        kind: Any = _GpuGenerator if cls is Generator and devices.device(device or "cpu").type == "cuda" else cls
        return super().__new__(kind)

    def get_state(self) -> Tensor:
        """The place in the stream, as bytes that `set_state` takes in either library."""
        return wrap(self._state_bytes())

    def set_state(self, new_state: Tensor, /) -> Self:
        """Go on from the place that `get_state` gave."""
        if not isinstance(new_state, TensorBase) or new_state.dtype is not dtypes.uint8:
            found = new_state.dtype if isinstance(new_state, TensorBase) else f"a {type(new_state).__name__}"
            raise TypeError(f"a random state is a tensor of torch.uint8, not {found}")
        self._restore(new_state.numpy(force=True))
        return self

    def clone_state(self) -> Generator:
        """Another generator at the same place in the stream."""
        return Generator(self.device).set_state(self.get_state())


class _GpuGenerator(GpuStream, Generator):
    """`Generator("cuda")`."""


Source = Generator | None
default_generator, gpu_generator = Generator(), Generator("cuda")
gpu_generator.manual_seed(default_generator.seed())
_FLOAT64, _INT64 = np.dtype(np.float64), np.dtype(np.int64)


def stream_for(generator: Source, place: DeviceLike | Tensor) -> Generator:
    """The `generator` that the user gave, or else the default one of a device, or of a tensor's device."""
    if generator is not None:
        return generator
    on_host = devices.on_host(place._array) if isinstance(place, TensorBase) else devices.library(place) is np
    return default_generator if on_host else gpu_generator


def manual_seed(seed: int) -> Generator:
    """Make random numbers repeatable on both devices. On the CPU, they equal PyTorch's."""
    gpu_generator.manual_seed(int(seed))
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Restart from an unpredictable seed, and return that."""
    return manual_seed(default_generator.seed()).initial_seed()


def initial_seed() -> int:
    """The seed that random numbers last started from."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the default generator. Save it in a checkpoint, so that a resumed run repeats exactly."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Go on from a state that `get_rng_state` gave, in either library."""
    default_generator.set_state(new_state)


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, *, device_type: str | None = None) -> Iterator[None]:
    """Put the default generators back afterwards: the CPU's, and the GPU's unless `devices` is empty."""
    generators = [default_generator, gpu_generator] if devices is None or list(devices) else [default_generator]
    states = [generator.get_state() for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states) if enabled else ():
            generator.set_state(state)


@event
def rand(
    *sizes: Any,
    size: Any = (),
    generator: Source = None,
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform numbers in [0, 1)."""
    shape, target = shapes.sizes(sizes or size), _floating("rand", dtypes.to_numpy(dtype))
    return leaf(stream_for(generator, device).uniform(math.prod(shape), target).reshape(shape), device, requires_grad)


@event
def randn(
    *sizes: Any,
    size: Any = (),
    generator: Source = None,
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal numbers with mean 0 and standard deviation 1.

    >>> import microtorch as torch
    >>> generator = torch.manual_seed(0)
    >>> torch.randn(3)
    tensor([ 1.5410, -0.2934, -2.1788])
    """
    shape, target = shapes.sizes(sizes or size), _floating("randn", dtypes.to_numpy(dtype))
    values = stream_for(generator, device).normal(math.prod(shape), target)
    return leaf(values.astype(target, copy=False).reshape(shape), device, requires_grad)


@event
def randint(
    low: Any = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Source = None,
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers from `low` up to but not including `high`. `randint(high, size)` starts from 0."""
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    if not isinstance(size, (tuple, list)):
        raise TypeError("randint needs a size, as in randint(0, 10, (3,))")
    low, high, target = operator.index(low), operator.index(high), dtypes.to_numpy(dtype, _INT64)
    least, most = _limits(target)
    if low >= high or (target.kind != "f" and (low < least or high - 1 > most)):
        raise RuntimeError(f"cannot draw {target} values from low={low} up to high={high}")
    shape = shapes.sizes(size)
    values = stream_for(generator, device).integers(math.prod(shape), low, high)
    return leaf(values.astype(target, copy=False).reshape(shape), device, requires_grad)


@functools.cache
def _limits(dtype: np.dtype) -> tuple[int, int]:
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (0, 1)


def randperm(
    n: int, *, generator: Source = None, dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """0 to `n` - 1 in random order."""
    values = stream_for(generator, device).permutation(*shapes.sizes((n,)))
    return leaf(values.astype(dtypes.to_numpy(dtype, _INT64), copy=False), device, requires_grad)


@event
def rand_like(
    input: Tensor,
    *,
    generator: Source = None,
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`rand`, with the shape, dtype and device of `input`."""
    return uniform_(_blank_like(input, dtype, device), generator=generator).requires_grad_(requires_grad)


@event
def randn_like(
    input: Tensor,
    *,
    generator: Source = None,
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randn`, with the shape, dtype and device of `input`."""
    return normal_(_blank_like(input, dtype, device), generator=generator).requires_grad_(requires_grad)


def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Source = None,
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randint`, with the shape, dtype and device of `input`."""
    return random_(_blank_like(input, dtype, device), low, high, generator=generator).requires_grad_(requires_grad)


@event
def normal(
    mean: Any = 0.0,
    std: Any = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Source = None,
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal numbers. `mean` and `std` are numbers, with a `size`, or tensors that broadcast."""
    if size is not None:
        blank = leaf(devices.library(device).empty(shapes.sizes(size), dtypes.to_numpy(dtype)), device, False)
        return normal_(blank, float(mean), float(std), generator=generator).requires_grad_(requires_grad)
    if not isinstance(mean, TensorBase) and not isinstance(std, TensorBase):
        raise TypeError("normal needs a size when mean and std are both numbers")
    _floating("normal", array_of(mean if isinstance(mean, TensorBase) else std).dtype)
    if not np.all(array_of(std) >= 0):
        raise RuntimeError("normal needs a standard deviation that is not negative")
    zero: Tensor = (mean + std).sign() * 0  # keeps the graph, with PyTorch's gradient of zero
    noise = randn(zero.shape, generator=generator, dtype=zero.dtype, device=zero.device)
    return zero + (noise * std + mean).detach()


@composite
def bernoulli(input: Tensor, *, generator: Source = None) -> Tensor:
    """1 with the probability that each element gives, and otherwise 0."""
    dtypes.require_floating("bernoulli", input, NotImplementedError)
    draws = bernoulli_(input.new_zeros(input.shape), input, generator=generator)
    return draws + input.sign() * 0 if input.requires_grad else draws  # PyTorch's gradient of zero


@composite
def multinomial(input: Tensor, num_samples: int, replacement: bool = False, *, generator: Source = None) -> Tensor:
    """Indices drawn in proportion to the weights in a vector, or in each row of a matrix."""
    weights, stream = _on_host(input), stream_for(generator, input).on_host()
    dtypes.require_floating("multinomial", weights)
    if weights.ndim not in (1, 2) or num_samples < 1 or (not replacement and num_samples > weights.shape[-1]):
        raise RuntimeError(
            f"cannot draw {num_samples} samples, {replacement=}, from weights of shape {list(weights.shape)}"
        )
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any(axis=-1).all()):
        raise RuntimeError("multinomial needs finite weights, none negative and not all zero: use softmax on logits")
    if not replacement or num_samples == 1:
        # A race: each candidate takes an exponential time, shortened by its weight.
        with np.errstate(all="ignore"):
            speeds = weights / in_memory_order(_exponential(stream, weights.size).astype(weights.dtype), input._array)
        picks = (
            speeds.argmax(-1, keepdims=True).copy()
            if num_samples == 1
            else np.argsort(-speeds, -1)[..., :num_samples].copy()
        )
    else:
        rows = weights.reshape(-1, weights.shape[-1]).cumsum(-1)
        draws = stream.uniform(len(rows) * num_samples, _FLOAT64).reshape(-1, num_samples)
        found = [np.searchsorted(row / row[-1], row_draws) for row, row_draws in zip(rows, draws)]
        picks = np.array(found, np.int64).reshape(*weights.shape[:-1], num_samples)
    return leaf(dtypes.long(picks), input.device, False)


@event
def uniform_(self: Tensor, from_: float = 0, to: float = 1, *, generator: Source = None, **keywords: float) -> Tensor:
    """Fill with uniform numbers from `from` up to but not including `to`."""
    stream, dtype = stream_for(generator, self), _floating("uniform_", self._array.dtype)
    low, high = dtype.type(float(keywords.pop("from", from_))), dtype.type(float(to))
    if keywords:
        raise TypeError(f"uniform_() got unexpected arguments {list(keywords)}")
    if low > high:
        raise RuntimeError(f"uniform_ needs from <= to, but got {low} and {high}")

    def draw(count: int) -> np.ndarray:
        draws = stream.uniform(count, np.promote_types(dtype, np.float32))
        values = (draws.astype(np.float64) * float(high - low) + float(low)).astype(dtype)  # as PyTorch rounds
        return np.where(values == high, low, values)

    return _fill(self, stream.in_runs(self.numel(), draw))


@event
def normal_(self: Tensor, mean: float = 0, std: float = 1, *, generator: Source = None) -> Tensor:
    """Fill with normal numbers."""
    array = self._array
    if not std >= 0:
        raise RuntimeError(f"normal_ needs a standard deviation that is not negative, not {std}")
    stream, dtype = stream_for(generator, self), _floating("normal_", array.dtype)

    def draw(count: int) -> np.ndarray:
        draws = stream.normal(count, dtype, array.flags.c_contiguous)
        return (draws if (mean, std) == (0, 1) else draws * float(std) + float(mean)).astype(dtype, copy=False)

    return _fill(self, stream.in_runs(array.size, draw))


@event
def bernoulli_(self: Tensor, p: Any = 0.5, *, generator: Source = None) -> Tensor:
    """Fill with 1 at probability `p`, a number or a tensor, and otherwise 0."""
    stream, chance = stream_for(generator, self), p
    if isinstance(p, TensorBase):
        chance = devices.move(p._array, devices.cupy()) if isinstance(stream, GpuStream) else _on_host(p)
    if not np.all((chance >= 0) & (chance <= 1)):
        raise RuntimeError("bernoulli needs probabilities between 0 and 1")
    if not isinstance(p, TensorBase):
        return _fill(self, stream.below(self.numel(), p))
    draws = stream.uniform(self.numel(), np.promote_types(chance.dtype, np.float32))
    return self.copy_(wrap(as_array(in_memory_order(draws, self._array) < chance)))


def exponential_(self: Tensor, lambd: float = 1, *, generator: Source = None) -> Tensor:
    """Fill with exponentially distributed numbers of mean 1 / `lambd`."""
    dtypes.require_floating("exponential_", self)
    if not lambd > 0:
        raise RuntimeError(f"exponential_ needs a positive rate, not {lambd}")
    stream, dtype = stream_for(generator, self), self._array.dtype
    return _fill(self, stream.in_runs(self.numel(), lambda count: (_exponential(stream, count) / lambd).astype(dtype)))


def random_(self: Tensor, low: int = 0, to: int | None = None, *, generator: Source = None) -> Tensor:
    """Fill with integers below `to`. `random_(to)` starts from 0, and `random_()` uses the dtype's whole range."""
    dtype, stream = self._array.dtype, stream_for(generator, self)
    if to is not None or low:
        low, to = (0, low) if to is None else (low, to)
        return _fill(self, randint(low, to, (self.numel(),), generator=stream, dtype=self.dtype)._array)
    top = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else 1 if dtype.kind == "b" else np.iinfo(dtype).max
    return _fill(self, (stream.pairs if dtype.itemsize == 8 else stream.words)(self.numel()) % (top + 1))


def in_memory_order(values: np.ndarray, array: Array) -> np.ndarray:
    """The vector `values` in the shape of `array`, following the order in which its elements lie in memory."""
    if array.flags.c_contiguous or any(size > 1 and not stride for size, stride in zip(array.shape, array.strides)):
        return values.reshape(array.shape)
    outermost_first = sorted(range(array.ndim), key=lambda dim: -array.strides[dim])
    return values.reshape([array.shape[dim] for dim in outermost_first]).transpose(np.argsort(outermost_first).tolist())


def _on_host(tensor: TensorBase) -> Array:
    return tensor._array if devices.on_host(tensor._array) else devices.to_host(tensor._array)


def _fill(tensor: Tensor, values: np.ndarray) -> Tensor:
    assign(tensor, EVERYTHING, leaf(in_memory_order(values, tensor._array), tensor.device, False))
    return tensor


def _blank_like(input: Tensor, dtype: DType, device: DeviceLike) -> Tensor:
    options = like(input, dtype, device, False)
    blank = devices.library(options["device"]).empty(input.numel(), dtypes.to_numpy(options["dtype"]))
    return leaf(in_memory_order(blank, input._array), options["device"], False)


def _exponential(stream: Stream, count: int) -> np.ndarray:
    return -np.log1p(-stream.uniform(count, _FLOAT64))


def _floating(name: str, dtype: np.dtype) -> np.dtype:
    if dtype.kind != "f":
        raise NotImplementedError(f"{name} makes floating-point numbers, not {dtype}: use randint for integers")
    return dtype
