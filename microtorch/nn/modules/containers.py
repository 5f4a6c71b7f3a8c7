"""Modules that hold other modules, or parameters, as a list or a dict does."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Self

from microtorch.nn.modules import members
from microtorch.nn.modules.module import Module
from microtorch.nn.parameter import Parameter

__all__ = ["Sequential", "ModuleList", "ModuleDict", "ParameterList"]


class _Listed(Module):
    """List behaviour over the members of one kind."""

    _mt_ignored_hooks: ClassVar = {"_get_item_by_idx": "__getitem__", "_get_abs_string_index": "__getitem__"}

    def _mt_items(self) -> dict[str, Any]:
        return members.table(self, "_modules")

    def _mt_name_at(self, index: int) -> str:
        index = operator.index(index)
        if str(index) in self._mt_items() and not isinstance(self, Sequential):
            return str(index)
        names = list(self._mt_items())
        if not -len(names) <= index < len(names):
            raise IndexError(f"index {index} is out of range for {len(names)} items")
        return names[index]

    def _mt_renumber(self, items: list[Any]) -> None:
        for name in list(self._mt_items()):
            members.remove(self, name)
        for position, item in enumerate(items):
            members.put(self, "parameter" if isinstance(item, Parameter) else "module", str(position), item)

    def __len__(self) -> int:
        return len(self._mt_items())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._mt_items().values())

    def __getitem__(self, index: int | slice) -> Any:
        return self._mt_slice(index) if isinstance(index, slice) else getattr(self, self._mt_name_at(index))

    def _mt_slice(self, index: slice) -> Any:
        return type(self)(list(self)[index])

    def __setitem__(self, index: int, module: Any) -> None:
        setattr(self, self._mt_name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self._mt_items().values())
        del items[index]
        self._mt_renumber(items)

    def __iadd__(self, modules: Iterable[Any]) -> Self:
        return self.extend(modules)

    def append(self, module: Any, /) -> Self:
        """Add an item at the end."""
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Any], /) -> Self:
        """Add items at the end."""
        for item in list(modules):
            self.append(item)
        return self


class _ModuleSequence(_Listed):
    def insert(self, index: int, module: Module) -> Self:
        """Add a module before position `index`."""
        if not isinstance(module, Module):
            raise TypeError(f"cannot insert a {type(module).__name__}: it is not a Module")
        items = list(self._mt_items().values())
        items.insert(index, module)
        self._mt_renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove an item and return it."""
        item = self[key]
        del self[key]
        return item


class Sequential(_ModuleSequence):
    """Modules applied one after another. Give them in order, or as an OrderedDict to name them.

    >>> import microtorch as torch
    >>> from microtorch import nn
    >>> model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))
    >>> model(torch.ones(8, 3)).shape
    torch.Size([8, 1])
    """

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], OrderedDict):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            for position, module in enumerate(args):
                self.add_module(str(position), module)

    def forward(self, input: Any) -> Any:
        for module in self.__dict__["_modules"].values() if type(self) is Sequential else self:
            input = module(input)
        return input

    def _mt_slice(self, index: slice) -> Any:
        return type(self)(OrderedDict(list(self._modules.items())[index]))

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)


class ModuleList(_ModuleSequence):
    """A list whose modules count as children."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def extend(self, modules: Iterable[Module], /) -> Self:
        """Add modules at the end. As in PyTorch, this one does not go through `append`."""
        for position, module in enumerate(list(modules), len(self)):
            self.add_module(str(position), module)
        return self

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _mt_child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


class ParameterList(_Listed):
    """A list whose tensors count as parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        if values is not None:
            self.extend(values)

    def _mt_items(self) -> dict[str, Any]:
        return members.table(self, "_parameters")

    def append(self, value: Any, /) -> Self:
        """Add a tensor at the end."""
        self.register_parameter(str(len(self)), value if isinstance(value, Parameter) else Parameter(value))
        return self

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
        if modules is not None:
            self.update(modules)

    def __getitem__(self, key: str) -> Any:
        return members.table(self, "_modules")[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def __len__(self) -> int:
        return len(members.table(self, "_modules"))

    def __iter__(self) -> Iterator[str]:
        return iter(members.table(self, "_modules"))

    def __contains__(self, key: str) -> bool:
        return key in members.table(self, "_modules")

    def keys(self) -> KeysView[str]:
        """The names."""
        return members.table(self, "_modules").keys()

    def values(self) -> ValuesView[Any]:
        """The modules."""
        return members.table(self, "_modules").values()

    def items(self) -> ItemsView[str, Any]:
        """Each name with its module."""
        return members.table(self, "_modules").items()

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
