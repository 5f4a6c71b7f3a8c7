"""Everything that a function's lines can reach, as conditions that it is still so.

The walk starts from the arguments, the closure and the globals that those lines name, and follows the attributes
that they name. It knows a fixed set of kinds of object. Anything else might do or be anything, so it refuses.

Throughout, `source` is an expression that gives the value at each call, `name` is a variable that holds it, and
`label` is what a warning calls it.
"""

from __future__ import annotations

import argparse
import builtins
import enum
import functools
import inspect
import keyword
import types
from dataclasses import dataclass
from typing import Any

import numpy as np

from microtorch.arrays import devices
from microtorch.compiler import kinds
from microtorch.compiler.conditions import Conditions
from microtorch.compiler.program import Refusal
from microtorch.compiler.snapshot import ABSENT, Snapshot
from microtorch.compiler.watching import Watcher, author
from microtorch.engine.op import Op
from microtorch.nn import Module, Parameter
from microtorch.nn.modules.members import blank
from microtorch.optim import Optimizer
from microtorch.tensors import Tensor

_LARGEST_ARRAY = 2**20  # bytes that we will compare at each call
_LEAVES_ARRAY = {"tofile", "dump", "ctypes", "base"}  # these attributes reach beyond an array's own values
_ABOUT_STORAGE = {"data_ptr", "storage_offset", "_base", "_version"}  # a tracer would answer for itself
_MODULE_TABLES = (*blank(), "_forward_hooks", "_forward_pre_hooks")  # always containers, and mostly empty


@dataclass
class Found:
    """A tensor that the function can reach, and the variable that holds it once the guards have run."""

    tensor: Tensor
    variable: str
    label: str


class Guards(Conditions):
    """The conditions under which `function(*args, **kwargs)` reads what it would read now."""

    def __init__(self, watcher: Watcher, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.watcher, self.snapshot = watcher, Snapshot()
        self.tensors: dict[int, Found] = {}
        self.arrays: list[np.ndarray] = []  # the NumPy arrays that it can reach
        self.rates: list[tuple[dict[str, Any], str]] = []  # each parameter group, and the variable for its lr
        self._seen: dict[int, tuple[str, Any]] = {}  # holding each value stops another from taking its id
        self._parameter_groups: set[int] = set()
        self._code: set[int] = set()
        self._namespaces: list[tuple[Any, str, str]] = []
        self._container(args, "args", "args")
        self._container(kwargs, "kwargs", "kwargs")
        self.walk(function, self.constant(function), getattr(function, "__name__", "model"))
        for (_, name), scope in list(watcher.globals.items()):
            self._global(scope, name)
        if len(self._namespaces) > 1 or watcher.makes_text:
            # Comparing or printing a namespace reads all its attributes, with no line that names them.
            for namespace in self._namespaces:
                self._attributes(*namespace, is_open=True)
        for name in watcher.imports:
            if not kinds.is_trusted_module(name):
                raise Refusal(f"it imports {name}")
        if asked := _ABOUT_STORAGE & watcher.user_attributes:
            raise Refusal(f"it reads {min(asked)}")
        if watcher.compares_identities:
            objects = [name for name, value in self._seen.values() if type(value) is not tuple]
            self.require_distinct(objects, "which objects are the same")

    def variable_of(self, value: Any) -> str | None:
        """The variable that holds `value`, if the walk has met it."""
        return self._seen[id(value)][0] if id(value) in self._seen else None

    def found(self, tensor: Any) -> Found:
        """Where the walk met `tensor`."""
        if id(tensor) not in self.tensors:
            raise Refusal("it uses a tensor that was reached in a way that cannot be followed")
        return self.tensors[id(tensor)]

    def explains(self, code: types.CodeType) -> bool:
        """Whether `code` belongs to a function that the walk met, or is defined within code that has run."""
        nested = (inner for outer in self.watcher.user_code.values() for inner in outer.co_consts)
        return id(code) in self._code or any(inner is code for inner in nested)

    def walk(self, value: Any, source: str, label: str) -> None:
        """Guard `value`, and all that can be reached from it."""
        if kinds.is_fixed(value):
            self.require_same(source, value, label)
        elif kinds.is_value(value):
            self._value(value, self.variable(source), label)
        elif id(value) in self._seen and type(value) is not tuple:
            self.require(f"{source} is {self.variable_of(value)}", label)
        else:
            self._object(value, self.variable(source), label)

    def _value(self, value: Any, name: str, label: str) -> None:
        known = self.constant(value)
        may_be_signed_zero = isinstance(value, (float, np.generic, complex)) and not value
        same = f"repr({name}) == {repr(value)!r}" if may_be_signed_zero else f"{name} == {known}"
        self.require(f"{name} is {known} or (type({name}) is {self.constant(type(value))} and {same})", label)

    def _object(self, value: Any, name: str, label: str) -> None:
        self._seen[id(value)] = name, value
        if isinstance(value, Tensor):
            self._tensor(value, name, label)
        elif isinstance(value, np.ndarray):
            self._array(value, name, label)
        elif isinstance(value, kinds.DEFINITIONS):
            self.require_same(name, value, label)
            self._definition(value, name, label)
        else:
            self.require_same(f"type({name})", type(value), label)
            self._instance(value, name, label)

    def _global(self, scope: dict[str, Any], name: str) -> None:
        self.snapshot.key(scope, name, name)
        if name in scope:
            self.walk(scope[name], f"{self.constant(scope)}[{name!r}]", name)
        elif hasattr(builtins, name) and not kinds.is_pure_builtin(getattr(builtins, name)):
            raise Refusal(f"it calls {name}()")
        else:
            self.require(f"{name!r} not in {self.constant(scope)}", name)

    # Tensors and arrays

    def _tensor(self, tensor: Tensor, name: str, label: str) -> None:
        if not devices.on_host(tensor._array):
            raise Refusal(f"{label} is on the GPU, and only the CPU is compiled for")
        self.tensors[id(tensor)] = Found(tensor, name, label)
        if isinstance(tensor, Parameter):
            self.require_same(name, tensor, label)
        else:
            self.require_same(f"type({name})", type(tensor), label)
        self._place_in_graph(tensor, name, label)
        if type(tensor) not in (Tensor, Parameter):
            self._class(type(tensor), label)

        self.snapshot.container(vars(tensor), label)
        is_open = self.watcher.reads_any_attribute
        for attribute, member in vars(tensor).items():
            if attribute in self.watcher.user_attributes or (is_open and attribute != "_frozen_leaf"):
                self.walk(member, f"{name}.__dict__[{attribute!r}]", f"{label}.{attribute}")
        if is_open:
            self.require(f"len({name}.__dict__) == {len(vars(tensor))}", label)

    def _place_in_graph(self, tensor: Tensor, name: str, label: str) -> None:
        node = tensor._current_node()
        if node is None:
            condition = f"{name}._node is None and ({name}._base is None or {name}._base._node is None)"
        elif node.hooks or node.op is not None:
            raise Refusal(f"{label} has {'a hook' if node.hooks else 'a graph behind it'}")
        else:
            condition = f"(node := {name}._node) is not None and node.op is None and not node.hooks"
            self.snapshot.attribute(node, "hooks", f"the hooks of {label}")
        self.require(condition, f"{label}.requires_grad")
        for attribute in ("_node", "_base"):
            self.snapshot.attribute(tensor, attribute, f"{label}.requires_grad")

    def _array(self, array: np.ndarray, name: str, label: str) -> None:
        is_plain = type(array) is np.ndarray and not array.dtype.hasobject
        if not is_plain or array.nbytes > _LARGEST_ARRAY or _LEAVES_ARRAY & self.watcher.user_attributes:
            raise Refusal(f"it reads the NumPy array {label}, which cannot be watched for changes: make a tensor of it")
        self.arrays.append(array)
        self.snapshot.array(array, label)
        facts = self.constant((np.ndarray, array.shape, array.strides, array.dtype, array.tobytes()))
        self.require(f"(type({name}), {name}.shape, {name}.strides, {name}.dtype, {name}.tobytes()) == {facts}", label)

    # Modules, functions and classes

    def _definition(self, value: Any, name: str, label: str) -> None:
        if isinstance(value, types.ModuleType):
            self._module(value, name, label)
        elif kinds.is_from_pure_module(value):
            return
        elif isinstance(value, type):
            if not issubclass(value, (np.generic, BaseException, enum.Enum)):
                self._class(value, label)
        elif not inspect.isfunction(value) or (writer := author(value.__code__, value.__globals__)) == "foreign":
            raise Refusal(f"it calls {label}, which may have side effects or vary from call to call")
        elif writer == "user":
            self._users_function(value, name, label)
        else:
            self._our_function(value, label)

    def _module(self, module: types.ModuleType, name: str, label: str) -> None:
        is_trusted = kinds.is_trusted_module(module.__name__)
        if self.watcher.reads_any_attribute and not is_trusted:
            raise Refusal(f"it may read any name of the module {module.__name__}")
        for attribute in sorted(self.watcher.user_attributes):
            self.snapshot.key(vars(module), attribute, f"{label}.{attribute}")
            if attribute in vars(module) or (is_trusted and attribute in dir(module)):
                self.walk(getattr(module, attribute), f"{name}.{attribute}", f"{label}.{attribute}")

    def _our_function(self, function: types.FunctionType, label: str) -> None:
        """It may wrap one of the user's: a function under no_grad, say, or an op and its rules."""
        if kinds.has_side_effects(function):
            raise Refusal(f"it calls {label}, which has side effects")
        held = [cell.cell_contents for cell in function.__closure__ or ()]
        rules = [rule.function for op in held if isinstance(op, Op) for rule in op.rules]
        for inner in (getattr(function, "__wrapped__", None), *rules):
            is_wholly_ours = inspect.isfunction(inner) and kinds.is_ours(inner) and not hasattr(inner, "__wrapped__")
            if inner is not None and not is_wholly_ours:
                self.walk(inner, self.constant(inner), label)

    def _users_function(self, function: types.FunctionType, name: str, label: str) -> None:
        code = function.__code__
        self._code.add(id(code))
        if id(code) not in self.watcher.user_code:
            return  # it has never run, and a dry run stops if it starts to
        self.require_same(f"{name}.__code__", code, label)
        for variable, cell in zip(code.co_freevars, function.__closure__ or ()):
            self.snapshot.attribute(cell, "cell_contents", variable)
            if cell != types.CellType():  # it is not empty
                self.walk(cell.cell_contents, f"{self.constant(cell)}.cell_contents", variable)
        for attribute in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, attribute):
                self.walk(defaults, f"{name}.{attribute}", f"the defaults of {label}")
        self._attributes(function, name, label, self.watcher.reads_any_attribute)

    def _class(self, cls: type, label: str) -> None:
        for owner in cls.__mro__:
            if kinds.has_side_effects(owner):
                raise Refusal(f"it uses {label}, a {cls.__name__}, which has side effects")
            if kinds.is_known_class(owner):
                continue
            if kinds.is_opaque_class(owner):
                raise Refusal(f"it uses {label}, a {cls.__name__}, whose state and side effects cannot be seen")
            self.snapshot.namespace(owner, label)
            members = self.constant(vars(owner))
            self.require(f"len({members}) == {len(vars(owner))}", label)
            for attribute, member in vars(owner).items():
                self._class_member(attribute, member, f"{members}[{attribute!r}]", f"{owner.__name__}.{attribute}")

    def _class_member(self, attribute: str, member: Any, source: str, label: str) -> None:
        is_special = attribute.startswith(("__", "_abc_"))
        is_named = attribute in self.watcher.attributes or self.watcher.reads_any_attribute
        if is_named and not is_special and not hasattr(type(member), "__get__"):  # plain data
            return self.walk(member, source, label)
        # A method, or the functions within a property or the like
        parts = [member, *(getattr(member, part, None) for part in ("__func__", "fget", "fset", "func"))]
        functions: list[Any] = [part for part in parts if inspect.isfunction(part) and self._has_run(part)]
        if not functions and not is_named:
            return
        self.require_same(source, member, label)
        unwrapped = member.__func__ if isinstance(member, (staticmethod, classmethod)) else member
        if not is_special and callable(unwrapped) and unwrapped not in functions:
            functions.append(unwrapped)
        for function in functions:
            self.walk(function, self.constant(function), label)

    def _has_run(self, function: types.FunctionType) -> bool:
        return id(inspect.unwrap(function).__code__) in self.watcher.user_code

    # Other objects

    def _instance(self, value: Any, name: str, label: str) -> None:
        cls = type(value)
        if isinstance(value, (types.MethodType, functools.partial)):
            for part in ("__self__", "__func__") if cls is types.MethodType else ("func", "args", "keywords"):
                self.walk(getattr(value, part), f"{name}.{part}", label)
            return
        if id(cls) not in self._seen:
            self._seen[id(cls)] = self.constant(cls), cls
            self._class(cls, label)
        if isinstance(value, (types.SimpleNamespace, argparse.Namespace)):
            self._namespaces.append((value, name, label))
        if isinstance(value, Optimizer):
            self._parameter_groups.update(map(id, value.param_groups))
        if isinstance(value, kinds.CONTAINERS):
            self._container(value, name, label)
        is_open = self.watcher.reads_any_attribute or cls in self.watcher.open_classes
        self._attributes(value, name, label, is_open)
        self._slots(value, name, label, is_open)

    def _attributes(self, value: Any, name: str, label: str, is_open: bool) -> None:
        """Follow the attributes that a line names; or, if `is_open`, all of them."""
        own = getattr(value, "__dict__", None)
        if own is None:
            return
        self.snapshot.container(own, label)
        self.require(f"len({name}.__dict__) == {len(own)}", label)
        for attribute in self.watcher.user_attributes - own.keys():
            inherited = inspect.getattr_static(type(value), attribute, ABSENT)
            if inherited is not ABSENT and not hasattr(type(inherited), "__get__"):  # data that it could come to hide
                self.require(f"{attribute!r} not in {name}.__dict__", f"{label}.{attribute}")
        for attribute, member in own.items():
            is_read = is_open or attribute in self.watcher.attributes
            is_table = isinstance(value, Module) and attribute in _MODULE_TABLES
            if is_table:  # assigning a member changes these, with no line that names them
                self.snapshot.container(member, label)
            if is_table and not member and (is_read or attribute.endswith("hooks")):
                self.require(f"not {_attribute_source(value, name, attribute)}", f"{label}.{attribute}")
            elif is_read:
                self.walk(member, _attribute_source(value, name, attribute), f"{label}.{attribute}")

    def _slots(self, value: Any, name: str, label: str, is_open: bool) -> None:
        owners = [owner for owner in type(value).__mro__ if owner not in kinds.PLAIN_BASES]
        for slot, member in (item for owner in owners for item in vars(owner).items()):
            if inspect.ismemberdescriptor(member) and (is_open or slot in self.watcher.attributes):
                self.snapshot.attribute(value, slot, f"{label}.{slot}")
                self.walk(getattr(value, slot, None), f"getattr({name}, {slot!r}, None)", f"{label}.{slot}")

    def _container(self, value: Any, name: str, label: str) -> None:
        if not isinstance(value, (tuple, frozenset)):
            self.snapshot.container(value, label)
        if not value:
            self.require(f"not {name}", label)
        elif isinstance(value, (set, frozenset)):
            self._keys(list(value), name, label)
        elif isinstance(value, dict):
            self._keys(list(value), name, label)
            for key, item in dict.items(value):
                self._item(value, key, item, name, label)
        else:
            self.require(f"len({name}) == {len(value)}", label)
            for position, item in enumerate(value):
                self._item(value, position, item, name, label)

    def _keys(self, keys: list[Any], name: str, label: str) -> None:
        known = self.constant(keys)
        if all(type(key) is str for key in keys):
            self.require(f"[*{name}] == {known}", label)
        else:
            self.require(f"len({name}) == {len(keys)} and all(map(is_, {name}, {known}))", label)
            self.walk(keys, known, f"the keys of {label}")

    def _item(self, container: Any, key: Any, item: Any, name: str, label: str) -> None:
        if type(key) not in (str, int):
            self.walk(item, f"{name}[{self.constant(key)}]", f"{label}[...]")
        elif key == "lr" and id(container) in self._parameter_groups and isinstance(item, float):
            rate = self.variable(f"{name}['lr']")  # an input of the program, so any value will do
            self.rates.append((container, rate))
            self.require(f"isinstance({rate}, float)", label)
        else:
            self.walk(item, f"{name}[{key!r}]", f"{label}[{key!r}]")


def _attribute_source(value: Any, name: str, attribute: str) -> str:
    """An expression for an entry of `vars(value)`: the quick one, unless the class could intercept it."""
    is_plain = attribute.isidentifier() and not keyword.iskeyword(attribute) and not hasattr(type(value), attribute)
    return f"{name}.{attribute}" if is_plain else f"{name}.__dict__[{attribute!r}]"
