"""What a saved module may rely on in later releases: public names, and its members listed by kind."""

from __future__ import annotations

import sys
from typing import Any

from microtorch.nn.modules import members
from microtorch.nn.modules.module import Module
from microtorch.serialization import vocabulary

_NAMESPACES = (
    "microtorch", "microtorch.nn", "microtorch.nn.functional", "microtorch.nn.init", "microtorch.nn.utils",
    "microtorch.nn.utils.rnn", "microtorch.optim", "microtorch.optim.lr_scheduler", "microtorch.utils.data",
    "microtorch.distributions", "microtorch.autograd",
)  # fmt: skip
_MEMBERS = "microtorch.members"  # saved files hold this key; the dot keeps it apart from any attribute


def public_names() -> dict[int, tuple[str, str]]:
    """The public name of each of our classes and functions, by `id`. The files that define them may move."""
    found: dict[int, tuple[str, str]] = {}
    for namespace in _NAMESPACES:
        if namespace not in sys.modules:
            continue
        members = vars(sys.modules[namespace])
        for name in members.get("__all__", members):
            value = members.get(name)
            is_ours = callable(value) and str(getattr(value, "__module__", "")).startswith("microtorch.")
            if is_ours and not name.startswith("_"):
                found.setdefault(id(value), (namespace, name))
    return found


def saved_state(state: Any) -> Any:
    """A module's attributes, with the private tables of its members replaced by a plain list."""
    if not isinstance(state, dict) or not state.keys() >= members.blank().keys():
        return state  # its class has a __getstate__ with a layout of its own
    listed = [
        (kind, name, state.get(name, value), name not in state[members.UNSAVED])
        for kind, table in members.TABLES.items()
        for name, value in state[table].items()
    ]
    replaced = {*members.blank(), *(name for _, name, _, _ in listed)}
    return {name: value for name, value in state.items() if name not in replaced} | {_MEMBERS: listed}


def live_state(state: Any) -> Any:
    """The reverse of `saved_state`. What `Module` has gained since the file was written takes its default."""
    if isinstance(state, dict) and state.keys() >= {"_parameters", "_backward_hooks"}:
        raise vocabulary.not_offered("form of a whole module")
    if not isinstance(state, dict) or _MEMBERS not in state:
        return state
    blank = Module()
    for kind, name, value, persistent in state[_MEMBERS]:
        members.put(blank, kind, name, value)
        if not persistent:
            members.table(blank, members.UNSAVED).add(name)
    return vars(blank) | {name: value for name, value in state.items() if name != _MEMBERS}
