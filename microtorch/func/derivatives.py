"""Derivatives as functions. They nest, and work under `no_grad`.

A result keeps a graph only if it depends on a tensor from outside that requires gradients, such as the argument of an
enclosing transform. Otherwise the backward pass is the quick, unrecorded one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from microtorch.autograd.functional import by_columns, by_rows, pull_back, push_forward
from microtorch.compat import unsupported
from microtorch.engine.graph import tick
from microtorch.extensions.grad_mode import enable_grad, is_grad_enabled
from microtorch.func.batching import require_randomness
from microtorch.tensors import Tensor, trees
from microtorch.tensors.creation import ones_like

__all__ = ["grad", "grad_and_value", "vjp", "jvp", "jacrev", "jacfwd", "hessian"]

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


class _Run:
    """One recorded call of `func`, with stand-ins for the arguments that it is to be differentiated by."""

    def __init__(
        self, name: str, func: Function, args: Sequence[Any], kwargs: dict[str, Any], argnums: Argnums, has_aux: bool
    ) -> None:
        self.name, self.has_aux, self.aux, self.may_record = name, has_aux, None, is_grad_enabled()
        self.start = tick()
        positions, args = _positions(argnums, len(args)), list(args)
        with enable_grad():
            for at in positions:
                args[at] = trees.mapped(self._stand_in, args[at])
            self.inputs = args[argnums] if isinstance(argnums, int) else tuple(args[at] for at in positions)
            self.points = trees.leaves(self.inputs)
            # The function may write to its arguments, and the points must keep their nodes.
            for at in positions:
                args[at] = trees.mapped(Tensor.clone, args[at])
            self.result = func(*args, **kwargs)
        if has_aux:
            if not isinstance(self.result, tuple) or len(self.result) != 2:
                raise RuntimeError(f"with has_aux=True, {name} needs a function that returns a pair: (output, aux)")
            self.result, self.aux = self.result
        self.outputs = trees.tensors(self.result, f"the results of the function given to {name}")
        self.records = self.depends_on_outside(self.outputs)

    def _stand_in(self, value: Any) -> Tensor:
        if not isinstance(value, Tensor):
            raise ValueError(f"{self.name} differentiates by tensors, not {type(value).__name__}: use torch.tensor()")
        if not value.is_floating_point():
            raise RuntimeError(f"{self.name} differentiates by floating-point tensors, not {value.dtype}")
        return value.clone() if self.may_record and value.requires_grad else value.detach().requires_grad_()

    def depends_on_outside(self, tensors: Sequence[Tensor]) -> bool:
        """Whether their graph reaches a node that is older than this run."""
        unexplored = [one._current_node() for one in tensors if one.requires_grad] if self.may_record else []
        reached = set(unexplored)
        while unexplored:
            if (node := unexplored.pop()) is not None:
                if node.time < self.start:
                    return True
                unexplored += (new := set(node.parents) - reached)
                reached |= new
        return False

    def needs_graph(self, vectors: Sequence[Tensor]) -> bool:
        return is_grad_enabled() and (self.records or any(vector.requires_grad for vector in vectors))

    def value(self) -> Any:
        return self.result if self.records else trees.mapped(Tensor.detach, self.result)

    def with_aux(self, *results: Any) -> Any:
        """`results`, followed by the auxiliary output if there is one."""
        if self.has_aux:
            return *results, trees.mapped(self._released, self.aux)
        return results if len(results) > 1 else results[0]

    def _released(self, value: Any) -> Any:
        return value.detach() if isinstance(value, Tensor) and not self.depends_on_outside([value]) else value


def _positions(argnums: Argnums, count: int) -> list[int]:
    given = argnums if isinstance(argnums, tuple) else (argnums,)
    if not given or not all(isinstance(at, int) and -count <= at < count for at in given):
        raise RuntimeError(f"argnums={argnums!r} must be an int or a tuple of ints, among {count} positional arguments")
    positions = [at % count for at in given]
    if len(set(positions)) < len(positions):
        raise RuntimeError(f"argnums={argnums!r} names an argument twice")
    return positions


def _vectors(given: Any, tree: Any, what: str) -> list[Tensor]:
    error = RuntimeError(f"{what} must have the same structure and shapes")
    vectors = trees.matched(given, tree, error)
    if any(not isinstance(a, Tensor) or a.shape != b.shape for a, b in zip(vectors, trees.leaves(tree))):
        raise error
    return vectors


def _gradient(run: _Run) -> Any:
    if not isinstance(run.result, Tensor) or run.result.ndim:
        found = f"shape {list(run.result.shape)}" if isinstance(run.result, Tensor) else type(run.result).__name__
        raise RuntimeError(f"{run.name} needs a function that returns a 0-d tensor, not {found}: use torch.func.jacrev")
    return trees.filled(run.inputs, pull_back(run.outputs, run.points, [ones_like(run.result)], run.records))


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of `func` by the arguments at `argnums`. With `has_aux`, its second result is passed along."""

    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        run = _Run("grad", func, args, kwargs, argnums, has_aux)
        return run.with_aux(_gradient(run))

    return gradient


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """`grad`, giving a pair: the gradient, and what `func` returns."""

    @functools.wraps(func, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        run = _Run("grad_and_value", func, args, kwargs, argnums, has_aux)
        return _gradient(run), run.with_aux(run.value())

    return both


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`func(*primals)`, and a function that multiplies vectors shaped like that by the Jacobian."""
    run = _Run("vjp", func, primals, {}, tuple(range(len(primals))), has_aux)

    def product(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        vectors = _vectors(cotangents, run.result, "the cotangents and the function's result")
        records = create_graph is not False and run.needs_graph(vectors)
        return trees.filled(run.inputs, pull_back(run.outputs, run.points, vectors, records))

    return run.with_aux(run.value(), product)


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> Any:
    """`func(*primals)`, and how quickly that changes as they move along `tangents`."""
    if not isinstance(primals, tuple):
        raise RuntimeError("jvp needs its primals in a tuple, as in jvp(f, (x,), (v,))")
    run = _Run("jvp", func, primals, {}, tuple(range(len(primals))), has_aux)
    vectors = _vectors(tangents, run.inputs, "the tangents and the primals")
    if strict and not all(output.requires_grad for output in run.outputs):
        raise RuntimeError("an output does not depend on the primals, which strict=True does not allow")
    products = push_forward(run.outputs, run.points, run.needs_graph(vectors))(vectors)
    return run.with_aux(run.value(), trees.filled(run.result, products))


def _jacobian(name: str, blocks_of: Function, func: Function, argnums: Argnums, has_aux: bool) -> Function:
    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        run = _Run(name, func, args, kwargs, argnums, has_aux)
        with enable_grad():
            blocks = blocks_of(run.outputs, run.points, run.records)
        return run.with_aux(trees.filled(run.result, [trees.filled(run.inputs, row) for row in blocks]))

    return jacobian


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Function:
    """The Jacobian of `func`, from a pass for each element of its result. `chunk_size` changes nothing."""
    return _jacobian("jacrev", by_rows, func, argnums, has_aux)


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error") -> Function:
    """The Jacobian of `func`, from a pass for each element of its arguments. It runs once, so all share its draws."""
    if require_randomness(randomness) == "different":
        raise unsupported.setting("jacfwd", "randomness", randomness)
    return _jacobian("jacfwd", by_columns, func, argnums, has_aux)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """The second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)
