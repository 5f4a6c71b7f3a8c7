"""Property-testing gradients: hypothesis draws inputs, and shrinks any that show a fault."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import dtypes
from microtorch.extensions.differentiate import grad
from microtorch.nn import Module
from microtorch.random import default_generator
from microtorch.tensors import Tensor
from microtorch.testing import strategies
from microtorch.testing.diagnosis import GradcheckError
from microtorch.testing.probe import Probe, flat, floating_tensors
from microtorch.testing.verdict import judge

import hypothesis  # isort: skip  (after `strategies`, which says what to install)
from hypothesis import strategies as st  # isort: skip


def check_gradients(
    function: Any, *inputs: Any, order: int = 2, examples: int = 30, rtol: float = 1e-4, seed: int = 0
) -> None:
    """Check a function, `autograd.Function` or `Module` against finite differences on many random inputs.

    Describe each argument by a shape, by a strategy such as `tensors(low=0.1)`, or by a fixed value. A lone strategy
    may draw the whole tuple of arguments. With no description, every required argument is a tensor, and their
    shapes broadcast. A failure raises `GradcheckError`, with the simplest input that shows it.
    """
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    measured = 0

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(_arguments(function, inputs))
    def gradients_match(arguments: tuple[Any, ...]) -> None:
        nonlocal measured
        measured += check_at(function, arguments, order, rtol)

    gradients_match()
    if not measured:
        raise ValueError(
            "nothing was checked: no input gave a finite floating-point output that depends on a floating-point "
            "tensor. Describe the inputs, as in tensors(low=0.1, high=0.9)"
        )


def check_at(function: Any, arguments: Sequence[Any], order: int = 2, rtol: float = 1e-4) -> int:
    """`check_gradients` at one point. Returns how many first derivatives were compared."""
    arguments = _in_float64(tuple(arguments))
    checked = {
        f"input {position}" + (f"[{item}]" if tensor is not argument else ""): tensor
        for position, argument in enumerate(arguments)
        for item, tensor in enumerate(floating_tensors(argument))
        if tensor.requires_grad
    }
    if isinstance(function, Module):
        function = copy.deepcopy(function).double()
        checked |= {f"parameter {name}": tensor for name, tensor in function.named_parameters() if tensor.requires_grad}
    elif isinstance(function, type) and hasattr(function, "apply"):
        function = function.apply

    def call() -> Any:
        default_generator.manual_seed(0)  # so that dropout and the like give the same function each time
        return function(*_cloned(arguments))

    if not checked:
        return 0
    with _float64_by_default_and_random_stream_kept(), np.errstate(all="ignore"):
        try:
            first = Probe(call, checked)
        except RuntimeError as error:
            if "dtype" in str(error):
                error.add_note("Gradients are checked in float64: call .double() on what the function itself holds.")
            raise
        _require_checkable(first)
        measured = _judge(lambda: Probe(call, checked), rtol, "first", arguments)
        if order == 2 and measured:
            incoming = first.random_incoming()
            _require_same_when_recorded(first, incoming)
            _judge(lambda: first.of_gradients(incoming), rtol, "second", arguments)
            if complaint := first.lost_path(incoming):
                raise GradcheckError(f"The second derivative is wrong.\n{complaint}")
    return measured


def _judge(make_probe: Callable[[], Probe], rtol: float, order: str, arguments: Sequence[Any]) -> int:
    fault, measured = judge(make_probe, rtol)
    if fault is not None:
        shown = "".join(f"\n  input {position} = {argument!r}" for position, argument in enumerate(arguments))
        advice = "\nIf the backward function is not meant to be differentiated, pass order=1." * (order == "second")
        raise GradcheckError(f"The {order} derivative is wrong.\n{fault.message}{shown}{advice}")
    return measured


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


def _arguments(function: Any, inputs: tuple[Any, ...]) -> st.SearchStrategy[tuple[Any, ...]]:
    if not inputs:
        if isinstance(function, Module) and next(function.parameters(), None) is not None:
            raise TypeError("give the shape of each input of a module, as in check_gradients(layer, (4, 3))")
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        required = [one for one in parameters if one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD]
        return strategies.broadcastable_tensors(max(1, sum(one.name != "ctx" for one in required)), min_side=1)
    if len(inputs) == 1 and isinstance(inputs[0], st.SearchStrategy):
        return inputs[0].map(lambda drawn: drawn if isinstance(drawn, tuple) else (drawn,))
    device = next((one.device for one in function.parameters()), None) if isinstance(function, Module) else None

    def strategy(description: Any) -> st.SearchStrategy[Any]:
        if isinstance(description, tuple) and all(type(size) is int for size in description):
            return strategies.tensors(description, device=device)
        if isinstance(description, Tensor) and description.is_floating_point() and not any_wants_gradients:
            description = description.detach().requires_grad_()
        return description if isinstance(description, st.SearchStrategy) else st.just(description)

    any_wants_gradients = any(tensor.requires_grad for tensor in floating_tensors(inputs)) or not all(
        isinstance(one, Tensor) for one in inputs if isinstance(one, (Tensor, tuple, st.SearchStrategy))
    )
    return st.tuples(*map(strategy, inputs))


def _mapped(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_mapped(change, item) for item in value)
    return change(value) if isinstance(value, Tensor) and value.is_floating_point() else value


def _in_float64(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Private float64 leaves, so that the user's tensors are never nudged."""
    return _mapped(lambda one: _copy_with_layout(one.detach().double()).requires_grad_(one.requires_grad), arguments)


def _cloned(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Arguments that the function may change in place."""
    return _mapped(_copy_with_layout, arguments)


def _copy_with_layout(tensor: Tensor) -> Tensor:
    if tensor.ndim and tensor.numel() > 1 and min(tensor.stride()) > 1:  # clone() would close the gaps
        return tensor[..., None].repeat(*[1] * tensor.ndim, 2)[..., 0]
    return tensor.clone()


@contextlib.contextmanager
def _float64_by_default_and_random_stream_kept() -> Iterator[None]:
    dtype, stream = dtypes.get_default_dtype(), dict(vars(default_generator))
    dtypes.set_default_dtype(dtypes.float64)
    try:
        yield
    finally:
        dtypes.set_default_dtype(dtype)
        vars(default_generator).clear()
        vars(default_generator).update(stream)
