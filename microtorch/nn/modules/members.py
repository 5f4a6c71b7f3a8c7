"""Where a module keeps its parameters, buffers and children.

As in PyTorch, each kind has a dict in `vars(module)`, its table. Each member is also an ordinary attribute, which is
quicker to read. These functions keep the two in step.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from microtorch.nn.modules.module import Module

TABLES = {"parameter": "_parameters", "buffer": "_buffers", "module": "_modules"}
UNSAVED = "_non_persistent_buffers_set"


def blank() -> dict[str, Any]:
    """The tables of a module that has no members yet."""
    return {"_parameters": {}, "_buffers": {}, "_modules": {}, UNSAVED: set()}


def has_tables(attributes: dict[str, Any]) -> bool:
    """Whether a module's attributes include the tables. Those pickled by 0.1 are first moved to where they go now."""
    if "_parameters" not in attributes and attributes.keys() >= {"_members", "_children", "_unsaved"}:
        attributes.update({TABLES[kind]: members for kind, members in attributes.pop("_members").items()})
        attributes[UNSAVED] = attributes.pop("_unsaved")
        del attributes["_children"]
    return "_parameters" in attributes


def table(module: Module, name: str) -> Any:
    """One of the tables, or the names of the buffers that are not saved."""
    attributes = module.__dict__
    if name not in attributes and not has_tables(attributes):
        raise AttributeError(f"{type(module).__name__} cannot have members yet: call super().__init__() first")
    return attributes[name]


def present(module: Module, name: str) -> list[tuple[str, Any]]:
    """The names and values in one table, leaving out those that are None."""
    return [item for item in table(module, name).items() if item[1] is not None]


def kind_of(module: Module, name: str) -> str | None:
    """Which kind of member `name` is, if any."""
    if has_tables(attributes := module.__dict__):
        for kind, table_name in TABLES.items():
            if name in attributes[table_name]:
                return kind
    return None


def put(module: Module, kind: str, name: str, value: Any) -> None:
    """Add or replace a member."""
    members = table(module, TABLES[kind])
    if name not in members:
        remove(module, name)
    members[name] = value
    _expose(module, name, value)


def _expose(module: Module, name: str, value: Any) -> None:
    if module._mt_intercepts_members:  # Python calls `__getattr__` only for what is not an attribute
        vars(module).pop(name, None)
    else:
        vars(module)[name] = value


def remove(module: Module, name: str) -> None:
    """Leave `module` with no member or attribute called `name`."""
    for table_name in TABLES.values():
        table(module, table_name).pop(name, None)
    table(module, UNSAVED).discard(name)
    vars(module).pop(name, None)


def look_up(module: Module, name: str) -> Any:
    """PyTorch's `Module.__getattr__`: the member called `name`."""
    if has_tables(attributes := module.__dict__):
        for members in (attributes["_parameters"], attributes["_buffers"], attributes["_modules"]):
            if name in members:
                return members[name]
    raise AttributeError(f"{type(module).__name__!r} object has no attribute {name!r}")


def follow_tables(module: Module, state: Any) -> Any:
    """The `state` to pickle. A member that `__getstate__` dropped or replaced in its table does not stay by name."""
    if not isinstance(state, dict) or not has_tables(vars(module)):
        return state
    state = dict(state)
    for table_name in state.keys() & TABLES.values():
        for name, value in table(module, table_name).items():
            if name in state and state[name] is value:
                state[name] = state[table_name].get(name)
                if name not in state[table_name]:
                    del state[name]
    return state


class Members(MutableMapping[str, Any]):
    """A live view of one table, for the programs that reach into `_parameters`, `_buffers` or `_modules`."""

    def __init__(self, module: Module, kind: str) -> None:
        self.module, self.kind, self.table = module, kind, table(module, TABLES[kind])

    def __getitem__(self, name: str) -> Any:
        return self.table[name]

    def __setitem__(self, name: str, value: Any) -> None:
        put(self.module, self.kind, name, value)

    def __delitem__(self, name: str) -> None:
        if name not in self.table:
            raise KeyError(name)
        remove(self.module, name)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.table))

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self.table))

    def items(self) -> Any:
        return dict(self.table).items()  # which, unlike a Mapping's, can be reversed

    def values(self) -> Any:
        return dict(self.table).values()

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return repr(self.table)

    def copy(self) -> dict[str, Any]:
        """The members, in a dict of their own."""
        return dict(self.table)


class View:
    """The attribute of `Module` that gives a `Members`. Assigning to it replaces every member of that kind."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __get__(self, module: Module | None, owner: type) -> Any:
        return self if module is None else Members(module, self.kind)

    def __set__(self, module: Module, members: Mapping[str, Any]) -> None:
        members = dict(members)
        for name in vars(module).get(TABLES[self.kind], ()):
            vars(module).pop(name, None)
        vars(module)[TABLES[self.kind]] = members  # a new table, as a shallow copy of the module shares the old one
        for name, value in members.items():
            _expose(module, name, value)
