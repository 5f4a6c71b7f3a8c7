"""What a program is told when it uses a part of PyTorch that microtorch does not have."""

import sys
from typing import NoReturn

ADVICE = "microtorch offers a part of PyTorch: docs/compatibility.md lists which, and what to do about the rest."


def name(module: str, attribute: str) -> AttributeError:
    """The error for a name that `module` lacks."""
    return AttributeError(f"{module}.{attribute} is not offered. {ADVICE}")


def explain_missing_names(module: str) -> None:
    """Make `module` raise that error. Done at run time, so that type checkers still flag such names."""

    def refuse(attribute: str) -> NoReturn:
        raise name(module, attribute)

    sys.modules[module].__getattr__ = refuse  # type: ignore[method-assign]


def setting(owner: str, argument: str, value: object) -> NotImplementedError:
    """The error for an argument of PyTorch's that would change the result, and that we cannot honour."""
    return NotImplementedError(f"{owner} does not offer {argument}={value!r}. {ADVICE}")
