"""The two sides of a gradient check: slopes measured by nudging an input, and slopes claimed by autograd."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import devices
from microtorch.extensions.differentiate import grad
from microtorch.extensions.grad_mode import enable_grad
from microtorch.tensors import Tensor
from microtorch.tensors.creation import tensor
from microtorch.tensors.trees import leaves

# Not 1, so that a rule which forgets to multiply by the incoming gradient is caught on a scalar output too.
_INCOMING = 0.75
OUTSIDE_DOMAIN = (ValueError, RuntimeError, ArithmeticError, AssertionError)  # how a function refuses an input


def floating_tensors(value: Any) -> list[Tensor]:
    """The floating-point tensors among the leaves of `value`."""
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor) and leaf.is_floating_point()]


def flat(tensors: Sequence[Tensor]) -> np.ndarray:
    """All the elements, copied into one float64 vector."""
    return np.concatenate([np.zeros(0), *(one.numpy(force=True).ravel() for one in tensors)])


class Probe:
    """A function of no arguments, and the tensors that it reads. All its outputs count as one long vector."""

    def __init__(
        self, function: Callable[[], Any], inputs: dict[str, Tensor], output_names: Sequence[str] = ()
    ) -> None:
        self.function, self.inputs = function, inputs
        self.outputs = self._call()
        self.output_names = output_names or [f"output {position}" for position in range(len(self.outputs))]
        self.size = sum(output.numel() for output in self.outputs)

    def _call(self) -> list[Tensor]:
        with enable_grad():
            return floating_tensors(self.function())

    @contextlib.contextmanager
    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> Iterator[Probe | None]:
        """The probe at another point, to which `move` takes each input. None if that is outside the domain."""
        with restored(list(self.inputs.values())):
            for input in self.inputs.values():
                values = np.asarray(move(input.numpy(force=True)))
                input._array[...] = devices.move(values, devices.library_of(input._array))
            try:
                there = Probe(self.function, self.inputs, self.output_names)
            except OUTSIDE_DOMAIN:
                there = None
            yield there

    def nudged(self, name: str, elements: Any, amounts: Any) -> np.ndarray:
        """The outputs when some elements of one input, counted in row-major order, are moved by `amounts`."""
        array, shift = self.inputs[name]._array, np.zeros(self.inputs[name].numel())
        shift[elements] = amounts
        with restored([self.inputs[name]]):
            array += devices.move(shift.reshape(array.shape), devices.library_of(array))
            return flat(self._call())

    def numeric(self, name: str, elements: Any, direction: Any, step: float) -> np.ndarray:
        """The slope of each output along `direction`, by the central difference (f(x + h) - f(x - h)) / 2h."""
        above, below = self.nudged(name, elements, step * direction), self.nudged(name, elements, -step * direction)
        if not len(above) == len(below) == self.size:
            return np.full(self.size, np.nan)  # the nudge changed an output's shape
        with np.errstate(all="ignore"):
            return (above - below) / (2 * step)

    def numeric_or_nan(self, name: str, elements: Any, direction: Any, step: float) -> np.ndarray:
        """`numeric`, or nan if the step leaves the function's domain."""
        try:
            return self.numeric(name, elements, direction, step)
        except OUTSIDE_DOMAIN:
            return np.full(self.size, np.nan)

    def analytic(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """d(weights . outputs) / d(each input element), by one backward pass."""
        outputs, incoming, start = [], [], 0
        for output in self.outputs:
            part = weights[start : start + output.numel()].reshape(output.shape) * _INCOMING
            start += output.numel()
            if output.requires_grad and part.any():
                outputs.append(output)
                incoming.append(tensor(part, dtype=output.dtype, device=output.device))
        found = grad(outputs, self.inputs.values(), incoming, retain_graph=True, materialize_grads=True)
        return {name: flat([gradient]) / _INCOMING for name, gradient in zip(self.inputs, found)}

    def jacobian_rows(self, rows: Sequence[int]) -> dict[str, np.ndarray]:
        """For each input, a matrix with the analytic gradient of one output element in each row."""
        found = [self.analytic(np.arange(self.size) == row) for row in rows]
        return {
            name: np.array([row[name] for row in found]).reshape(len(rows), input.numel())
            for name, input in self.inputs.items()
        }

    def output_element(self, row: int) -> str:
        """A name such as "output 0 at [1, 2]" for one place in the vector of outputs."""
        for name, output in zip(self.output_names, self.outputs):
            if row < output.numel():
                return element_name(name, output, row)
            row -= output.numel()
        return "a weighted sum of the outputs"

    def of_gradients(self, incoming: Sequence[Tensor]) -> Probe:
        """The probe of this function's gradients. Checking its slopes checks the second derivatives."""
        inputs = list(self.inputs.values())

        def gradients() -> tuple[Tensor, ...]:
            pairs = [(output, weight) for output, weight in zip(self._call(), incoming) if output.requires_grad]
            outputs, weights = [output for output, _ in pairs], [weight for _, weight in pairs]
            return grad(outputs, inputs, weights, create_graph=True, materialize_grads=True)

        extra = {
            f"the incoming gradient of {name}": one
            for name, one in zip(self.output_names, incoming)
            if one.requires_grad
        }
        return Probe(gradients, self.inputs | extra, [f"the gradient of {name}" for name in self.inputs])

    def lost_path(self, incoming: Sequence[Tensor]) -> str:
        """A complaint, unless one pass from the outputs and their gradients gives the sum of a pass from each.

        A nonlinear loss makes a second derivative take both paths at once, which `of_gradients` alone never does.
        """
        inputs = list(self.inputs.values())
        pairs = [(output, weight) for output, weight in zip(self._call(), incoming) if output.requires_grad]
        outputs, weights = [output for output, _ in pairs], [weight for _, weight in pairs]
        gradients = grad(outputs, inputs, weights, create_graph=True, materialize_grads=True)
        second = list(zip(gradients, _random_like(gradients)))

        def pass_from(roots: list[tuple[Tensor, Tensor]]) -> np.ndarray:
            live = [(root, weight) for root, weight in roots if root.requires_grad]
            tops, seeds = [root for root, _ in live], [weight for _, weight in live]
            return flat(grad(tops, inputs, seeds, retain_graph=True, materialize_grads=True))

        together, apart = pass_from(pairs + second), np.array([pass_from(pairs), pass_from(second)])
        apart, together = apart[:, known := np.isfinite(apart).all(0)], together[known]
        precision = max(np.finfo(one.dtype.numpy).eps for one in (*inputs, *outputs)) ** 0.5
        if np.allclose(together, apart.sum(0), rtol=0, atol=precision * (1 + np.abs(apart).max(initial=0))):
            return ""
        return (
            f"A term is lost when the outputs and their gradients are differentiated together: that gives {together}, "
            f"but one at a time they give {apart[0]} and {apart[1]}. Is backward linear in its incoming gradient?"
        )

    def random_incoming(self) -> list[Tensor]:
        """A gradient for each output: arbitrary, repeatable, and drawn without touching the user's random stream."""
        return _random_like(self.outputs)


def _random_like(tensors: Sequence[Tensor]) -> list[Tensor]:
    rng = np.random.default_rng(0)
    draws = [rng.uniform(0.5, 1.5, one.shape) * rng.choice([-1, 1], one.shape) for one in tensors]
    return [tensor(draw, dtype=one.dtype, device=one.device, requires_grad=True) for draw, one in zip(draws, tensors)]


def element_name(name: str, owner: Tensor, element: int) -> str:
    """`name`, with the position of an element given by its place in the flattened tensor."""
    return f"{name} at {list(map(int, np.unravel_index(element, owner.shape)))}" if owner.ndim else name


@contextlib.contextmanager
def restored(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Put the values of `tensors` back afterwards. Autograd sees neither the change nor its undoing."""
    originals = [one._array.copy() for one in tensors]
    try:
        yield
    finally:
        for one, original in zip(tensors, originals):
            one._array[...] = original
