"""A call that is valid under both libraries must mean the same: same names, same order, same defaults."""

import enum
import inspect
from inspect import Parameter

import pytest
from public_api import namespaces, offered, parameters, pytorch_overloads

import microtorch

OUR_OWN = {
    "op",
    "GradcheckError",
    "check_gradients",
    "shapes",
    "tensors",
    "broadcastable_shapes",
    "broadcastable_tensors",
}
# A Generator's inner workings.
RECIPES = {"words", "pairs", "uniform", "below", "normal", "integers", "permutation", "in_runs", "on_host"}
UNLISTED = {"axis", "pure", "memory_format"}  # ours alone, or missing from PyTorch's stubs
WRONG_IN_PYTORCHS_STUBS = {("Tensor", "requires_grad_")}


def callables():
    for owner, namespace in namespaces(microtorch).items():
        for name, value in offered(namespace).items():
            if callable(value) and name not in OUR_OWN and not isinstance(value, enum.EnumType):
                yield owner, name, None
                if (
                    inspect.isclass(value)
                    and value is not microtorch.Tensor
                    and not issubclass(value, (tuple, Exception, microtorch.Tensor))
                ):
                    yield from (
                        (owner, name, method)
                        for method, member in offered(value).items()
                        if callable(member) and (name != "Generator" or method not in RECIPES)
                    )


def same_default(ours, theirs):
    if ours is Parameter.empty:
        return theirs in (Parameter.empty, None)
    if (
        theirs in (Parameter.empty, None, ...) or callable(ours) or ours is microtorch.default_generator
    ):  # PyTorch's stubs give None for "the usual"
        return True
    return ours.name == theirs.name if isinstance(ours, enum.Enum) else ours == theirs


def disagreement(ours, overloads):
    """Why a call written for PyTorch could mean something else to us, or None."""
    positional = [one for one in ours if one[1] <= Parameter.POSITIONAL_OR_KEYWORD]
    reasons = []
    for theirs in overloads:
        their_positional = [one for one in theirs if one[1] <= Parameter.POSITIONAL_OR_KEYWORD]
        known = {one[0]: one[2] for overload in (*overloads, theirs) for one in overload}
        open_ended = any(one[1] in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD) for one in theirs)
        takes_rest = any(one[1] == Parameter.VAR_POSITIONAL for one in ours)
        pairs = list(zip(positional, their_positional))
        wrong = [
            f"{a[0]} in the place of {b[0]}"
            for a, b in pairs
            if a[0] != b[0] and b[0] not in ("self", "cls") and a[1] != Parameter.POSITIONAL_ONLY
        ]
        for name, kind, default in ours:
            if name in known and not same_default(default, known[name]):
                wrong.append(f"{name}={default!r} instead of {known[name]!r}")
            if name not in known and kind == Parameter.KEYWORD_ONLY and not open_ended and name not in UNLISTED:
                wrong.append(f"{name} is not PyTorch's")
        required = [one[0] for one in their_positional[len(positional) :] if one[2] is Parameter.empty]
        wrong += [f"{name} is missing" for name in required if not takes_rest]
        if not wrong:
            return None
        reasons.append(wrong)
    return min(reasons, key=len, default=None)


@pytest.mark.parametrize(("owner", "name", "method"), list(callables()), ids=str)
def test_signature_is_pytorchs(owner, name, method, torch, exact_torch):
    ours, theirs = (getattr(namespaces(library)[owner], name) for library in (microtorch, torch))
    if method is not None:
        ours, theirs = getattr(ours, method), getattr(theirs, method)
    elif (owner, name) in WRONG_IN_PYTORCHS_STUBS or (inspect.isclass(ours) and issubclass(ours, (tuple, Exception))):
        return
    assert disagreement(parameters(ours), pytorch_overloads(torch, owner, name, theirs)) is None
