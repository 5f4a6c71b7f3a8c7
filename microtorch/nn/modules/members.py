"""The dictionaries `_parameters`, `_buffers` and `_modules`, which PyTorch programs sometimes reach into."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from microtorch.nn.modules.module import Module


class Members(MutableMapping[str, Any]):
    """A live view of one kind of a module's members."""

    def __init__(self, module: Module, kind: str) -> None:
        self.module, self.kind = module, kind

    def __getitem__(self, name: str) -> Any:
        return self.module._members[self.kind][name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.module._register(self.kind, name, value)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self.module, name)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.module._members[self.kind]))

    def __len__(self) -> int:
        return len(self.module._members[self.kind])

    def __repr__(self) -> str:
        return repr(dict(self))
