"""What a program is told when it uses a part of PyTorch that microtorch does not have."""

from collections.abc import Callable
from typing import NoReturn

ADVICE = "microtorch offers a part of PyTorch: docs/compatibility.md lists which, and what to do about the rest."


def refusing(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for the module called `module`."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(f"{module}.{name} is not offered. {ADVICE}")

    return refuse


def setting(owner: str, name: str, value: object) -> NotImplementedError:
    """The error for an argument of PyTorch's that would change the result, and that we cannot honour."""
    return NotImplementedError(f"{owner} does not offer {name}={value!r}. {ADVICE}")
