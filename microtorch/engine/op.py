"""An op is a function on arrays, together with its derivative. `@op` makes it a function on tensors.

>>> import numpy as np, microtorch
>>> @op(input=lambda grad, out: grad * out)
... def exp(input):
...     return np.exp(input)
>>> exp(microtorch.zeros(2, requires_grad=True))
tensor([1., 1.], grad_fn=<ExpBackward0>)

There is one rule for each input. It turns `grad`, the gradient of the result, into the gradient of that input. That is
a vector-Jacobian product, or VJP, and the Jacobian itself is never built.

A rule's other parameters name what it needs, and no other array is saved: any argument of the op, `out` for the result,
or `input_shape` for the shape of the rule's own input. A tensor argument that has no gradient gets None for a rule.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from numpy import generic, ndarray

from microtorch.arrays import Array, errors
from microtorch.arrays.array_mode import array_mode, as_array, in_array_mode
from microtorch.arrays.dtypes import NUMBERS
from microtorch.engine.graph import Node, this_thread
from microtorch.engine.tensor import TensorBase, wrap

Parents: TypeAlias = Sequence[Node | None]
Shares: TypeAlias = Iterable[tuple[Node, Array]]  # gradients, each with the node that it is for


def apply(op: Op, args: Sequence[Any]) -> Any:
    """Compute `op(*args)`, and remember how. Everything that can be differentiated comes through here."""
    if (interceptor := this_thread.interceptor) is not None:
        return interceptor(op, args)
    values, parents = op.unwrap(args)
    out = op.run(values)
    return op.record(args, values, parents, out)


class Op:
    """A kind of computation. Seam: views, writes, joint ops and `Function` are subclasses that change a step or two."""

    def __init__(self, forward: Callable[..., Any], rules: dict[str, Any], printed: Any = None) -> None:
        self.forward, self.name, self.printed = forward, forward.__name__.strip("_"), printed
        self.parameters = _parameters(forward)
        offered = [*self.parameters, "out", "input_shape"]
        settings = [name for name in self.parameters if name not in rules]  # such as `dim`; these are always saved
        self.rules = [Rule(input, rule, offered, settings) for input, rule in rules.items() if rule is not None]
        # Where only shapes and settings are saved there is nothing to free, and backward() may come by again.
        self.saves_values = any(name == "out" or name in rules for rule in self.rules for name in rule.names)

    def unwrap(self, args: Sequence[Any]) -> tuple[list[Any], Parents]:
        """The arguments with arrays in place of tensors, and the node of each argument that has one."""
        values, parents, on_gpu = [], [], False
        for arg in args:
            if isinstance(arg, TensorBase):
                values.append(array := arg._array)
                parents.append(arg._node if arg._base is None else arg._current_node())
                if type(array) is not ndarray:
                    on_gpu = True
            else:
                values.append(arg if type(arg) in _PLAIN else _plain(self.name, arg))
                parents.append(None)
        if on_gpu and ndarray in map(type, values):
            return self.unwrap([arg._beside_gpu(self.name) if isinstance(arg, TensorBase) else arg for arg in args])
        return values, parents

    def run(self, values: list[Any]) -> Any:
        """The result, computed on arrays."""
        try:
            out = array_mode().run(self.forward, *values)
        except Exception as error:
            raise errors.explain(self.name, values, error) from error.__cause__
        return out if type(out) is ndarray else as_array(out)  # NumPy gives a scalar for a 0-d result

    def record(self, args: Sequence[Any], values: list[Any], parents: Parents, out: Any) -> Any:
        """The result as a tensor. It gets a node if a gradient can flow from it to an input that wants one."""
        if this_thread.recording and out.dtype.kind == "f" and (saved := self.save(values, parents, out)):
            return wrap(out, Node(self, parents, saved, out))
        return wrap(out)

    def save(self, values: list[Any], parents: Parents, out: Array) -> list[Any] | None:
        """The arguments and the result, with None for each array that no rule will read. None if no rule will run."""
        values.append(out)
        saved, is_needed = [None] * len(values), False
        for rule in self.rules:
            if parents[rule.input] is not None:
                is_needed = True
                for position in rule.saves:
                    saved[position] = values[position]
            elif type(values[rule.input]) in NUMBERS:  # the 1 in `x + 1` costs nothing, and pictures can use it
                saved[rule.input] = values[rule.input]
        return saved if is_needed else None

    def vjp(self, grad: Array, saved: Sequence[Any], parents: Parents) -> Shares:
        """Given the gradient of the result, each parent's share of it."""
        shares = []
        for rule in self.rules:
            if (parent := parents[rule.input]) is not None:
                shares.append((parent, rule.call(grad, [*saved, parent.shape] if rule.needs_shape else saved)))
        return shares

    def printed_name(self, node: Node) -> str:
        """What PyTorch prints for `node`. `printed` is that name or a function for it, if ours is not the same."""
        if self.printed is None:
            return self.name.title().replace("_", "") + "Backward0"
        return self.printed(node) if callable(self.printed) else self.printed

    def as_function(self) -> Callable[..., Any]:
        """This op as a function on tensors. Called by a rule or by another op, it works on plain arrays instead."""
        forward, arity = self.forward, len(self.parameters)
        defaults = dict(zip(reversed(self.parameters), reversed(forward.__defaults__ or ())))

        @functools.wraps(forward)
        def call(*args: Any, **kwargs: Any) -> Any:
            if kwargs or len(args) != arity:
                rest, named = self.parameters[len(args) :], defaults | kwargs
                if len(args) > arity or not kwargs.keys() <= set(rest) <= named.keys():
                    return forward(*args, **kwargs)  # the call does not fit, and Python will say why
                args += tuple(map(named.get, rest))
            if in_array_mode() and not isinstance(args[0], TensorBase):
                return forward(*args)
            return apply(self, args)

        call.op = self  # type: ignore[attr-defined]
        return call


class Rule:
    """The VJP for one input of an op. The names of its parameters say what it is to be given."""

    def __init__(self, input: str, function: Callable[..., Array], offered: list[str], settings: list[str]) -> None:
        self.names = _parameters(function)[1:]  # the first is `grad`
        if unknown := [name for name in (input, *self.names) if name not in offered]:
            raise TypeError(f"the rule for {input} names {unknown}, but can only name {offered}")
        self.input = offered.index(input)
        self.saves = [offered.index(name) for name in {*self.names, *settings} - {"input_shape"}]
        self.needs_shape = "input_shape" in self.names
        self.call = _given(function, [offered.index(name) for name in self.names])


def op(printed: Any = None, /, **rules: Callable[..., Array] | None) -> Callable[[Any], Callable[..., Any]]:
    """Declare a function on arrays to be an op, giving a rule for each differentiable input."""
    return lambda forward: Op(forward, rules, printed).as_function()


def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def _given(rule: Callable[..., Array], positions: list[int]) -> Callable[[Array, Sequence[Any]], Array]:
    """`rule`, taking what it names from the saved values. The common cases avoid `*`, which is slow."""
    match positions:
        case []:
            return lambda grad, saved: rule(grad)
        case [a]:
            return lambda grad, saved: rule(grad, saved[a])
        case [a, b]:
            return lambda grad, saved: rule(grad, saved[a], saved[b])
    select = operator.itemgetter(*positions)
    return lambda grad, saved: rule(grad, *select(saved))


_PLAIN = NUMBERS | {str, tuple, type(None)}


def _plain(op_name: str, value: Any) -> Any:
    """An argument that is not a tensor. A NumPy scalar counts as a Python number, so it never widens a dtype."""
    if isinstance(value, generic):
        return value.item()
    if hasattr(value, "__array__"):
        raise errors.not_a_tensor(op_name, value)
    return value
