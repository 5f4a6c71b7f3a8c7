"""`@op` turns a function on arrays, and its derivative, into a function on tensors.

    @op(input=lambda grad, out: grad * (1 - out * out))
    def tanh(input):
        return np.tanh(input)

There is one rule for each input. It gets `grad`, the gradient of the result, and returns that input's gradient.
Its other parameters name what it needs, and only that is saved: any argument of the op, `out` for the result, or
`input_shape` for the shape of the rule's own input. A tensor argument that has no gradient gets None for a rule.

An op returns a tensor when given tensors and a plain array when given arrays. A rule written with operators and
ops therefore works on both: on arrays in an ordinary backward pass, and on tensors, which records it and so gives
higher derivatives, under `create_graph=True`.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from microtorch.arrays import Array, errors, kernels
from microtorch.arrays.quiet import inside_engine, quiet
from microtorch.engine import arguments
from microtorch.engine.grad_mode import grad_mode
from microtorch.engine.graph import OWN_NODE, Node, Saved
from microtorch.engine.tensor_base import TensorBase, wrap
from microtorch.engine.views import catch_up, mark_as_view

if TYPE_CHECKING:
    from microtorch.tensors import Tensor

P = ParamSpec("P")
ALL_RULES: weakref.WeakSet[Any] = weakref.WeakSet()  # lets a test check that no derivative goes unchecked


class Rule:
    """The derivative of an op with respect to one of its inputs."""

    def __init__(self, forward: Callable[..., Array], input: str, rules: dict[str, Any]) -> None:
        self.forward, self.input, self.function = forward, input, rules[input]
        parameters = arguments.names(forward)
        needs = arguments.names(self.function)[1:]
        self.position = parameters.index(input)
        self.pick = arguments.picker(needs, among=[*parameters, "out", "input_shape"])
        self.saves_values = any(name == "out" or name in rules for name in needs)
        ALL_RULES.add(self)


def op(**rules: Callable[..., Array] | None) -> Callable[[Callable[P, Array]], Callable[P, Tensor]]:
    """Declare a function on arrays to be an op, giving a derivative rule for each differentiable input."""

    def declare(forward: Callable[..., Array]) -> Callable[..., Tensor]:
        name = forward.__name__.strip("_")
        derivatives = [Rule(forward, input, rules) for input in rules if rules[input] is not None]
        arity, bind = len(arguments.names(forward)), arguments.binder(forward)

        @functools.wraps(forward)
        def call(*args: Any, **kwargs: Any) -> Any:
            if kwargs or len(args) != arity:
                args = bind(args, kwargs)
            for arg in args:
                if isinstance(arg, TensorBase):
                    return apply(name, forward, derivatives, args)
            if not inside_engine.get():
                raise errors.not_a_tensor(name, args[0])
            return forward(*args)

        return call

    return declare


def apply(name: str, forward: Callable[..., Array], rules: list[Rule], args: Sequence[Any]) -> Tensor:
    """Run `forward` on the arrays inside `args`. If an input requires a gradient, give the result a node."""
    arrays, saved, tracked = unwrap(name, args)
    try:
        out = quiet().run(forward, *arrays)
    except Exception as error:
        raise errors.explain(name, arrays, error) from error.__cause__
    if isinstance(out, np.generic):
        out = np.asarray(out)  # NumPy gives a scalar for a 0-d result, and a scalar cannot be changed in place
    result = wrap(out)
    for arg in args:
        if isinstance(arg, TensorBase) and kernels.may_alias(out, arg._array):
            mark_as_view(result, arg)

    if tracked and grad_mode.recording and out.dtype.kind == "f":
        saved += (out, result._version, OWN_NODE), (None, None, None)
        edges, saves_values = [], False
        for rule in rules:
            parent = saved[rule.position][2]
            if parent is not None:
                saved[-1] = (parent.shape, None, None)
                edges.append((parent, rule.function, rule.pick(saved)))
                saves_values |= rule.saves_values
        if edges:
            result._node = Node(name, out, edges, saves_values)
    return result


def unwrap(name: str, args: Sequence[Any]) -> tuple[list[Any], list[Saved], bool]:
    """The arguments with arrays in place of tensors, the same ready to be saved, and whether any has a node."""
    arrays: list[Any] = []
    saved: list[Saved] = []
    tracked = on_gpu = False
    for arg in args:
        if isinstance(arg, TensorBase):
            value = arg._array
            node = arg._node if arg._base is None else catch_up(arg)
            saved.append((value, arg._version, node))
            tracked = tracked or node is not None
            on_gpu = on_gpu or type(value) is not np.ndarray
        else:
            value = arg if type(arg) in arguments.PLAIN else arguments.plain(name, arg)
            saved.append((value, None, None))
        arrays.append(value)
    if on_gpu and np.ndarray in map(type, arrays):
        return unwrap(name, arguments.all_on_gpu(name, args))
    return arrays, saved, tracked
