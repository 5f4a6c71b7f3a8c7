"""Everything that a function's lines can reach, written down as Python statements that check it is still so.

The walk starts from the arguments, the closure and the globals that those lines name, and follows the attributes
that they name. It knows a fixed set of kinds of object. Anything else might do or be anything, so it refuses.
"""

from __future__ import annotations

import abc
import argparse
import builtins
import collections
import enum
import functools
import inspect
import keyword
import operator
import sys
import types
import typing
from dataclasses import dataclass
from typing import Any

import numpy as np

from microtorch.arrays import devices, dtypes
from microtorch.arrays.stream import Generator
from microtorch.compiler.program import Refusal
from microtorch.compiler.snapshot import ABSENT, Snapshot
from microtorch.compiler.watching import Watcher, author
from microtorch.engine.graph import Op
from microtorch.nn import Module, Parameter
from microtorch.optim import Optimizer
from microtorch.tensors import Tensor

_MOST_GUARDS = 50_000
_LARGEST_ARRAY = 2**20  # bytes that we will compare at each call
_PURE = """abs all any bool dict divmod enumerate filter float frozenset getattr hasattr int isinstance issubclass len list
map max min pow range reversed round set setattr slice sorted str sum super tuple type vars zip iter next callable"""
_PURE_FUNCTIONS = {id(getattr(builtins, name)) for name in _PURE.split()} | set(
    map(id, (functools.partial, functools.reduce))
)
_PURE_MODULES = ("math", "_operator", "itertools")
_VALUES = (int, str, bytes, range, slice, complex, devices.device, np.dtype, np.generic)  # equal means the same
_FIXED = (type(None), bool, type(...), dtypes.dtype, Generator, enum.Enum, np.ufunc)  # it is that object, or it is not
_PLAIN_BASES = (
    object,
    dict,
    list,
    tuple,
    set,
    frozenset,
    abc.ABC,
    typing.Generic,
    types.SimpleNamespace,
    argparse.Namespace,
    argparse._AttributeHolder,
    collections.OrderedDict,
    collections.defaultdict,
    collections.deque,
)
_NUMPY_IO = ("save", "load", "from", "gen", "get", "set", "show", "info", "memmap", "print", "err")
_MODULE_TABLES = ("_children", "_forward_hooks", "_forward_pre_hooks")
_LEAVES_ARRAY = {"tofile", "dump", "ctypes", "base"}


@dataclass
class Found:
    """A tensor that the function can reach, and the variable that holds it once the guards have run."""

    tensor: Tensor
    variable: str
    label: str


class Guards:
    """`lines` of Python that return a reason unless the world is as it is now. They need the names in `scope`."""

    def __init__(self, watcher: Watcher, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.watcher, self.snapshot = watcher, Snapshot()
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {"is_": operator.is_}
        self.tensors: dict[int, Found] = {}
        self.rates: list[tuple[dict[str, Any], str]] = []  # each parameter group, and the variable for its lr
        self._seen: dict[int, tuple[str, Any]] = {}
        self._groups: set[int] = set()
        self._code: set[int] = set()
        self._container(args, "args", "args")
        self._container(kwargs, "kwargs", "kwargs")
        self.walk(function, self.constant(function), getattr(function, "__name__", "model"))
        for (_, name), scope in list(watcher.globals.items()):
            self._global(scope, name)
        for name in watcher.imports:
            if name.partition(".")[0] not in ("torch", "microtorch", "math"):
                raise Refusal(f"it imports {name}")

    def constant(self, value: Any) -> str:
        """A name by which the lines can refer to `value`."""
        name = f"c{len(self.scope)}"
        self.scope[name] = value
        return name

    def require(self, condition: str, label: str) -> None:
        if len(self.lines) > _MOST_GUARDS:
            raise Refusal(f"it can reach more than {_MOST_GUARDS:,} Python values, such as {label}")
        self.lines.append(f"if not ({condition}): return {self.constant(Miss(f'{label} keeps changing'))}")

    def variable(self, source: str) -> str:
        if source.isidentifier():
            return source
        self.lines.append(f"v{len(self.lines)} = {source}")
        return f"v{len(self.lines) - 1}"

    def variable_of(self, value: Any) -> str | None:
        """The variable that holds `value`, if the walk has met it."""
        return self._seen[id(value)][0] if id(value) in self._seen else None

    def explains(self, code: types.CodeType) -> bool:
        """Whether `code` belongs to a function that the walk met, or is defined within code that has run."""
        return id(code) in self._code or any(
            inner is code for outer in self.watcher.user_code.values() for inner in outer.co_consts
        )

    def walk(self, value: Any, source: str, label: str) -> None:
        """Guard `value`, which the expression `source` gives, and all that can be reached from it."""
        kind = type(value)
        if isinstance(value, _FIXED) or kind is object or id(value) in _PURE_FUNCTIONS or _is_pure_numpy(value):
            return self.require(f"{source} is {self.constant(value)}", label)
        if kind is float or (isinstance(value, _VALUES) and not hasattr(value, "__dict__")) or kind is devices.device:
            name, known = self.variable(source), self.constant(value)
            same = (
                f"repr({name}) == {repr(value)!r}"
                if isinstance(value, (float, np.generic, slice, complex)) and not value
                else f"{name} == {known}"
            )
            return self.require(f"{name} is {known} or (type({name}) is {self.constant(kind)} and {same})", label)
        if id(value) in self._seen and kind is not tuple:
            return self.require(f"{source} is {self._seen[id(value)][0]}", label)
        name = self.variable(source)
        self._seen[id(value)] = name, value
        if isinstance(value, Tensor):
            self._tensor(value, name, label)
        elif isinstance(value, np.ndarray):
            self._array(value, name, label)
        elif isinstance(value, (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType)):
            self.require(f"{name} is {self.constant(value)}", label)
            self._definition(value, name, label)
        else:
            self.require(f"type({name}) is {self.constant(kind)}", label)
            self._instance(value, name, label)

    def _global(self, scope: dict[str, Any], name: str) -> None:
        self.snapshot.key(scope, name, name)
        if name in scope:
            return self.walk(scope[name], f"{self.constant(scope)}[{name!r}]", name)
        self.require(f"{name!r} not in {self.constant(scope)}", name)
        builtin = getattr(builtins, name, None)
        if (
            builtin is not None
            and id(builtin) not in _PURE_FUNCTIONS
            and not (isinstance(builtin, type) and issubclass(builtin, BaseException))
        ):
            raise Refusal(f"it calls {name}()")

    def _tensor(self, tensor: Tensor, name: str, label: str) -> None:
        node = tensor._current_node()
        if not devices.on_host(tensor._array):
            raise Refusal(f"{label} is on the GPU, and only the CPU is compiled for")
        if node is not None and (node.op is not None or node.hooks):
            raise Refusal(f"{label} has {'a hook' if node.hooks else 'a graph behind it'}")
        self.tensors[id(tensor)] = Found(tensor, name, label)
        self.require(
            f"{name} is {self.constant(tensor)}"
            if isinstance(tensor, Parameter)
            else f"type({name}) is {self.constant(type(tensor))}",
            label,
        )
        if node is None:
            self.require(
                f"{name}._node is None and ({name}._base is None or {name}._base._node is None)",
                f"{label}.requires_grad",
            )
        else:
            self.require(
                f"(node := {name}._node) is not None and node.op is None and not node.hooks", f"{label}.requires_grad"
            )
            self.snapshot.attribute(node, "hooks", f"the hooks of {label}")
        for attribute in ("_node", "_base"):
            self.snapshot.attribute(tensor, attribute, f"{label}.requires_grad")
        self.snapshot.container(vars(tensor), label)
        if type(tensor) not in (Tensor, Parameter):
            self._definition(type(tensor), self.constant(type(tensor)), label)
        for attribute in vars(tensor):
            if (
                self.watcher.reads_any_attribute
                and attribute != "_frozen_leaf"
                or attribute in self.watcher.user_attributes
            ):
                self.walk(vars(tensor)[attribute], f"{name}.__dict__[{attribute!r}]", f"{label}.{attribute}")
        if self.watcher.reads_any_attribute:
            self.require(f"len({name}.__dict__) == {len(vars(tensor))}", label)

    def _array(self, array: np.ndarray, name: str, label: str) -> None:
        if (
            array.nbytes > _LARGEST_ARRAY
            or array.dtype.hasobject
            or type(array) is not np.ndarray
            or _LEAVES_ARRAY & self.watcher.user_attributes
        ):
            raise Refusal(f"it reads the NumPy array {label}, which cannot be watched for changes: make a tensor of it")
        self.snapshot.array(array, label)
        facts = self.constant((np.ndarray, array.shape, array.strides, array.dtype, array.tobytes()))
        self.require(f"(type({name}), {name}.shape, {name}.strides, {name}.dtype, {name}.tobytes()) == {facts}", label)

    def _definition(self, value: Any, name: str, label: str) -> None:
        """A module, class or function."""
        if isinstance(value, types.ModuleType):
            if self.watcher.reads_any_attribute and not _is_trusted(value):
                raise Refusal(f"it may read any name of the module {value.__name__}")
            for attribute in sorted(self.watcher.user_attributes):
                self.snapshot.key(vars(value), attribute, f"{label}.{attribute}")
                if attribute in vars(value) or (_is_trusted(value) and attribute in dir(value)):
                    self.walk(getattr(value, attribute), f"{name}.{attribute}", f"{label}.{attribute}")
        elif isinstance(value, type):
            if not issubclass(value, (np.generic, BaseException, enum.Enum)) and value.__module__ not in _PURE_MODULES:
                self._class(value, name, label)
        elif isinstance(value, types.FunctionType) and author(value.__code__, value.__globals__) != "foreign":
            self._function(value, name, label)
        elif getattr(value, "__module__", None) not in _PURE_MODULES:
            raise Refusal(f"it calls {label}, which may have side effects or vary from call to call")

    def _function(self, function: types.FunctionType, name: str, label: str) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        if author(function.__code__, function.__globals__) != "user":
            if function.__module__.startswith(_IMPURE):
                raise Refusal(f"it calls {label}, which has side effects")
            # One of ours, which may wrap the user's: a function under no_grad, say, or an op and its rules.
            held = [cell.cell_contents for cell in cells.values()]
            rules = [rule[1] for op in held if isinstance(op, Op) for rule in op.rules]
            for inner in (getattr(function, "__wrapped__", None), *rules):
                if inner is not None and not (
                    inspect.isfunction(inner) and _is_ours(inner) and not hasattr(inner, "__wrapped__")
                ):
                    self.walk(inner, self.constant(inner), label)
            return
        self._code.add(id(function.__code__))
        if id(function.__code__) not in self.watcher.user_code:
            return  # it has never run, and a dry run stops if it starts to
        self.require(f"{name}.__code__ is {self.constant(function.__code__)}", label)
        for variable, cell in cells.items():
            self.snapshot.attribute(cell, "cell_contents", variable)
            if _contents(cell) is not ABSENT:
                self.walk(cell.cell_contents, f"{self.constant(cell)}.cell_contents", variable)
        for attribute in ("__defaults__", "__kwdefaults__"):
            if getattr(function, attribute):
                self.walk(getattr(function, attribute), f"{name}.{attribute}", f"the defaults of {label}")
        self._attributes(function, name, label, self.watcher.reads_any_attribute)

    def _class(self, cls: type, name: str, label: str) -> None:
        for owner in cls.__mro__:
            if _is_ours(owner) and owner.__module__.startswith(_IMPURE):
                raise Refusal(f"it uses {label}, a {cls.__name__}, which has side effects")
            if (
                owner in _PLAIN_BASES
                or _is_ours(owner)
                or owner.__module__ in ("collections.abc", "microtorch.engine.tensor_base")
            ):
                continue
            if owner.__flags__ & 256 or owner.__module__.partition(".")[0] in {
                *sys.stdlib_module_names,
                "numpy",
            }:  # immutable: written in C
                raise Refusal(f"it uses {label}, a {cls.__name__}, whose state and side effects cannot be seen")
            self.snapshot.namespace(owner, label)
            self.require(f"len({self.constant(vars(owner))}) == {len(vars(owner))}", label)
            for attribute, member in vars(owner).items():
                functions = [member, *(getattr(member, part, None) for part in ("__func__", "fget", "fset", "func"))]
                ran = [
                    one
                    for one in functions
                    if inspect.isfunction(one) and id(inspect.unwrap(one).__code__) in self.watcher.user_code
                ]
                is_data = not hasattr(type(member), "__get__") and not attribute.startswith(("__", "_abc_"))
                is_named = attribute in self.watcher.attributes or self.watcher.reads_any_attribute
                source = f"{self.constant(vars(owner))}[{attribute!r}]"
                if is_data and is_named:
                    self.walk(member, source, f"{owner.__name__}.{attribute}")
                elif ran or is_named:
                    self.require(f"{source} is {self.constant(member)}", f"{owner.__name__}.{attribute}")
                    wrapped = [member.__func__] if isinstance(member, (staticmethod, classmethod)) else []
                    opaque = [member] if callable(member) and not wrapped and not attribute.startswith("__") else []
                    for function in (*ran, *wrapped, *opaque) if not attribute.startswith("__") else ran:
                        self.walk(function, self.constant(function), f"{owner.__name__}.{attribute}")

    def _instance(self, value: Any, name: str, label: str) -> None:
        if isinstance(value, (types.MethodType, functools.partial)):
            for part in (
                ("__self__", "__func__") if isinstance(value, types.MethodType) else ("func", "args", "keywords")
            ):
                self.walk(getattr(value, part), f"{name}.{part}", label)
            return
        if id(type(value)) not in self._seen:
            self._seen[id(type(value))] = self.constant(type(value)), type(value)
            self._class(type(value), self.constant(type(value)), label)
        if isinstance(value, Optimizer):
            self._groups |= set(map(id, value.param_groups))
        if isinstance(value, (dict, list, tuple, set, frozenset, collections.deque)):
            self._container(value, name, label)
        is_open = self.watcher.reads_any_attribute or type(value) in self.watcher.open_classes
        self._attributes(value, name, label, is_open)
        for owner in type(value).__mro__:
            for attribute, member in vars(owner).items():
                if (
                    isinstance(member, types.MemberDescriptorType)
                    and owner not in _PLAIN_BASES
                    and (is_open or attribute in self.watcher.attributes)
                ):
                    self.snapshot.attribute(value, attribute, f"{label}.{attribute}")
                    self.walk(
                        getattr(value, attribute, None), f"getattr({name}, {attribute!r}, None)", f"{label}.{attribute}"
                    )

    def _attributes(self, value: Any, name: str, label: str, is_open: bool) -> None:
        own = getattr(value, "__dict__", None)
        if own is None:
            return
        self.snapshot.container(own, label)
        self.require(f"len({name}.__dict__) == {len(own)}", label)
        for attribute, member in own.items():
            if isinstance(value, Module) and attribute in _MODULE_TABLES and not member:  # always dicts, mostly empty
                self.snapshot.container(member, label)
                self.require(f"not {name}.{attribute}", f"{label}.{attribute}")
            elif is_open or attribute in self.watcher.attributes:
                is_plain = (
                    attribute.isidentifier()
                    and not hasattr(type(value), attribute)
                    and not keyword.iskeyword(attribute)
                )
                self.walk(
                    member,
                    f"{name}.{attribute}" if is_plain else f"{name}.__dict__[{attribute!r}]",
                    f"{label}.{attribute}",
                )

    def _container(self, value: Any, name: str, label: str) -> None:
        if not isinstance(value, (tuple, frozenset)):
            self.snapshot.container(value, label)
        if not value:
            return self.require(f"not {name}", label)
        if isinstance(value, (set, frozenset, dict)):
            keys = self.constant(list(value))
            if all(type(key) is str for key in value):
                self.require(f"[*{name}] == {keys}", label)
            else:
                self.require(f"len({name}) == {len(value)} and all(map(is_, {name}, {keys}))", label)
                self.walk(self.scope[keys], keys, f"the keys of {label}")
        else:
            self.require(f"len({name}) == {len(value)}", label)
        items = (
            dict.items(value)
            if isinstance(value, dict)
            else ()
            if isinstance(value, (set, frozenset))
            else enumerate(value)
        )
        for key, item in items:
            source = f"{name}[{key!r}]" if type(key) in (str, int) else f"{name}[{self.constant(key)}]"
            if id(value) in self._groups and key == "lr" and isinstance(item, float):
                self.rates.append((value, rate := self.variable(source)))
                self.require(f"isinstance({rate}, float)", label)
            else:
                self.walk(item, source, f"{label}[{key!r}]" if type(key) in (str, int) else f"{label}[...]")


@dataclass(frozen=True)
class Miss:
    """What a replay returns instead of a result when it does not apply."""

    reason: str


_IMPURE = (
    "microtorch.threads",
    "microtorch.serialization",
    "microtorch.viz",
    "microtorch.printing",
    "microtorch.distributed",
    "microtorch.nn.parallel",
    "microtorch.utils",
    "microtorch.testing",
    "microtorch.cuda",
)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _is_pure_numpy(value: Any) -> bool:
    """Whether `value` is one of NumPy's top-level functions, other than those for files and settings."""
    return (
        callable(value)
        and getattr(type(value), "__name__", "")
        in ("function", "builtin_function_or_method", "_ArrayFunctionDispatcher", "type")
        and value.__module__ == "numpy"
        and not value.__name__.startswith(_NUMPY_IO)
    )


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "microtorch"


def _is_trusted(module: types.ModuleType) -> bool:
    return module.__name__.partition(".")[0] in ("microtorch", "math")
