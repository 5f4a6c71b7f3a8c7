"""The kinds of Python object whose behaviour the guards can vouch for."""

from __future__ import annotations

import abc
import argparse
import builtins
import collections
import contextlib
import enum
import functools
import sys
import types
import typing
from typing import Any

import numpy as np

from microtorch.arrays import devices, dtypes
from microtorch.arrays.stream import Generator

CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
DEFINITIONS = (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType)
# Python's own classes whose instances hold nothing but items and attributes
PLAIN_BASES = (
    *CONTAINERS, object, abc.ABC, typing.Generic, types.SimpleNamespace, collections.OrderedDict,
    collections.defaultdict, argparse.Namespace, argparse._AttributeHolder, contextlib.nullcontext,
    contextlib.AbstractContextManager, contextlib.AbstractAsyncContextManager,
)  # fmt: skip

_FIXED = (type(None), bool, type(...), dtypes.dtype, Generator, enum.Enum, np.ufunc)
_VALUES = (int, str, bytes, range, slice, complex, devices.device, np.dtype, np.generic)
_PURE_BUILTINS = """abs all any bool callable dict divmod enumerate filter float frozenset getattr hasattr int
isinstance issubclass iter len list map max min next pow range reversed round set setattr slice sorted str sum super
tuple type vars zip"""
_PURE_FUNCTIONS = (functools.partial, functools.reduce, *(getattr(builtins, name) for name in _PURE_BUILTINS.split()))
_PURE_IDS = frozenset(map(id, _PURE_FUNCTIONS))
_PURE_MODULES = ("math", "_operator", "itertools")
_NUMPY_CALLABLES = ("function", "builtin_function_or_method", "_ArrayFunctionDispatcher", "type")
_NUMPY_FILES_AND_SETTINGS = ("save", "load", "from", "gen", "get", "set", "show", "info", "memmap", "print", "err")
_OURS_WITH_SIDE_EFFECTS = tuple(
    f"microtorch.{name}"
    for name in (
        "arrays.threads",
        "serialization",
        "viz",
        "tensors.printing",
        "distributed",
        "nn.parallel",
        "utils",
        "testing",
        "cuda",
    )
)
_IMMUTABLE_TYPE_FLAG = 1 << 8  # set on classes that are written in C


def is_fixed(value: Any) -> bool:
    """Whether being this very object is all that matters about `value`."""
    return isinstance(value, _FIXED) or type(value) is object or id(value) in _PURE_IDS or _is_pure_numpy(value)


def is_value(value: Any) -> bool:
    """Whether any equal object of the same type would do as well as `value`."""
    return type(value) in (float, devices.device) or (isinstance(value, _VALUES) and not hasattr(value, "__dict__"))


def is_pure_builtin(builtin: Any) -> bool:
    """Whether calling `builtin` does nothing but give a result that its arguments decide."""
    return id(builtin) in _PURE_IDS or (isinstance(builtin, type) and issubclass(builtin, BaseException))


def is_from_pure_module(definition: Any) -> bool:
    """Whether a function or class belongs to a module such as `math`."""
    return getattr(definition, "__module__", None) in _PURE_MODULES


def is_ours(definition: Any) -> bool:
    """Whether a function or class belongs to microtorch."""
    return str(getattr(definition, "__module__", "")).partition(".")[0] == "microtorch"


def has_side_effects(definition: Any) -> bool:
    """Whether a function or class belongs to a part of microtorch that does more than compute."""
    return is_ours(definition) and definition.__module__.startswith(_OURS_WITH_SIDE_EFFECTS)


def is_trusted_module(name: str) -> bool:
    """Whether the module called `name` holds no settings of the user's."""
    return name.partition(".")[0] in ("torch", "microtorch", "math")


def is_known_class(cls: type) -> bool:
    """Whether the methods of `cls` itself need no guards."""
    return cls in PLAIN_BASES or is_ours(cls) or cls.__module__ == "collections.abc"


def is_opaque_class(cls: type) -> bool:
    """Whether the methods of `cls` run unwatched: it is Python's, NumPy's, or written in C."""
    package = cls.__module__.partition(".")[0]
    return bool(cls.__flags__ & _IMMUTABLE_TYPE_FLAG) or package == "numpy" or package in sys.stdlib_module_names


def _is_pure_numpy(value: Any) -> bool:
    """Whether `value` is one of NumPy's top-level functions, other than those for files and settings."""
    return (
        type(value).__name__ in _NUMPY_CALLABLES
        and value.__module__ == "numpy"
        and not value.__name__.startswith(_NUMPY_FILES_AND_SETTINGS)
    )
