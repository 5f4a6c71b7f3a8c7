"""Finding where a nan comes from."""

from __future__ import annotations

import contextlib
import inspect
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from microtorch.engine.arguments import array_of
from microtorch.engine.graph import Op, Patch
from microtorch.engine.joint import Outlet
from microtorch.engine.op import watchers
from microtorch.tensors import Tensor

_PACKAGE = Path(__file__).parent.parent


class NanError(RuntimeError):
    """An op, or its derivative, made a nan."""


class set_detect_anomaly(contextlib.AbstractContextManager[None]):
    """Switch `detect_anomaly` on or off, in all threads: from now on, or only within a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = list(watchers)
        watchers[:] = [_watch] if mode and check_nan else []

    def __exit__(self, *exception: object) -> None:
        watchers[:] = self._before


class detect_anomaly(contextlib.AbstractContextManager[None]):
    """Within a `with` block, raise as soon as an op or its derivative makes a nan, naming it and the calling line."""

    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan

    def __enter__(self) -> None:
        self._switch = set_detect_anomaly(True, self.check_nan)

    def __exit__(self, *exception: object) -> None:
        self._switch.__exit__()


def _watch(op: Op, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    name, place = op.name.removesuffix("Backward"), _users_line()
    if _has_nan(results) and not _has_nan(arguments):
        raise NanError(f"{name} made a nan from inputs that had none, at\n{place}")
    node = next((result._node for result in results if result._node is not None and result._node.op is op), None)
    if isinstance(node, Outlet) and node.edges:
        node = node.edges[0][0]
    if node is not None and node.edges:
        # This node alone gets rules that check what they return.
        checked = {
            rule: _checking(rule, f"the derivative of {name} ({node.name()})", place) for _, rule, _ in node.edges
        }
        rules = [(position, checked.get(rule, rule), pick, shape) for position, rule, pick, shape in op.rules]
        node.op = Op(op.name, rules, op.saves_values)
        node.edges = [(parent, checked[rule], saved) for parent, rule, saved in node.edges]


def _checking(rule: Callable[..., Any], what: str, place: str) -> Callable[..., Any]:
    def checked(*args: Any) -> Any:
        try:
            result = rule(*args)
            if not _has_nan(result):
                return result
        except NanError:  # from an op within the rule
            pass
        raise NanError(f"{what} returned nan values. The op was called at\n{place}")

    return checked


def _has_nan(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_has_nan, value))
    value = array_of(value.values if isinstance(value, Patch) else value)
    return bool((value != value).any()) if hasattr(value, "strides") else isinstance(value, float) and value != value


def _users_line() -> str:
    """The innermost call from outside microtorch, as a traceback shows it."""
    frames = traceback.walk_stack(inspect.currentframe())
    outside = (pair for pair in frames if not Path(pair[0].f_code.co_filename).is_relative_to(_PACKAGE))
    return "".join(traceback.StackSummary.extract(outside, limit=1).format()).rstrip()
