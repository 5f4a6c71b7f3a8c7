"""TorchScript, which programs may mention but not use."""

from typing import Any, Final

from microtorch.compat import unsupported

__all__ = ["Final", "ScriptModule", "is_scripting", "is_tracing", "export", "unused", "script", "trace", "save", "load"]

script = trace = unsupported.function("TorchScript", "use the model as it is, or torch.compile(model)")
save = load = unsupported.function("TorchScript", "use torch.save and torch.load on a state_dict()")


class ScriptModule:
    """Nothing is one."""

    __new__ = script


def is_scripting() -> bool:
    return False


def export(fn: Any) -> Any:
    """`fn`, unchanged."""
    return fn


is_tracing, unused = is_scripting, export
unsupported.explain_missing_names(__name__)
