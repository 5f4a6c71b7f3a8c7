"""Finding where a nan comes from."""

from __future__ import annotations

import contextlib
import copy
import inspect
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from microtorch.arrays import pending
from microtorch.engine.graph import this_thread
from microtorch.engine.op import Op
from microtorch.extensions import outputs
from microtorch.extensions.declaring import array_of
from microtorch.extensions.sparse import SparseGradient, dense
from microtorch.tensors import Tensor

_EVERY_THREAD = type(this_thread)
_PACKAGE = Path(__file__).parent.parent


class NanError(RuntimeError):
    """An op, or its derivative, made a nan."""


class set_detect_anomaly(contextlib.AbstractContextManager[None]):
    """Switch `detect_anomaly` on or off, in all threads: from now on, or only within a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        pending.settle()
        self._before = vars(_EVERY_THREAD)["interceptor"]
        _EVERY_THREAD.interceptor = staticmethod(_apply_and_check) if mode and check_nan else None

    def __exit__(self, *exception: object) -> None:
        _EVERY_THREAD.interceptor = self._before


class detect_anomaly(contextlib.AbstractContextManager[None]):
    """Within a `with` block, raise as soon as an op or its derivative makes a nan, naming it and the calling line."""

    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan

    def __enter__(self) -> None:
        self._switch = set_detect_anomaly(True, self.check_nan)

    def __exit__(self, *exception: object) -> None:
        self._switch.__exit__()


def _apply_and_check(op: Any, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
    """The engine's `apply`, looking for a nan in the result now, and in the gradients later."""
    if not isinstance(op, Op):  # an event that is made of ops
        return op(*args, **kwargs or {})
    values, parents = op.unwrap(args)
    had_nan = _has_nan(values)
    result, place = op.record(args, values, parents, op.run(values)), _users_line()
    if _has_nan(result) and not had_nan:
        raise NanError(f"{op.name} made a nan from inputs that had none, at\n{place}")
    for one in result if isinstance(result, tuple) else [result]:
        node = outputs.source(one.grad_fn) if isinstance(one, Tensor) and one.grad_fn else None
        if node is not None and node.op is op:  # this node alone gets an op that checks its gradients
            checked: Any = copy.copy(op)
            checked.vjp = _checking(op.vjp, f"the derivative of {op.name} ({node.name()})", place)
            node.op = checked
    return result


def _checking(vjp: Callable[..., Any], what: str, place: str) -> Callable[..., Any]:
    def checked(*args: Any) -> Any:
        try:
            result = vjp(*args)
            if not _has_nan(result):
                return result
        except NanError:  # from an op within a rule
            pass
        raise NanError(f"{what} returned nan values. The op was called at\n{place}")

    return checked


def _has_nan(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_has_nan, value))
    value = array_of(value.values if isinstance(value, SparseGradient) else dense(value))
    return bool((value != value).any()) if hasattr(value, "strides") else isinstance(value, float) and value != value


def _users_line() -> str:
    """The innermost call from outside microtorch, as a traceback shows it."""
    frames = traceback.walk_stack(inspect.currentframe())
    outside = (pair for pair in frames if not Path(pair[0].f_code.co_filename).is_relative_to(_PACKAGE))
    return "".join(traceback.StackSummary.extract(outside, limit=1).format()).rstrip()
