"""Modules that hold other modules, or parameters, as a list or a dict does."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from microtorch.nn.modules.module import Module
from microtorch.nn.parameter import Parameter

__all__ = ["Sequential", "ModuleList", "ModuleDict", "ParameterList"]


class _Listed(Module):
    """List behaviour over the members of one kind."""

    _holds = "module"

    def _names(self) -> list[str]:
        return list(self._members[self._holds])

    def _name_at(self, index: int) -> str:
        index = operator.index(index)
        if str(index) in self._members[self._holds] and not isinstance(self, Sequential):
            return str(index)
        names = self._names()
        if not -len(names) <= index < len(names):
            raise IndexError(f"index {index} is out of range for {len(names)} items")
        return names[index]

    def _renumber(self, items: list[Any]) -> None:
        for name in self._names():
            delattr(self, name)
        self.extend(items)

    def __len__(self) -> int:
        return len(self._members[self._holds])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members[self._holds].values())

    def __getitem__(self, index: int | slice) -> Any:
        return self._slice(index) if isinstance(index, slice) else getattr(self, self._name_at(index))

    def _slice(self, index: slice) -> Any:
        return type(self)(list(self)[index])  # type: ignore[call-arg]

    def __setitem__(self, index: int, module: Any) -> None:
        setattr(self, self._name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iadd__(self, modules: Iterable[Any]) -> Self:
        return self.extend(modules)

    def append(self, module: Any, /) -> Self:
        """Add an item at the end."""
        return self.extend([module])

    def extend(self, modules: Iterable[Any], /) -> Self:
        """Add items at the end."""
        for position, item in enumerate(list(modules), len(self)):
            self._register_new(self._holds, str(position), item)
        return self


class _ModuleSequence(_Listed):
    def insert(self, index: int, module: Module) -> Self:
        """Add a module before position `index`."""
        if not isinstance(module, Module):
            raise TypeError(f"cannot insert a {type(module).__name__}: it is not a Module")
        items = list(self)
        items.insert(index, module)
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove an item and return it."""
        item = self[key]
        del self[key]
        return item


class Sequential(_ModuleSequence):
    """Modules applied one after another. Give them in order, or as an OrderedDict to name them."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], OrderedDict):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            self.extend(args)

    def forward(self, input: Any) -> Any:
        for module in self._children.values():
            input = module(input)
        return input

    def _slice(self, index: slice) -> Any:
        return type(self)(OrderedDict(list(self._modules.items())[index]))

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)


class ModuleList(_ModuleSequence):
    """A list whose modules count as children."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


class ParameterList(_Listed):
    """A list whose tensors count as parameters."""

    _holds = "parameter"

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def extend(self, modules: Iterable[Any], /) -> Self:
        """Add tensors at the end."""
        return super().extend(value if isinstance(value, Parameter) else Parameter(value) for value in modules)

    def extra_repr(self) -> str:
        sizes = ("x".join(map(str, value.shape)) for value in self)
        return "\n".join(
            f"  ({position}): Parameter containing: [{value.dtype} of size {size}]"
            for position, (value, size) in enumerate(zip(self, sizes))
        )


class ModuleDict(Module):
    """A dict whose modules count as children."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)

    def __getitem__(self, key: str) -> Any:
        return self._children[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[str]:
        return iter(self._children)

    def __contains__(self, key: str) -> bool:
        return key in self._children

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._children.keys()

    def values(self) -> ValuesView[Any]:
        """The modules."""
        return self._children.values()

    def items(self) -> ItemsView[str, Any]:
        """Each name with its module."""
        return self._children.items()

    def pop(self, key: str) -> Any:
        """Remove a module and return it."""
        return self._modules.pop(key)

    def clear(self) -> None:
        """Remove every module."""
        self._modules.clear()

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Add or replace modules."""
        for key, module in dict(modules).items():
            self[key] = module
