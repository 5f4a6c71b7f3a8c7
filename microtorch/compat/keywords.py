"""Keywords that most of PyTorch's top-level functions take: `out=`, `layout=`, `pin_memory=` and `memory_format=`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from microtorch.arrays import dtypes
from microtorch.compat import unsupported
from microtorch.extensions.grad_mode import is_grad_enabled
from microtorch.ops.layouts import laid_out, strided
from microtorch.tensors import Tensor

_EXTRA = frozenset({"out", "layout", "pin_memory", "memory_format"})
_FACTORIES = {
    "zeros", "ones", "empty", "full", "eye", "arange", "range", "linspace", "logspace", "rand", "randn", "randint",
    "randperm",
}  # fmt: skip


def accepting(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which is offered as `microtorch.<name>`, with those keywords."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return function(*args)
        return function(*args, **kwargs) if _EXTRA.isdisjoint(kwargs) else _in_full(name, function, *args, **kwargs)

    call.__module__, call.__qualname__ = "microtorch", name  # where pickle finds it
    return call


def _in_full(name: str, function: Any, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    if name in _FACTORIES or name.endswith("_like") or name in ("tensor", "normal"):
        kwargs.pop("pin_memory", None)  # memory is never pinned
        if (layout := kwargs.pop("layout", None)) not in (None, strided):
            raise unsupported.setting(name, "layout", layout)
    if name.endswith("_like") and args and "memory_format" in kwargs:
        format, requires_grad = kwargs.pop("memory_format"), kwargs.pop("requires_grad", False)
        made = function(laid_out(args[0].detach(), format), *args[1:], **kwargs)
        return laid_out(made, format).requires_grad_(requires_grad)
    if out is None:
        return function(*args, **kwargs)
    if name in _FACTORIES and isinstance(out, Tensor):
        kwargs = {"dtype": out.dtype, "device": out.device} | kwargs
    requires_grad, result = kwargs.pop("requires_grad", False), function(*args, **kwargs)
    results, targets = (result, out) if isinstance(result, tuple) else ((result,), (out,))
    if not isinstance(targets, (tuple, list)) or [isinstance(one, Tensor) for one in targets] != [True] * len(results):
        raise TypeError(f"{name}() needs out to be {'a tensor' if len(results) == 1 else f'{len(results)} tensors'}")
    for value, target in zip(results, targets):
        _check(name, value, target)
    for value, target in zip(results, targets):
        if target.shape != value.shape:
            target.data = target.new_empty(value.shape)
        target.copy_(value).requires_grad_(requires_grad or target.requires_grad)
    return getattr(result, "_make", tuple)(out) if isinstance(result, tuple) else out


def _check(name: str, value: Tensor, target: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name}() gives no tensor, so it takes no out")
    if is_grad_enabled() and (value.requires_grad or target.requires_grad):
        raise RuntimeError(f"{name}(): out= cannot be differentiated, but an argument requires grad: assign the result")
    if dtypes.RANK[value.dtype.kind] > dtypes.RANK[target.dtype.kind] or value.device != target.device:
        raise RuntimeError(
            f"{name}(): a {value.dtype} result on {value.device} does not fit a {target.dtype} out on {target.device}"
        )
