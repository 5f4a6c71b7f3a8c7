"""New tensors: from data, filled with a constant, or counting."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microtorch.arrays import Array, devices, dtypes, errors, foreign, kernels, pending, shapes
from microtorch.arrays.array_mode import array_mode
from microtorch.arrays.devices import DeviceLike
from microtorch.engine.graph import this_thread
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions.events import event, made

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

__all__ = [
    "tensor", "as_tensor", "from_numpy", "from_dlpack", "full", "zeros", "ones", "empty", "full_like", "zeros_like",
    "ones_like", "empty_like", "eye", "arange", "range", "linspace", "logspace", "is_tensor",
]  # fmt: skip

DType = dtypes.dtype | None


def leaf(array: Array, device: DeviceLike, requires_grad: bool) -> Tensor:
    """A tensor that takes over `array`, moved to `device`. For None, an array on the CPU goes to the default device."""
    if device is None:
        is_in_place = devices.default is devices.CPU or not devices.on_host(array)
    else:
        is_in_place = device is devices.CPU and type(array) is np.ndarray
    result = wrap(array if is_in_place else devices.move(array, devices.library(device)))
    if requires_grad:
        result.requires_grad = True
    elif (interceptor := this_thread.interceptor) is not None:
        return interceptor(made, (result,))
    return result


def tensor(data: Any, *, dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    """A tensor holding a copy of `data`: a number, nested lists, an array or a tensor.

    >>> import microtorch as torch
    >>> torch.tensor([[1, 2], [3, 4]])
    tensor([[1, 2],
            [3, 4]])
    >>> torch.tensor([1.0, 2.0], requires_grad=True)
    tensor([1., 2.], requires_grad=True)
    """
    _warn_of_lost_history("tensor", data)
    return _copied(data, dtype, device, requires_grad)


def _warn_of_lost_history(name: str, data: Any) -> None:
    if isinstance(data, TensorBase):
        advice = "write x.detach().clone() if you mean that, or x.clone() to let gradients through"
        errors.warn(f"{name}(x) copies the tensor x without its history: {advice}")


def _copied(data: Any, dtype: DType, device: DeviceLike, requires_grad: bool) -> Tensor:
    found: set[np.dtype] = set()
    if isinstance(data, TensorBase) or hasattr(data, "__cuda_array_interface__"):
        source = pending.for_reading(data._array) if isinstance(data, TensorBase) else devices.cupy().asarray(data)
        found.add(foreign.numeric(source.dtype))
        array = array_mode().run(source.astype, _target(dtype, found), "C")
    else:
        plain = _plain_data(data, found)
        try:
            array = array_mode().run(np.array, plain, _target(dtype, found), order="C")
        except OverflowError as error:
            raise (ValueError if dtype is None else RuntimeError)(f"a value does not fit the dtype: {error}") from None
        except ValueError as error:
            raise ValueError(f"cannot make a tensor from this data; are all its rows equally long? ({error})") from None
    if dtype is None and foreign.UINT64 in found:
        foreign.require_unwrapped(array)
    return leaf(array, device, requires_grad)


def _target(dtype: DType, found: set[np.dtype]) -> np.dtype:
    """The dtype that was asked for, or else the one that holds all those `found` in the data."""
    if dtype is not None or not found:
        return dtypes.to_numpy(dtype)
    return functools.reduce(dtypes.common, map(foreign.held_as, found))


def _plain_data(data: Any, found: set[np.dtype], depth: int = 0) -> Any:
    """`data` with numbers in place of tensors. The dtypes met on the way are added to `found`."""
    if type(data) in dtypes.NUMBERS:
        found.add(dtypes.of(data))
        return data
    if isinstance(data, TensorBase):
        if data._array.size != 1:
            raise ValueError("only one-element tensors can be the items of a list: join larger ones with stack()")
        found.add(data._array.dtype)
        return pending.for_reading(data._array).item()
    if hasattr(data, "__array__"):
        array = foreign.as_array(data)
        if array.dtype == object and array.ndim and (depth or not isinstance(data, np.ndarray)):
            return _plain_data(array.tolist(), found, depth)  # such as a pandas column of lists
        found.add(foreign.numeric(array.dtype))
        return array
    if isinstance(data, (int, float)):  # such as an IntEnum
        return _plain_data(float(data) if isinstance(data, float) else int(data), found)
    if isinstance(data, (str, bytes)):
        raise (ValueError if depth else TypeError)(f"a tensor holds numbers, not text such as {data[:20]!r}")
    if not isinstance(data, Sequence):
        raise RuntimeError(f"cannot make a tensor from a {type(data).__name__}: give numbers, lists or an array")
    if depth >= 64:
        raise ValueError("a tensor has at most 64 dimensions")
    kinds = set(map(type, data))
    if kinds <= dtypes.NUMBERS:
        found.update([dtypes.of(kind()) for kind in kinds])
        return data
    return [_plain_data(item, found, depth + 1) for item in data]


def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A tensor on the same memory as a NumPy array. For uint16 to uint64, it is a read-only copy in a signed dtype.

    >>> import microtorch as torch
    >>> import numpy as np
    >>> array = np.zeros(2)
    >>> shared = torch.from_numpy(array)
    >>> array[0] = 7
    >>> shared
    tensor([7., 0.], dtype=torch.float64)
    """
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy needs a NumPy array, not a {type(ndarray).__name__}: use torch.tensor(...)")
    if ndarray.dtype in foreign.WIDENED:
        ndarray = ndarray.astype(foreign.held_as(ndarray.dtype))
        foreign.require_unwrapped(ndarray)
        ndarray.flags.writeable = False  # a write could not reach the user's array, so it must raise
    foreign.require_supported(ndarray.dtype)
    if any(stride < 0 or stride % ndarray.itemsize for stride in ndarray.strides):
        raise ValueError(f"a tensor cannot have the negative or uneven strides {ndarray.strides}: pass array.copy()")
    return wrap(pending.borrowed(ndarray))


def as_tensor(data: Any, dtype: DType = None, device: DeviceLike = None) -> Tensor:
    """`tensor(data)`, but sharing memory and history with `data` where that is possible."""
    if isinstance(data, np.ndarray) and (dtype is None or data.dtype not in foreign.WIDENED):
        data = from_numpy(data)
    if isinstance(data, TensorBase):
        return data.to(device=device, dtype=dtype)  # type: ignore[attr-defined]
    return tensor(data, dtype=dtype, device=device)


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor on the memory of another library's array."""
    if not hasattr(ext_tensor, "__dlpack_device__"):
        raise TypeError(f"from_dlpack needs the array itself, not a {type(ext_tensor).__name__}")
    if ext_tensor.__dlpack_device__()[0] == 1:  # DLPack's code for the CPU
        return from_numpy(foreign.from_dlpack(ext_tensor))
    array = devices.cupy().from_dlpack(ext_tensor)
    foreign.require_supported(array.dtype)
    return wrap(array)


def is_tensor(obj: Any) -> bool:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, TensorBase)


def full(
    size: Sequence[int], fill_value: Any, *, dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A tensor with every element equal to `fill_value`."""
    value = fill_value.item() if isinstance(fill_value, (TensorBase, np.generic)) else fill_value  # type: ignore[union-attr]
    if type(value) not in dtypes.NUMBERS:
        raise TypeError(f"fill_value must be a number, not a {type(value).__name__}")
    array = devices.library(device).empty(shapes.sizes([size]), dtypes.to_numpy(dtype, dtypes.of(value)))
    try:
        array_mode().run(array.fill, value)
    except (OverflowError, ValueError):
        raise RuntimeError(f"{value} does not fit in {array.dtype}") from None
    return leaf(array, device, requires_grad)


def zeros(
    *sizes: Any, size: Any = (), dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of zeros.

    >>> import microtorch as torch
    >>> torch.zeros(2, 3)
    tensor([[0., 0., 0.],
            [0., 0., 0.]])
    """
    return leaf(
        devices.library(device).zeros(shapes.sizes(sizes or size), dtypes.to_numpy(dtype)), device, requires_grad
    )


def ones(
    *sizes: Any, size: Any = (), dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of ones."""
    return full(shapes.ints(sizes or size), 1.0, dtype=dtype, device=device, requires_grad=requires_grad)


def empty(
    *sizes: Any, size: Any = (), dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A tensor to be filled in later. It starts as zeros, so that stale memory never shows."""
    return zeros(*sizes, size=size, dtype=dtype, device=device, requires_grad=requires_grad)


def like(input: Tensor, dtype: DType, device: DeviceLike, requires_grad: bool) -> dict[str, Any]:
    """Keyword arguments for a new tensor, taken from `input` unless they are given."""
    if not isinstance(input, TensorBase):
        raise errors.not_a_tensor("a function ending in _like", input)
    return {
        "dtype": dtype or input.dtype,
        "device": input.device if device is None else device,
        "requires_grad": requires_grad,
    }


@event
def full_like(
    input: Tensor, fill_value: Any, *, dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`full`, with the shape, dtype and device of `input`."""
    if dtype is None and device is None and type(fill_value) is int and fill_value in (0, 1) and is_tensor(input):
        array = input._array  # either number fits its dtype
        return leaf(kernels.full(array, array.shape, fill_value), devices.of(array), requires_grad)
    options = like(input, dtype, device, requires_grad)
    return full(input.shape, fill_value, **options)


def zeros_like(input: Tensor, *, dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    """Zeros with the shape, dtype and device of `input`."""
    return full_like(input, 0, dtype=dtype, device=device, requires_grad=requires_grad)


def ones_like(input: Tensor, *, dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    """Ones with the shape, dtype and device of `input`."""
    return full_like(input, 1, dtype=dtype, device=device, requires_grad=requires_grad)


def new_tensor(
    self: Tensor, data: Any, *, dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`tensor(data)`, with this tensor's dtype and device."""
    _warn_of_lost_history("new_tensor", data)
    return _copied(data, **like(self, dtype, device, requires_grad))


def new_full(
    self: Tensor,
    size: Sequence[int],
    fill_value: Any,
    *,
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`full`, with this tensor's dtype and device."""
    return full(size, fill_value, **like(self, dtype, device, requires_grad))


def new_zeros(
    self: Tensor,
    *sizes: Any,
    size: Any = (),
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`zeros`, with this tensor's dtype and device."""
    return zeros(*sizes, size=size, **like(self, dtype, device, requires_grad))


def new_ones(
    self: Tensor,
    *sizes: Any,
    size: Any = (),
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`ones`, with this tensor's dtype and device."""
    return ones(*sizes, size=size, **like(self, dtype, device, requires_grad))


empty_like, new_empty = zeros_like, new_zeros


def eye(
    n: int, m: int | None = None, *, dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """The identity matrix, with `n` rows and `m` columns."""
    rows, columns = shapes.sizes((n, n if m is None else m))
    return leaf(devices.library(device).eye(rows, columns, dtype=dtypes.to_numpy(dtype)), device, requires_grad)


def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Numbers from `start` up to but not including `end`. With one argument, that is `end`.

    >>> import microtorch as torch
    >>> torch.arange(4)
    tensor([0, 1, 2, 3])
    >>> torch.arange(1, 2, 0.25)
    tensor([1.0000, 1.2500, 1.5000, 1.7500])
    """
    start, end, step = (_number(value) for value in ((0, start, step) if end is None else (start, end, step)))
    if not step or not math.isfinite(end - start) or (end - start) * step < 0:
        raise RuntimeError(f"cannot count from {start} to {end} in steps of {step}")
    whole = not any(isinstance(value, float) for value in (start, end, step))
    target = dtypes.to_numpy(dtype, np.dtype(np.int64) if whole else None)
    if target == np.int64 and not int(step):
        raise ValueError(f"cannot count integers in steps of {step}")
    if whole or target == np.int64:
        count = len(builtins.range(int(start), int(end), int(step)))
    else:
        count = math.ceil((end - start) / step)
    if target.kind != "f":  # as in PyTorch, fractions are dropped before counting
        start, step = int(start), int(step)
    values = devices.library(device).arange(count, dtype=np.int64) * step + start
    return leaf(values.astype(target, copy=False), None, requires_grad)


def range(
    start: float,
    end: float,
    step: float = 1,
    *,
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`arange`, but including `end`, and in floating point by default."""
    if not step or (end - start) * step < 0:
        raise RuntimeError(f"cannot count from {start} to {end} in steps of {step}")
    values = np.arange(int((end - start) / step) + 1, dtype=np.int64) * step + start
    return leaf(values.astype(dtypes.to_numpy(dtype)), device, requires_grad)


def linspace(
    start: Any, end: Any, steps: int, *, dtype: DType = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included.

    >>> import microtorch as torch
    >>> torch.linspace(0, 1, 5)
    tensor([0.0000, 0.2500, 0.5000, 0.7500, 1.0000])
    """
    (count,), target = shapes.sizes((steps,)), dtypes.to_numpy(dtype)
    # PyTorch's rounding: the step is rounded to the dtype, and each half counts from its own end.
    precision = target if target.kind == "f" and target.itemsize > 2 else np.dtype(np.float64)
    first, last = map(precision.type, _ends(start, end, target))
    step, position = float((last - first) / max(count - 1, 1)), np.arange(count)
    values = np.where(position < max(count // 2, 1), first + step * position, last - step * position[::-1])
    return leaf(values.astype(target), device, requires_grad)


def logspace(
    start: Any,
    end: Any,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base ** linspace(start, end, steps)`."""
    powers = base ** linspace(*_ends(start, end, dtypes.to_numpy(dtype)), steps, dtype=dtypes.float64)
    return _copied(powers, dtype or dtypes.get_default_dtype(), device, requires_grad)


def _ends(start: Any, end: Any, dtype: np.dtype) -> tuple[float, float]:
    """The ends of a range. As in PyTorch, those of a range of integers lose their fractions first."""
    convert = float if dtype.kind == "f" else int
    return convert(_number(start)), convert(_number(end))


def _number(value: Any) -> Any:
    if isinstance(value, TensorBase) and value.requires_grad:
        raise RuntimeError("the ends of a range are not differentiable: pass .item(), or scale a fixed range")
    return value.item() if hasattr(value, "item") else value
