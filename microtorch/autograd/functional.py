"""Derivatives of a function at a point: whole matrices of them, or their products with vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from microtorch.extensions.differentiate import grad
from microtorch.extensions.grad_mode import enable_grad
from microtorch.ops import stack
from microtorch.tensors import Tensor
from microtorch.tensors.creation import ones_like, zeros_like

__all__ = ["jacobian", "hessian", "vjp", "jvp", "vhp", "hvp"]

Function = Callable[..., Any]
Tensors = Sequence[Tensor]
LinearMap = Callable[[Tensors], Tensors]
_INDEPENDENT = "an output does not depend on the inputs, which strict=True does not allow"


def pull_back(outputs: Tensors, points: Tensors, vectors: Tensors, create_graph: bool, strict: bool = False) -> Tensors:
    """The product of `vectors` with the Jacobian of `outputs`, for each of `points`. The graph is kept."""
    pairs = [pair for pair in zip(outputs, vectors) if pair[0].requires_grad]
    if strict and len(pairs) < len(outputs):
        raise RuntimeError(_INDEPENDENT)
    if not pairs or not points:
        return tuple(map(zeros_like, points))
    roots, seeds = zip(*pairs)
    return grad(roots, points, seeds, True, create_graph, materialize_grads=not strict)


@enable_grad()
def push_forward(outputs: Tensors, points: Tensors, create_graph: bool, strict: bool = False) -> LinearMap:
    """The function that multiplies the Jacobian J of `outputs` by a vector for each of `points`.

    `pull_back` takes u to J.T u. That is linear in u, with the Jacobian J.T, so pulling v back through it gives J v.
    """
    dummies = [zeros_like(one if one.is_floating_point() else one.float()).requires_grad_() for one in outputs]
    pulled = pull_back(outputs, points, dummies, True, strict)
    return lambda vectors: pull_back(pulled, dummies, vectors, create_graph, strict)


def matrices_of(linear: LinearMap, sources: Tensors, targets: Tensors) -> list[tuple[Tensor, ...]]:
    """For each source and each target, the matrix of `linear`, shaped `source.shape + target.shape`."""
    blocks, zeros = [], [zeros_like(source) for source in sources]
    for at, source in enumerate(sources):
        rows = [linear([*zeros[:at], _unit(source, i), *zeros[at + 1 :]]) for i in range(source.numel())]
        columns = map(stack, zip(*rows)) if rows else (target.new_zeros(0) for target in targets)
        blocks.append(tuple(column.reshape(source.shape + one.shape) for column, one in zip(columns, targets)))
    return blocks


def _unit(like: Tensor, position: int) -> Tensor:
    vector = like.new_zeros(like.numel())
    vector[position] = 1
    return vector.view(like.shape)


def by_rows(outputs: Tensors, points: Tensors, create_graph: bool, strict: bool = False) -> list[tuple[Tensor, ...]]:
    """The Jacobian of each output for each point, from one backward pass for each element of the outputs."""
    return [_blocks(output, points, create_graph, strict) for output in outputs]


def by_columns(outputs: Tensors, points: Tensors, create_graph: bool) -> list[tuple[Tensor, ...]]:
    """`by_rows`, from one pass for each element of the points."""
    blocks = matrices_of(push_forward(outputs, points, create_graph), points, outputs)
    return [
        tuple(
            block.permute([*range(point.ndim, block.ndim), *range(point.ndim)]).contiguous().to(point.dtype)
            for block, point in zip(row, points)
        )
        for row in zip(*blocks)
    ]


@enable_grad()
def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """d(each output element) / d(each input element), shaped `output.shape + input.shape`.

    A tuple of outputs gives a tuple, and within it so does a tuple of inputs. With `strict`, an output that does
    not depend on an input raises instead of giving zeros. `vectorize` changes nothing. The strategy "forward-mode"
    makes a pass for each input element instead of each output element.
    """
    if strategy not in ("reverse-mode", "forward-mode"):
        raise AssertionError(f'strategy must be "reverse-mode" or "forward-mode", not {strategy!r}')
    points = _points(inputs, create_graph)
    outputs = _tensors(result := func(*points), "the function's result")
    if strategy == "forward-mode" and not strict:
        blocks = by_columns(outputs, points, create_graph)
    else:
        blocks = by_rows(outputs, points, create_graph, strict)
    return _like(result, [_like(inputs, row) for row in blocks])


def hessian(
    func: Callable[..., Tensor],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a function with one number for a result: the Jacobian of its gradient."""

    def scalar(*points: Tensor) -> Tensor:
        return _one_number("hessian", func(*points)).reshape(())

    def gradient(*points: Tensor) -> Any:
        return jacobian(scalar, _like(inputs, points), True, strict)

    return jacobian(gradient, inputs, create_graph, strict, strategy=outer_jacobian_strategy)


@enable_grad()
def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The result of `func`, and the product of `v`, which is shaped like that, with its Jacobian."""
    points = _points(inputs, create_graph)
    outputs = _tensors(result := func(*points), "the function's result")
    products = pull_back(outputs, points, _vectors(v, outputs), create_graph, strict)
    return _like(result, outputs, create_graph), _like(inputs, products, create_graph)


@enable_grad()
def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The result of `func`, and the product of its Jacobian with `v`, which is shaped like the inputs."""
    points = _points(inputs, create_graph)
    vectors, outputs = _vectors(v, points), _tensors(result := func(*points), "the function's result")
    products = push_forward(outputs, points, create_graph, strict)(vectors)
    return _like(result, outputs, create_graph), _like(result, products, create_graph)


@enable_grad()
def vhp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The one number that `func` gives, and the product of `v` with its Hessian."""
    points = _points(inputs, create_graph)
    vectors, value = _vectors(v, points), _one_number("a product with the Hessian", func(*points))
    gradients = pull_back([value], points, [ones_like(value)], True, strict)
    products = pull_back(gradients, points, vectors, create_graph, strict)
    return _like(value, [value], create_graph), _like(inputs, products, create_graph)


def hvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The one number that `func` gives, and the product of its Hessian with `v`. By symmetry, that is `vhp`."""
    return vhp(func, inputs, v, create_graph, strict)


def _blocks(output: Tensor, points: Tensors, create_graph: bool, strict: bool) -> tuple[Tensor, ...]:
    if not output.requires_grad and strict:
        raise RuntimeError(_INDEPENDENT)
    if not output.requires_grad or not output.numel():
        return tuple(point.new_zeros(output.shape + point.shape) for point in points)
    rows = [
        grad(element, points, None, True, create_graph, materialize_grads=not strict) for element in output.flatten()
    ]
    return tuple(stack(column).reshape(output.shape + point.shape) for column, point in zip(zip(*rows), points))


def _points(inputs: Any, create_graph: bool) -> Tensors:
    return [
        point.clone() if create_graph and point.requires_grad else point.detach().requires_grad_()
        for point in _tensors(inputs, "the inputs")
    ]


def _vectors(v: Any, like: Tensors) -> Tensors:
    if v is None and (len(like) != 1 or like[0].numel() != 1):
        raise RuntimeError("v can be left out only where it would be a single number")
    vectors = [ones_like(like[0])] if v is None else _tensors(v, "v")
    given, wanted = ([list(one.shape) for one in tensors] for tensors in (vectors, like))
    if given != wanted:
        raise RuntimeError(f"v must hold tensors of the shapes {wanted}, not {given}")
    return vectors


def _one_number(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1:
        raise RuntimeError(f"{name} needs a function that returns a tensor with a single element")
    return value


def _tensors(value: Any, what: str) -> tuple[Tensor, ...]:
    items = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(item, Tensor) for item in items):
        raise TypeError(f"{what} must be a Tensor or a tuple of Tensors")
    return items


def _like(given: Any, items: Sequence[Any], keep_graph: bool = True) -> Any:
    """`items` as a tuple if `given` is one, and otherwise the only item."""
    items = items if keep_graph else [item.detach() for item in items]
    return tuple(items) if isinstance(given, tuple) else items[0]
