"""The plumbing of calls to ops: keywords, defaults and the kinds of argument allowed."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from microtorch.arrays import devices, errors
from microtorch.arrays.quiet import on_arrays
from microtorch.engine.graph import Op
from microtorch.engine.tensor_base import TensorBase

F = TypeVar("F", bound=Callable[..., Any])

PLAIN = frozenset({float, int, bool, str, tuple, type(None)})
_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}


def names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names of a function's positional parameters."""
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def describe(forward: Callable[..., Any], rules: dict[str, Any]) -> Op:
    """Read from the parameter names of `forward` and of its rules what each rule wants saved."""
    offered, described, saves_values = [*names(forward), "out", "input_shape"], [], False
    for input, rule in rules.items():
        wanted = () if rule is None else names(rule)[1:]
        if unknown := [name for name in (input, *wanted) if name not in offered]:
            raise TypeError(f"the rules of {forward.__name__} name {unknown}, but can only name {offered}")
        if rule is not None:
            pick = _picker([offered.index(name) for name in wanted])
            described.append((offered.index(input), rule, pick, "input_shape" in wanted))
            saves_values |= any(name == "out" or name in rules for name in wanted)
    return Op(forward.__name__.strip("_"), described, saves_values)


def _picker(positions: list[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def binder(function: Callable[..., Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, ...]]:
    """A function that lays out a call to `function` by position, like `Signature.bind` but ten times faster."""
    parameters = names(function)
    defaults = dict(zip(parameters[::-1], (function.__defaults__ or ())[::-1]))
    name = function.__name__.strip("_")

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if "dim" in parameters:
            kwargs = _respelt(kwargs)
        for parameter in parameters[len(args) :]:
            if parameter not in kwargs and parameter not in defaults:
                raise TypeError(f"{name}() is missing its argument {parameter!r}")
            args += (kwargs.pop(parameter) if parameter in kwargs else defaults[parameter],)
        if kwargs or len(args) > len(parameters):
            extra = f"an unexpected keyword argument {next(iter(kwargs))!r}" if kwargs else f"{len(args)} arguments"
            raise TypeError(f"{name}() takes ({', '.join(parameters)}), but got {extra}")
        return args

    return bind


def composite(function: F) -> F:
    """Mark a public function that is built from ops. It needs a tensor, and takes `axis=` and `keepdims=` too."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if args and not isinstance(args[0], TensorBase) and not on_arrays.get():
            raise errors.not_a_tensor(function.__name__, args[0])
        return function(*args, **_respelt(kwargs)) if kwargs else function(*args)

    return cast(F, call)


def _respelt(kwargs: dict[str, Any]) -> dict[str, Any]:
    if "axis" in kwargs or "keepdims" in kwargs:
        return {_NUMPY_SPELLINGS.get(key, key): value for key, value in kwargs.items()}
    return kwargs


def array_of(value: Any) -> Any:
    """The array inside a tensor; anything else as it is."""
    return value._array if isinstance(value, TensorBase) else value


def as_array(value: Any) -> Any:
    """`value`, with a NumPy scalar made into a 0-d array. A scalar could not be changed in place."""
    return np.asarray(value) if isinstance(value, np.generic) else value


def plain(name: str, value: Any) -> Any:
    """An argument that is not a tensor. A NumPy scalar counts as a Python number, so it never widens a dtype."""
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "__array__"):
        raise errors.not_a_tensor(name, value)
    return value


def all_on_gpu(name: str, args: Sequence[Any]) -> list[Any]:
    """Arguments from both devices. As in PyTorch, only a 0-d tensor may cross over by itself."""
    if any(isinstance(arg, TensorBase) and type(arg._array) is np.ndarray and arg._array.ndim for arg in args):
        raise devices.mismatch(name)
    return [cast(Any, arg).cuda() if isinstance(arg, TensorBase) else arg for arg in args]
