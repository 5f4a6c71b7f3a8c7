"""Whole matrices of derivatives, one backward pass for each row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from microtorch.extensions.differentiate import grad
from microtorch.extensions.grad_mode import enable_grad
from microtorch.ops import stack
from microtorch.tensors import Tensor

__all__ = ["jacobian", "hessian"]


@enable_grad()
def jacobian(
    func: Callable[..., Any], inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False
) -> Any:
    """d(each output element) / d(each input element), shaped `output.shape + input.shape`.

    A tuple of outputs gives a tuple, and within it so does a tuple of inputs. With `strict`, an output that does
    not depend on an input raises instead of giving zeros. `vectorize` changes nothing.
    """
    points = [
        point.clone() if create_graph and point.requires_grad else point.detach().requires_grad_()
        for point in _tensors(inputs, "the inputs")
    ]
    outputs = func(*points)
    blocks = [_blocks(output, points, create_graph, strict) for output in _tensors(outputs, "the function's result")]
    by_output = tuple(row if isinstance(inputs, tuple) else row[0] for row in blocks)
    return by_output if isinstance(outputs, tuple) else by_output[0]


def hessian(
    func: Callable[..., Tensor], inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False
) -> Any:
    """The second derivatives of a function with one number for a result: the Jacobian of its gradient."""

    def scalar(*points: Tensor) -> Tensor:
        value = func(*points)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise RuntimeError("hessian needs a function that returns a tensor with a single element")
        return value.reshape(())

    def gradient(*points: Tensor) -> Any:
        return jacobian(scalar, points if isinstance(inputs, tuple) else points[0], True, strict)

    return jacobian(gradient, inputs, create_graph, strict)


def _blocks(output: Tensor, points: list[Tensor], create_graph: bool, strict: bool) -> tuple[Tensor, ...]:
    if not output.requires_grad and strict:
        raise RuntimeError("an output does not depend on the inputs, which strict=True does not allow")
    if not output.requires_grad or not output.numel():
        return tuple(point.new_zeros(output.shape + point.shape) for point in points)
    rows = [
        grad(element, points, None, True, create_graph, materialize_grads=not strict) for element in output.flatten()
    ]
    return tuple(stack(column).reshape(output.shape + point.shape) for column, point in zip(zip(*rows), points))


def _tensors(value: Any, what: str) -> tuple[Tensor, ...]:
    items = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(item, Tensor) for item in items):
        raise TypeError(f"{what} must be a Tensor or a tuple of Tensors")
    return items
