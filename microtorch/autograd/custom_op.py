"""`autograd.op`: a NumPy function and its derivative rules, as a function on tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from microtorch.arrays import Array
from microtorch.arrays.array_mode import in_array_mode
from microtorch.engine.op import Parents, Shares
from microtorch.extensions import hooks
from microtorch.extensions.declaring import P, Rule, on_tensors
from microtorch.extensions.higher_order import with_history
from microtorch.extensions.views import ViewOp
from microtorch.tensors import Tensor


class _CustomOp(ViewOp):
    def vjp(self, grad: Array, saved: Sequence[Any], parents: Parents) -> Shares:
        if in_array_mode():
            saved = with_history(saved)
        shares = hooks.call_user(super().vjp, hooks.for_user(grad), saved, parents)
        return [(parent, hooks.from_user(share)) for parent, share in shares]


def op(**rules: Rule) -> Callable[[Callable[P, Array]], Callable[P, Tensor]]:
    """Declare a function on NumPy or CuPy arrays to be an op, giving a rule for each differentiable input.

    >>> import numpy as np, microtorch as torch
    >>> @op(input=lambda grad, input: grad * torch.rsqrt(1 + input.square()))
    ... def asinh(input):
    ...     return np.arcsinh(input)
    >>> asinh(torch.zeros(2, requires_grad=True))
    tensor([0., 0.], grad_fn=<AsinhBackward0>)

    A rule turns `grad`, the gradient of the result, into that of its input. Its other parameters name what it needs:
    any argument, `out` for the result, or `input_shape` for the shape of its own input. It gets tensors, so it may use
    any of microtorch's functions and methods, and then gives derivatives of every order. A tensor argument that has no
    gradient gets None for a rule.
    """
    return lambda forward: on_tensors(_CustomOp(forward, rules))
