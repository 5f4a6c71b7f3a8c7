"""`@op` turns a function on arrays, and its derivative, into a function on tensors.

>>> import numpy as np, microtorch
>>> @op(input=lambda grad, out: grad * out)
... def exp(input):
...     return np.exp(input)
>>> exp(microtorch.zeros(2, requires_grad=True))
tensor([1., 1.], grad_fn=<ExpBackward0>)

There is one rule for each input. It gets `grad`, the gradient of the result, and returns that input's gradient.
Its other parameters name what it needs, and only that is saved: any argument of the op, `out` for the result, or
`input_shape` for the shape of the rule's own input. A tensor argument that has no gradient gets None for a rule.

Called from a rule, or from another op, an op takes and returns plain arrays. A rule written with operators and ops
therefore works on arrays, which is quick, and also on tensors, which records it and so gives higher derivatives.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec

from numpy import asarray, generic, ndarray

from microtorch.arrays import Array, errors
from microtorch.arrays.quiet import on_arrays, quiet
from microtorch.engine import arguments, views
from microtorch.engine.grad_mode import is_recording
from microtorch.engine.graph import Node, Op
from microtorch.engine.tensor_base import TensorBase, wrap

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

P = ParamSpec("P")
watchers: list[Callable[..., None]] = []  # told of each op that runs; empty unless detect_anomaly is on


def op(**rules: Callable[..., Array] | None) -> Callable[[Callable[P, Array]], Callable[P, Tensor]]:
    """Declare a function on arrays to be an op, giving a derivative rule for each differentiable input."""

    def declare(forward: Callable[..., Array]) -> Callable[..., Tensor]:
        this = arguments.describe(forward, rules)
        arity, bind = len(arguments.names(forward)), arguments.binder(forward)

        @functools.wraps(forward)
        def call(*args: Any, **kwargs: Any) -> Any:
            if kwargs or len(args) != arity:
                args = bind(args, kwargs)
            if on_arrays.get() and not isinstance(args[0], TensorBase):
                return forward(*args)

            # Compute the result from the arrays inside the tensors.
            values, inputs = unwrap(this, args)
            try:
                out = quiet().run(forward, *values)
            except Exception as error:
                raise errors.explain(this.name, values, error) from error.__cause__
            if type(out) is not ndarray and isinstance(out, generic):
                out = asarray(out)  # NumPy gives a scalar for a 0-d result
            result = wrap(out)
            if out.base is not None or out is values[0]:
                views.link_if_view(result, args)

            # Give it a node, with an edge to each input that requires a gradient.
            if is_recording():
                edges = []
                values += out, None
                for position, rule, pick, needs_shape in this.rules:
                    if (parent := inputs[position]) is not None:
                        if needs_shape:
                            values[-1] = parent.shape
                        edges.append((parent, rule, pick(values)))
                if edges and out.dtype.kind == "f":
                    result._node = Node(this, out, edges, inputs)
            if watchers:
                watchers[-1](this, values[:arity], [result])
            return result

        return call

    return declare


def unwrap(op: Op, args: Sequence[Any]) -> tuple[list[Any], list[Node | None]]:
    """The arguments with arrays in place of tensors, and the node of each argument that has one."""
    values, inputs, on_gpu = [], [], False
    for arg in args:
        if isinstance(arg, TensorBase):
            values.append(array := arg._array)
            inputs.append(arg._node if arg._base is None else views.catch_up(arg))
            if type(array) is not ndarray:
                on_gpu = True
        else:
            values.append(arg if type(arg) in arguments.PLAIN else arguments.plain(op.name, arg))
            inputs.append(None)
    if on_gpu and ndarray in map(type, values):
        return unwrap(op, arguments.all_on_gpu(op.name, args))
    return values, inputs
