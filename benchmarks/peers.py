"""The plain networks again, in JAX and in NumPy with gradients written by hand."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from workloads import Dense, Step, dense_problem

import microtorch


def _start(dense: Dense) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray, np.ndarray]:
    """The weights and data that the other libraries start from."""
    microtorch.manual_seed(0)
    model, x, y = dense_problem(microtorch, dense)
    arrays = [parameter.detach().numpy() for parameter in model.parameters()]
    return [(weight.T.copy(), bias) for weight, bias in zip(arrays[::2], arrays[1::2])], x.numpy(), y.numpy()


def by_hand(dense: Dense) -> Step:
    """The floor for anything that makes one NumPy call for each operation: no graph, no checks."""
    layers, x, y = _start(dense)
    ones = np.ones(len(x), np.float32)

    def step() -> float:
        inputs: list[np.ndarray] = []
        out = x
        for weight, bias in layers:
            inputs.append(np.maximum(out, 0) if inputs else out)
            out = inputs[-1].dot(weight)
            out += bias
        logits = out
        if dense.squashed or dense.logistic:
            out = 1 / (1 + np.exp(-out))
        error = out - y
        grad = error * ((1 if dense.logistic else 2) / error.size)
        if dense.squashed:
            grad *= out * (1 - out)
        for (weight, bias), input in zip(layers[::-1], inputs[::-1]):
            for_weight, for_bias = input.T.dot(grad), ones.dot(grad)
            if input is not x:
                grad = grad.dot(weight.T) * (input > 0)
            weight -= dense.lr * for_weight
            bias -= dense.lr * for_bias
        if dense.logistic:
            return float((np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - logits * y).sum()) / y.size
        return float(np.vdot(error, error)) / error.size

    return step


def with_jax(dense: Dense) -> Step:
    """`jax.jit` of the whole step."""
    import jax

    layers, x, y = jax.device_put(_start(dense))

    def loss(layers: Any, out: Any, y: Any) -> Any:
        for (weight, bias), depth in zip(layers, itertools.count()):
            out = (jax.nn.relu(out) if depth else out) @ weight + bias
        if dense.logistic:
            return (jax.nn.softplus(out) - out * y).mean()
        return (((jax.nn.sigmoid(out) if dense.squashed else out) - y) ** 2).mean()

    def update(layers: Any, x: Any, y: Any) -> Any:
        value, grads = jax.value_and_grad(loss)(layers, x, y)
        return jax.tree.map(lambda values, grad: values - dense.lr * grad, layers, grads), value

    compiled = jax.jit(update)

    def step() -> float:
        nonlocal layers
        layers, value = compiled(layers, x, y)
        return value.item()

    return step
