"""Property-testing gradients: hypothesis draws inputs, and shrinks any that show a fault."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from microtorch.nn import Module
from microtorch.tensors import Tensor
from microtorch.testing import libraries, strategies
from microtorch.testing.diagnosis import GradcheckError
from microtorch.testing.point import check_at, is_function_class
from microtorch.testing.probe import floating_tensors

import hypothesis  # isort: skip  (after `strategies`, which says what to install)
from hypothesis import strategies as st  # isort: skip

_EXTREME_SCALES = (8, 64, 1 / 64)  # past the 6 of a ReLU6 and the 20 of a softplus, and down to where an eps matters


def check_gradients(
    function: Any,
    *inputs: Any,
    order: int | None = None,
    examples: int = 30,
    rtol: float = 1e-4,
    seed: int = 0,
    library: Any = None,
) -> None:
    """Check derivatives against finite differences on many random inputs, large and small.

    `function` is a function, `autograd.Function` or `Module` of microtorch or PyTorch, a JAX function, or a NumPy pair
    `(forward, backward)`. For a plain function in another library, pass `library="torch"` or `"jax"`.

    Describe each argument by a shape, by a strategy such as `tensors(low=0.1)`, or by a fixed value. A lone strategy
    may draw the whole tuple of arguments. With no description, every required argument is a tensor, and their
    shapes broadcast. A failure raises `GradcheckError`, with the simplest input that shows it.

    >>> from microtorch.testing import check_gradients
    >>> check_gradients((lambda x: (x * x, x), lambda grad, x: grad * 2 * x), (3,))
    """
    chosen = libraries.by_type(function, inputs) if library is None else libraries.named(library)
    is_pair = isinstance(function, (tuple, list)) and len(function) == 2 and all(map(callable, function))
    if is_pair != isinstance(chosen, libraries.NumPyPair):
        raise TypeError("NumPy code, and no other, is given as a pair of functions: (forward, backward)")
    if order not in ((None, 1) if is_pair else (None, 1, 2)):
        raise ValueError(f"order must be {'1 for a NumPy pair' if is_pair else '1 or 2'}, not {order!r}")
    arguments = _arguments(function, tuple(map(chosen.adopt, inputs)) if chosen else inputs)
    check = functools.partial(check_at, function, order=order or (1 if is_pair else 2), rtol=rtol, library=chosen)

    measured = _search(check, arguments, examples, seed)
    for count, scale in enumerate(_EXTREME_SCALES, 1):
        with strategies.scaled(scale):
            measured += _search(functools.partial(check, is_extreme=True), arguments, -(-examples // 2), seed + count)
    if not measured:
        raise ValueError(
            "nothing was checked: no input gave a finite floating-point output that depends on a floating-point "
            "tensor. Describe the inputs, as in tensors(low=0.1, high=0.9)"
        )


def _search(check: Callable[..., int], arguments: st.SearchStrategy[Any], examples: int, seed: int) -> int:
    """Run `check` on drawn arguments, and return how many slopes it compared."""
    measured, latest = 0, ()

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
    @hypothesis.given(arguments)
    def gradients_match(drawn: tuple[Any, ...]) -> None:
        nonlocal measured, latest
        latest = drawn
        measured += check(drawn)

    try:
        gradients_match()
    except GradcheckError:
        try:
            check(latest, hints=True)  # hypothesis ends on the simplest failure
        except GradcheckError as explained:
            raise explained.with_traceback(None) from None
        raise
    return measured


def _arguments(function: Any, inputs: tuple[Any, ...]) -> st.SearchStrategy[tuple[Any, ...]]:
    if not inputs:
        if hasattr(function, "parameters") and next(function.parameters(), None) is not None:
            raise TypeError("give the shape of each input of a module, as in check_gradients(layer, (4, 3))")
        return strategies.broadcastable_tensors(max(1, _count_required(function)), min_side=1)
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


def _count_required(function: Any) -> int:
    """How many arguments a caller must give."""
    if isinstance(function, (tuple, list)):
        function = function[0]
    elif is_function_class(getattr(function, "__self__", None)):
        function = function.__self__
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # a built-in
        return 1
    required = sum(one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD for one in parameters)
    if not is_function_class(function):
        return required
    # forward takes a context first, unless the class has a setup_context of its own.
    setup = getattr(function, "setup_context", None)
    return required - (setup is None or setup.__module__ == "torch.autograd.function")
