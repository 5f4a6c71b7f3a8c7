"""What a program is told when it uses a part of PyTorch that microtorch does not have."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

OFFERS_A_PART = "microtorch offers a part of PyTorch"


@functools.cache
def advice() -> str:
    """The pointer to the compatibility page, in the checkout or else where it was installed."""
    page = Path(__file__).parents[2] / "docs" / "compatibility.md"
    if not page.with_name("tour.md").is_file():
        from importlib import metadata

        installed = (file for found in metadata.distributions(name="microtorch") for file in found.files or ())
        page = next((Path(str(file.locate())).resolve() for file in installed if file.name == page.name), page)
    return f"{OFFERS_A_PART}: {page} lists which, and what to do about the rest."


def as_written(module: str) -> str:
    """The name of one of our modules, as the program that is running spells it."""
    module = module.replace(".compat.", ".")
    return in_pytorch(module) if getattr(sys.modules.get("torch"), "__name__", "") == "microtorch" else module


def in_pytorch(module: str) -> str:
    return module.replace(".compat.", ".").replace("microtorch.vision", "torchvision").removeprefix("micro")


@functools.cache
def _left_out() -> dict[str, list[str]]:
    """PyTorch's names that are not offered, by their owner. `tests/support/public_api.py` writes the file."""
    entries = (entry.split() for entry in Path(__file__).with_name("left_out.txt").read_text().split("\n\n"))
    return {owner: names for owner, *names in entries}


def about(owner: str, attribute: str, offered: Iterable[str]) -> str:
    """Why the module or class that `owner` names has no `attribute`: it is left out, or else it is misspelt."""
    left_out = _left_out().get(in_pytorch(owner))
    if left_out is None or attribute not in left_out:
        import difflib

        spellings = {name.lower(): name for name in offered if not name.startswith("_")}
        near = difflib.get_close_matches(attribute.lower(), spellings, 1, 0.9 if left_out is None else 0.7)
        if near or left_out is not None:
            guess = f" Did you mean {as_written(owner)}.{spellings[near[0]]}?" if near else ""
            return f"{as_written(owner)} has no attribute {attribute!r}.{guess}"
    return f"{as_written(owner)}.{attribute} is not offered. {advice()}"


def name(module: str, attribute: str) -> AttributeError:
    """The error for a name that `module` lacks."""
    if attribute.startswith("_"):  # tools ask for these all the time
        return AttributeError(f"module {as_written(module)!r} has no attribute {attribute!r}")
    return AttributeError(about(module, attribute, dir(sys.modules[module])), name=attribute)


def explain_missing_names(module: str) -> None:
    """Make `module` raise that error. Done at run time, so that type checkers still flag such names."""

    def refuse(attribute: str) -> NoReturn:
        raise name(module, attribute)

    sys.modules[module].__getattr__ = refuse  # type: ignore[method-assign]


def setting(owner: str, argument: str, value: object) -> NotImplementedError:
    """The error for an argument of PyTorch's that would change the result, and that we cannot honour."""
    return NotImplementedError(f"{owner} does not offer {argument}={value!r}. {advice()}")


def function(what: str, instead: str) -> Callable[..., NoReturn]:
    """A function that programs may name, but not call."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        """Not offered: calling this raises."""
        raise NotImplementedError(f"{what} is not offered: {instead}. {advice()}")

    return refuse
