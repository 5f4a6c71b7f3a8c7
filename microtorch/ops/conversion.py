"""Moving a tensor to another dtype or device."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from microtorch.arrays import devices, dtypes
from microtorch.arrays.array_mode import in_array_mode
from microtorch.engine.graph import this_thread
from microtorch.engine.tensor import TensorBase
from microtorch.extensions import adjoints
from microtorch.extensions.declaring import F, array_of
from microtorch.ops import layouts

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)


def destination(args: tuple[Any, ...], device: Any, dtype: Any) -> tuple[Any, Any]:
    """The device and dtype named by the arguments of a `.to(...)`: either, both, or a tensor to match."""
    for arg in args:
        if isinstance(arg, TensorBase):
            device, dtype = devices.of(arg._array), dtypes.FROM_NUMPY[arg._array.dtype]
        elif isinstance(arg, (dtypes.dtype, type)):
            dtype = arg
        elif arg is not None:
            device = arg
    return device, dtype


def to(
    input: Tensor,
    *args: Any,
    device: devices.DeviceLike = None,
    dtype: dtypes.dtype | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: layouts.memory_format | None = None,
) -> Tensor:
    """This tensor on the given device and in the given dtype; itself if nothing changes and `copy` is false."""
    if len(args) > 1 and isinstance(args[-1], bool):  # non_blocking, and perhaps copy, by position
        flags = [arg for arg in args if isinstance(arg, bool)]
        args, copy = args[: -len(flags)], copy or flags[1:] == [True]
    device, dtype = destination(args, device, dtype)
    result = input
    if dtype is not None and (target := dtypes.to_numpy(dtype)) != input._array.dtype:
        result = adjoints.cast(result, target)
    if device is not None and (to_host := devices.library(device) is np) != devices.on_host(input._array):
        result = adjoints.to_cpu(result) if to_host else adjoints.to_gpu(result)
    if memory_format is not None:  # by itself it makes a copy only to or from channels last, as in PyTorch
        is_reordered = memory_format is layouts.channels_last or input.is_contiguous(layouts.channels_last)
        result = layouts.laid_out(result, memory_format) if result is not input or copy or is_reordered else input
    return input.clone() if copy and result is input else result


def in_float32(function: F) -> F:
    """Make `function` work in float32 when it is given float16, whose sums overflow at 65,504, and round once."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (interceptor := this_thread.interceptor) is not None and not in_array_mode():  # the whole call is one event
            return interceptor(widening, args, kwargs)
        first = args[0] if args else None
        if getattr(first._array if isinstance(first, TensorBase) else first, "itemsize", 2) != 2:  # the usual case
            return function(*args, **kwargs) if kwargs else function(*args)
        return widening(*args, **kwargs)

    def widening(*args: Any, **kwargs: Any) -> Any:
        found = {_dtype_of(arg) for arg in (*args, *kwargs.values())}
        if {dtype for dtype in found if dtype is not None and dtype.kind == "f"} != {_HALF}:
            return function(*args, **kwargs)
        result = function(*map(_widened, args), **{name: _widened(arg) for name, arg in kwargs.items()})
        return adjoints.cast(result, _HALF)

    return cast(F, call)


def _dtype_of(value: Any) -> np.dtype | None:
    return array_of(value).dtype if hasattr(value, "ndim") else None


def _widened(value: Any) -> Any:
    return adjoints.cast(value, _SINGLE) if _dtype_of(value) == _HALF else value
