"""How the catalogue declares its functions: an op has rules of its own, and a composite is built from ops.

In a first-order pass the catalogue's rules get plain arrays, which is quicker. So they may use operators, indexing, and
ops: the functions declared with `@op`, `@view_op` or `@joint`, and `cat` and `stack`. Composites need tensors.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from microtorch.arrays import Array, errors
from microtorch.engine.graph import Node, this_thread
from microtorch.engine.op import Op
from microtorch.engine.tensor import TensorBase

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
Printed = str | Callable[[Node], str] | None
Rule = Callable[..., Array] | None

_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}


def op(printed: Printed = None, /, **rules: Rule) -> Callable[[Callable[P, Array]], Callable[P, Tensor]]:
    """The engine's `@op`, telling editors and `help` that the result takes and returns tensors."""
    return lambda forward: on_tensors(Op(forward, rules, printed))


def on_tensors(op: Op) -> Callable[..., Tensor]:
    """`op` as a function, with Tensor in its signature wherever its author wrote Array."""
    written = op.forward.__annotations__
    written.update({name: "Tensor" for name, annotation in written.items() if annotation == "Array"})
    return op.as_function()


def composite(function: F) -> F:
    """Mark a public function that is built from ops. It needs a tensor, takes `axis=` too, and is one event."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if args and not isinstance(args[0], TensorBase):
            raise errors.not_a_tensor(function.__name__, args[0])
        if kwargs:
            kwargs = {_NUMPY_SPELLINGS.get(name, name): value for name, value in kwargs.items()}
        if (interceptor := this_thread.interceptor) is not None:
            return interceptor(function, args, kwargs)
        return function(*args, **kwargs) if kwargs else function(*args)

    return cast(F, call)


def array_of(value: Any) -> Any:
    """The array inside a tensor; anything else as it is."""
    return value._array if isinstance(value, TensorBase) else value
