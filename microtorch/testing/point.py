"""The whole check at one point: first derivatives, and then second ones."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.extensions.differentiate import grad
from microtorch.extensions.grad_mode import enable_grad
from microtorch.random import fork_rng, manual_seed
from microtorch.tensors import Tensor
from microtorch.tensors.trees import mapped
from microtorch.testing import libraries
from microtorch.testing.bridge import call_across
from microtorch.testing.diagnosis import GradcheckError, report
from microtorch.testing.libraries import Foreign, Library
from microtorch.testing.probe import Probe, flat, floating_tensors
from microtorch.testing.verdict import judge

_FIRST_ORDER_ONLY = "If the backward function is not meant to be differentiated, pass order=1."


def check_at(
    function: Any,
    arguments: Sequence[Any],
    order: int = 2,
    rtol: float = 1e-4,
    *,
    library: Library | None = None,
    is_extreme: bool = False,
    hints: bool = False,
) -> int:
    """`check_gradients` at one point. Returns how many first derivatives were compared.

    With no `library`, the function is microtorch's unless it hands its arguments to another. A point that `is_extreme`
    may be outside the function's domain, or where floating point fails it. `hints` take many more calls.
    """
    chosen = library or Library()
    call, checked = _subject(function, arguments, chosen)
    if not checked:
        return 0

    def compare(probe: Probe, which: str) -> int:
        fault, measured = judge(probe, rtol, is_extreme)
        if fault is None:
            return measured
        shown = "".join(f"\n  input {position} = {argument!r}" for position, argument in enumerate(arguments))
        advice = f"\n{_FIRST_ORDER_ONLY}" * (which == "second")
        raise GradcheckError(f"The {which} derivative is wrong.\n{report(probe, fault, hints)}{shown}{advice}")

    with _float64_by_default(), fork_rng(), np.errstate(all="ignore"), enable_grad():
        if other := libraries.intruder(chosen, call):
            if library is None:
                return check_at(function, arguments, order, rtol, library=other, is_extreme=is_extreme, hints=hints)
            raise TypeError(f"the function hands {chosen.name} arrays to {other.name}, whose derivative would not run")
        try:
            first = Probe(call, checked)
        except Exception as error:
            if is_extreme:
                return 0
            if "dtype" in str(error):
                error.add_note("Gradients are checked in float64: call .double() on what the function itself holds.")
            if library is None:
                error.add_note('It was given microtorch tensors. For others, pass library="torch" or library="jax".')
            raise
        _require_checkable(first)
        measured = compare(first, "first")
        if order == 2 and measured:
            incoming = first.random_incoming()
            try:
                _require_same_when_recorded(first, incoming)
                compare(first.of_gradients(incoming), "second")
            except GradcheckError:
                raise
            except Exception as error:
                error.add_note(_FIRST_ORDER_ONLY)
                raise
            if complaint := first.lost_path(incoming):
                raise GradcheckError(f"The second derivative is wrong.\n{complaint}")
    return measured


def _subject(function: Any, given: Sequence[Any], library: Library) -> tuple[Callable[[], Any], dict[str, Tensor]]:
    """A call that takes no arguments, and the tensors to check. They are float64 copies, so none is the user's."""
    arguments = _each_floating(
        lambda one: _copy_with_layout(one.detach().double()).requires_grad_(one.requires_grad),
        tuple(map(library.adopt, given)),
    )
    function, parameters = library.prepare(function.apply if is_function_class(function) else function)
    named = {
        f"input {position}" + (f"[{item}]" if tensor is not argument else ""): tensor
        for position, argument in enumerate(arguments)
        for item, tensor in enumerate(floating_tensors(argument))
    } | {f"parameter {name}": tensor for name, tensor in parameters.items()}

    def call() -> Any:
        if isinstance(library, Foreign):
            return call_across(library, function, arguments, parameters)
        manual_seed(0)  # so that dropout and the like give the same function each time
        return function(*_each_floating(_copy_with_layout, arguments))  # it may write to them

    return call, {name: tensor for name, tensor in named.items() if tensor.requires_grad}


def is_function_class(function: Any) -> bool:
    """Whether this is an `autograd.Function`, ours or PyTorch's."""
    return isinstance(function, type) and hasattr(function, "apply")


def _require_checkable(probe: Probe) -> None:
    for name, output in zip(probe.output_names, probe.outputs):
        if output.dtype is not dtypes.float64:
            raise ValueError(
                f"{name} is {output.dtype} for float64 inputs, too coarse for finite differences: remove the cast"
            )
    again = flat(floating_tensors(probe.function()))
    if len(again) != probe.size or not np.allclose(again, flat(probe.outputs), rtol=1e-12, atol=0, equal_nan=True):
        raise ValueError(
            "the function gave two results for one input, so it cannot be checked: fix its randomness or state"
        )


def _require_same_when_recorded(probe: Probe, incoming: list[Tensor]) -> None:
    """Second derivatives mean something only if `create_graph=True` leaves the first ones as they were."""
    pairs = [(output, weight) for output, weight in zip(probe.outputs, incoming) if output.requires_grad]
    outputs, weights = [output for output, _ in pairs], [weight for _, weight in pairs]
    plain = flat(grad(outputs, probe.inputs.values(), weights, retain_graph=True, materialize_grads=True))
    recorded = flat(probe.of_gradients(incoming).outputs)
    scale = np.abs(plain[np.isfinite(plain)]).max(initial=0)
    if not np.allclose(recorded, plain, rtol=1e-6, atol=1e-9 * scale + 1e-12, equal_nan=True):
        raise GradcheckError(f"create_graph=True changes the first derivative, from {plain} to {recorded}")


def _each_floating(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    return mapped(lambda one: change(one) if isinstance(one, Tensor) and one.is_floating_point() else one, value)


def _copy_with_layout(tensor: Tensor) -> Tensor:
    if tensor.ndim and tensor.numel() > 1 and min(tensor.stride()) > 1:  # clone() would close the gaps
        return tensor[..., None].repeat(*[1] * tensor.ndim, 2)[..., 0]
    return tensor.clone()


@contextlib.contextmanager
def _float64_by_default() -> Iterator[None]:
    dtype = dtypes.get_default_dtype()
    dtypes.set_default_dtype(dtypes.float64)
    try:
        yield
    finally:
        dtypes.set_default_dtype(dtype)
