"""The libraries whose derivatives can be checked, each as a short adapter, and how to tell which one a function uses.

An adapter uses only a library that the caller has imported.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import Any

import numpy as np

from microtorch.autograd.function import Function
from microtorch.nn import Module
from microtorch.tensors import Tensor
from microtorch.tensors.creation import tensor
from microtorch.tensors.trees import leaves, mapped
from microtorch.testing.diagnosis import GradcheckError

Values = Sequence[Any]
Flat = Callable[[Values], Values]  # from the checked inputs to the floating-point outputs


class Library:
    """microtorch itself. A subclass adapts another library, and `bridge.py` makes that look like this one."""

    name = "microtorch"

    def owns(self, value: Any) -> bool:
        """Whether `value` is one of this library's arrays."""
        return isinstance(value, Tensor)

    def entrances(self) -> list[Any]:
        """The functions by which this library calls code that may have a derivative of its own."""
        return [Function.apply]

    def adopt(self, value: Any) -> Any:
        """An argument, with tensors in place of this library's arrays."""
        return value

    def prepare(self, function: Any) -> tuple[Any, dict[str, Tensor]]:
        """What to call, and the parameters to check. A module is copied, in float64."""
        if not isinstance(function, Module):
            return function, {}
        function = copy.deepcopy(function).double()
        return function, dict(function.named_parameters())


class Foreign(Library):
    """What the bridge needs of another library."""

    def adopt(self, value: Any) -> Any:
        """Arrays cannot say whether they want a gradient, so all the floating-point ones get one."""

        def as_tensor(array: Any) -> Tensor:
            result = tensor(np.array(array))
            return result.requires_grad_(result.is_floating_point())

        return mapped(lambda one: as_tensor(one) if self.owns(one) or isinstance(one, np.ndarray) else one, value)

    def settings(self) -> contextlib.AbstractContextManager[Any]:
        """Float64 and the same random numbers within, and the caller's settings afterwards."""
        raise NotImplementedError

    def from_numpy(self, array: np.ndarray, is_checked: bool) -> Any:
        """An array of this library's."""
        raise NotImplementedError

    def to_numpy(self, value: Any) -> np.ndarray:
        """A copy of an array of this library's."""
        return np.array(value)

    def call(self, function: Any, arguments: Values, parameters: dict[str, Any]) -> Values:
        """The floating-point outputs of `function`."""
        raise NotImplementedError

    def vjp(self, function: Flat, inputs: Values, incoming: Values, create_graph: bool) -> Values:
        """The gradient of each input, by this library's own backward pass."""
        raise NotImplementedError


class PyTorch(Foreign):
    name = "torch"

    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.torch.Tensor)

    def entrances(self) -> list[Any]:
        return [self.torch.autograd.Function.apply, self.torch.nn.Module.__call__]

    def adopt(self, value: Any) -> Any:
        def as_tensor(one: Any) -> Tensor:
            wide = one.double() if one.is_floating_point() else one
            return tensor(self.to_numpy(wide), requires_grad=one.requires_grad)

        return mapped(lambda one: as_tensor(one) if self.owns(one) else one, value)

    def prepare(self, function: Any) -> tuple[Any, dict[str, Tensor]]:
        if not isinstance(function, self.torch.nn.Module):
            return function, {}
        function = copy.deepcopy(function).cpu().double()
        return function, self.adopt(dict(function.named_parameters()))

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        torch = self.torch
        dtype, stream = torch.get_default_dtype(), torch.get_rng_state()
        torch.set_default_dtype(torch.float64)
        torch.default_generator.manual_seed(0)
        try:
            with torch.inference_mode(False), torch.enable_grad():
                yield
        finally:
            torch.set_default_dtype(dtype)
            torch.set_rng_state(stream)

    def from_numpy(self, array: np.ndarray, is_checked: bool) -> Any:
        return self.torch.from_numpy(array).requires_grad_(is_checked)

    def to_numpy(self, value: Any) -> np.ndarray:
        return value.numpy(force=True).copy()

    def call(self, function: Any, arguments: Values, parameters: dict[str, Any]) -> Values:
        arguments = mapped(lambda one: one.clone() if self.owns(one) else one, arguments)  # it may write to them
        out = self.torch.func.functional_call(function, parameters, arguments) if parameters else function(*arguments)
        return [one for one in leaves(out) if self.owns(one) and one.is_floating_point()]

    def vjp(self, function: Flat, inputs: Values, incoming: Values, create_graph: bool) -> Values:
        live = [(output, grad) for output, grad in zip(function(inputs), incoming) if output.requires_grad]
        if not live:
            return [self.torch.zeros_like(input) for input in inputs]
        outputs, grads = zip(*live)
        return self.torch.autograd.grad(outputs, inputs, grads, create_graph=create_graph, materialize_grads=True)


class Jax(Foreign):
    name = "jax"

    def __init__(self) -> None:
        self.jax: Any = sys.modules["jax"]

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.jax.Array)

    def entrances(self) -> list[Any]:
        return [self.jax.custom_vjp.__call__, self.jax.custom_jvp.__call__]

    def settings(self) -> contextlib.AbstractContextManager[Any]:
        return (self.jax if hasattr(self.jax, "enable_x64") else self.jax.experimental).enable_x64(True)

    def from_numpy(self, array: np.ndarray, is_checked: bool) -> Any:
        return self.jax.numpy.asarray(array)

    def call(self, function: Any, arguments: Values, parameters: dict[str, Any]) -> Values:
        outputs = self.jax.tree.leaves(function(*arguments))
        return [one for one in outputs if self.owns(one) and self.jax.numpy.issubdtype(one.dtype, np.floating)]

    def vjp(self, function: Flat, inputs: Values, incoming: Values, create_graph: bool) -> Values:
        _, pullback = self.jax.vjp(lambda *given: list(function(given)), *inputs)
        return pullback(list(incoming))


class NumPyPair(Foreign):
    """`out, cache = forward(*inputs)`, and `backward(grad, cache)` gives a gradient for each input."""

    name = "numpy"

    def owns(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def entrances(self) -> list[Any]:
        return []

    def adopt(self, value: Any) -> Any:
        return super().adopt(value) if self.owns(value) else value  # a dict of settings is no input

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        stream = np.random.get_state()
        np.random.seed(0)
        try:
            yield
        finally:
            np.random.set_state(stream)

    def from_numpy(self, array: np.ndarray, is_checked: bool) -> Any:
        return array

    def call(self, function: Any, arguments: Values, parameters: dict[str, Any]) -> Values:
        forward, backward = function
        result = forward(*(one if self.owns(one) else copy.deepcopy(one) for one in arguments))
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError(f"forward must return (out, cache), not {result!r}")
        out, cache = result
        several = isinstance(out, (tuple, list))
        self.arguments = arguments
        self.backward = lambda incoming: backward(tuple(incoming) if several else incoming[0], cache)
        return [np.asarray(one, np.result_type(one, 1.0)) for one in (out if several else [out])]

    def vjp(self, function: Flat, inputs: Values, incoming: Values, create_graph: bool) -> Values:
        function(inputs)
        grads = self.backward(incoming)
        grads = grads if isinstance(grads, (tuple, list)) else [grads]
        floating = [one for one in self.arguments if self.owns(one) and one.dtype.kind == "f"]
        owners = next((some for some in (self.arguments, floating, inputs) if len(some) == len(grads)), None)
        if owners is None:
            raise GradcheckError(f"backward must return a gradient for each of {len(inputs)} inputs, not {len(grads)}")
        found = {id(owner): grad for owner, grad in zip(owners, grads) if grad is not None}
        for position, one in enumerate(self.arguments):
            if id(one) in found and self.owns(one) and np.shape(found[id(one)]) != one.shape:
                raise GradcheckError(
                    f"The gradient of input {position} has shape {np.shape(found[id(one)])}, but that input has shape "
                    f"{one.shape}. Where an input was broadcast, its gradient is summed."
                )
        return [np.asarray(found.get(id(input), np.zeros(input.shape)), np.float64) for input in inputs]


_ADAPTERS: dict[str, type[Library]] = {"microtorch": Library, "torch": PyTorch, "jax": Jax, "numpy": NumPyPair}


def imported() -> list[Library]:
    """The adapters of the libraries in use. Under `python -m microtorch`, `torch` is not one of them."""
    return [adapter() for name, adapter in _ADAPTERS.items() if getattr(sys.modules.get(name), "__name__", "") == name]


def named(library: Any) -> Library:
    """The adapter for a module, or for its name."""
    name = str(getattr(library, "__name__", library)).partition(".")[0].lower().replace("pytorch", "torch")
    if name not in _ADAPTERS:
        raise ValueError(f"library must be one of {list(_ADAPTERS)}, not {library!r}")
    if sys.modules.get(name) is None:
        raise ValueError(f"library={name!r} needs {name} to be imported first")
    return _ADAPTERS[sys.modules[name].__name__]()


def by_type(function: Any, inputs: Values) -> Library | None:
    """The library that `function`, or else a fixed input, belongs to. None for a plain function."""
    if isinstance(function, (tuple, list)):
        return NumPyPair()
    while isinstance(function, functools.partial):
        function = function.func
    owner = function.__self__ if inspect.ismethod(function) else function
    kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
    packages = {str(getattr(one, "__module__", "")).partition(".")[0] for one in (function, *kinds)}
    packages |= {"jax"} if "jaxlib" in packages else set()  # a function under jax.jit
    candidates = [library for library in imported() if library.name != "numpy"]
    found = [library for library in candidates if library.name in packages]
    found += [
        library for library in candidates if isinstance(library, Foreign) and any(map(library.owns, leaves(inputs)))
    ]
    return found[0] if found else None


def intruder(library: Library, call: Callable[[], Any]) -> Library | None:
    """Another library that `call` hands `library`'s arrays to.

    It would run a `Function`'s forward on them as ordinary code, and the derivative under test would never be used.
    """
    others = [other for other in imported() if other.name != library.name]
    doors = {inspect.unwrap(one).__code__: other for other in others for one in other.entrances()}
    if not doors or isinstance(library, NumPyPair):
        return None
    entered = []

    def watch(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code in doors and any(map(library.owns, leaves(dict(frame.f_locals)))):
            entered.append(doors[frame.f_code])

    # A thread of its own leaves the caller's profiler alone. An error is dropped here, as the check will meet it too.
    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(watch,)) as thread:
        thread.submit(call)
    return entered[0] if entered else None
