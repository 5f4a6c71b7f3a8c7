"""Recurrent layers, each a single op over a whole sequence [steps, batch, width].

Only what depends on the previous step is done in a loop. Backwards, that is carrying the gradient of the state from
step to step ("backpropagation through time"); each gate's local slope is worked out for all steps beforehand.
Gates are kept as [gate, batch, width], and gradients in order of steps: NumPy is quickest on one block of memory.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from microtorch.arrays import Array, kernels, products
from microtorch.extensions.adjoints import spread
from microtorch.extensions.events import event
from microtorch.extensions.joint import Backward, joint
from microtorch.ops import cat, relu, sigmoid, stack, tanh
from microtorch.ops.products import outer_sum, product
from microtorch.ops.shaping import contiguous, rows
from microtorch.tensors import Tensor


def _by_gate(weight: Array, gates: int) -> Array:
    """[gates * width, inputs] as [gate, inputs, width]."""
    return contiguous(weight.reshape(gates, len(weight) // gates, weight.shape[1]).swapaxes(1, 2))


def _multiplier(states: Array, weights: Array) -> Callable[[Array, Array], Array]:
    """`product`, or for small arrays the call that it would come to."""
    if type(states) is not np.ndarray or len(states) * math.prod(weights.shape[-2:]) >= products.FEW:
        return product
    return np.ndarray.dot if weights.ndim == 2 else operator.matmul


def _squasher(states: Array) -> Callable[[Array], Array]:
    """`tanh`, or for plain arrays the call that it would come to."""
    return np.tanh if type(states) is np.ndarray else tanh


def _input_terms(input: Array, weight: Array, bias: Array, gates: int) -> Array:
    """What the input adds to each gate, as [step, gate, batch, width]."""
    terms, width = product(rows(input), _by_gate(weight, gates)), len(weight) // gates
    if bias is not None:
        terms += bias.reshape(gates, 1, width)
    terms = terms.reshape(gates, *input.shape[:2], width).swapaxes(0, 1)
    return terms.copy() if type(terms) is np.ndarray else terms  # NumPy is quicker to add one block than several


def _both(b_ih: Array, b_hh: Array) -> Array:
    return None if b_ih is None else b_ih + b_hh


def _shared_gradients(
    input: Array, states: Array, w_ih: Array, from_input: Array, from_state: Array, needed: list[bool]
) -> list[Array]:
    """The gradients of the input, weights and biases, from those of the terms that input and state add to the gates."""
    for_input = product(from_input, w_ih) if needed[0] else None
    return [for_input, outer_sum(from_input, input), outer_sum(from_state, states), from_input, from_state]


@joint()
def rnn(
    input: Array, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array, h: Array, rectified: bool
) -> tuple[Array, Backward]:
    """h = tanh(W x + U h + b), or with relu. Returns every h."""
    recurrent, states = _by_gate(w_hh, 1)[0], [h]
    for term in _input_terms(input, w_ih, _both(b_ih, b_hh), 1)[:, 0]:
        states.append((relu if rectified else tanh)(term + product(states[-1], recurrent)))

    def backward(grad: Array, needed: list[bool]) -> list[Array]:
        every = stack(states)
        slopes, carried, steps = every[1:] > 0 if rectified else 1 - every[1:] * every[1:], 0, []
        for step in reversed(range(len(input))):
            steps.append((grad[step] + carried) * slopes[step])
            carried = product(steps[-1], w_hh)
        for_gates = stack(steps[::-1])
        return [*_shared_gradients(input, every[:-1], w_ih, for_gates, for_gates, needed), carried]

    return stack(states[1:]), backward


@joint()
def gru(input: Array, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array, h: Array) -> tuple[Array, Backward]:
    """With gates r and z, and the candidate n = tanh(W x + r * (U h)): h = n + z * (h - n). Returns every h."""
    batch, width = h.shape
    recurrent, states, kept = _by_gate(w_hh, 3), [h], []
    times, times_back = _multiplier(h, recurrent), _multiplier(h, w_hh)
    offset = None if b_hh is None else spread(b_hh.reshape(3, 1, width), (3, batch, width))
    squash = _squasher(h)
    for term in _input_terms(input, w_ih, b_ih, 3):
        memory = times(h, recurrent) if offset is None else times(h, recurrent) + offset
        gates, recalled = sigmoid(term[:2] + memory[:2]), memory[2]
        r, z = gates[0], gates[1]
        n = squash(term[2] + r * recalled)
        h = n + z * (h - n)
        states.append(h)
        kept.append((r, z, n, recalled))

    def backward(grad: Array, needed: list[bool]) -> list[Array]:
        previous, (r, z, n, recalled) = stack(states[:-1]), map(stack, zip(*kept))
        # dh / d(what goes into each gate)
        to_n = (1 - z) * (1 - n * n)
        to_r, to_z = to_n * recalled * (r * (1 - r)), (previous - n) * (z * (1 - z))
        slopes, carried, totals, steps = stack([to_r, to_z, to_n * r], 2), 0, [], []
        grad = contiguous(grad)
        for step in reversed(range(len(input))):
            totals.append(total := grad[step] + carried)
            steps.append((slopes[step] * total[:, None]).reshape(batch, 3 * width))
            carried = times_back(steps[-1], w_hh) + total * z[step]
        from_state = stack(steps[::-1])
        from_input = cat([from_state[..., : 2 * width], stack(totals[::-1]) * to_n], 2)
        return [*_shared_gradients(input, previous, w_ih, from_input, from_state, needed), carried]

    return stack(states[1:]), backward


@joint()
def lstm(
    input: Array, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array, h: Array, c: Array
) -> tuple[Array, Backward]:
    """With gates i, f and o, and the candidate g: c = f * c + i * g; h = o * tanh(c). Gives each h, the last c."""
    batch, width = h.shape
    # sigmoid(x) = (1 + tanh(x / 2)) / 2, so with the weights of i, f and o halved, one tanh serves all four.
    halved = [
        None
        if whole is None
        else cat([whole[: 2 * width] * 0.5, whole[2 * width : 3 * width], whole[3 * width :] * 0.5])
        for whole in (w_ih, _both(b_ih, b_hh), w_hh)
    ]
    recurrent, states, kept = _by_gate(halved[2], 4), [h], []
    times, half, squash = _multiplier(h, recurrent), kernels.number_for(h, 0.5), _squasher(h)
    for term in _input_terms(input, halved[0], halved[1], 4):
        squeezed, before = squash(times(h, recurrent) + term), c
        gates = squeezed * half + half
        c = gates[1] * c + gates[0] * squeezed[2]
        squashed = squash(c)
        h = gates[3] * squashed
        states.append(h)
        kept.append((gates, before, squashed))

    def backward(grads: list[Array], needed: list[bool]) -> list[Array]:
        (grad, for_c), (every_gate, befores, squasheds) = grads, zip(*kept)
        (i, f, g, o), before, squashed = stack(every_gate, 1), stack(befores), stack(squasheds)
        g = 2 * g - 1
        # dc / d(what goes into i, f and g), dh / d(what goes into o), and dh / dc
        slopes = stack([g * (i * (1 - i)), before * (f * (1 - f)), i * (1 - g * g), squashed * (o * (1 - o))], 2)
        slopes, to_c = slopes.reshape(len(input), batch, 4 * width), o * (1 - squashed * squashed)
        carried, steps, times = 0, [], _multiplier(h, w_hh)
        join = np.concatenate if type(h) is np.ndarray else cat
        grad = contiguous(grad)
        for step in reversed(range(len(input))):
            for_h = grad[step] + carried
            for_c = for_c + for_h * to_c[step]
            steps.append(slopes[step] * join([for_c, for_c, for_c, for_h], 1))
            carried, for_c = times(steps[-1], w_hh), for_c * f[step]
        for_gates = stack(steps[::-1])
        return [*_shared_gradients(input, stack(states[:-1]), w_ih, for_gates, for_gates, needed), carried, for_c]

    return (stack(states[1:]), c), backward


@event
def gru_cell(from_input: Tensor, from_state: Tensor, h: Tensor) -> Tensor:
    """One step of `gru`, given the terms W x and U h. For a single step, ordinary ops cost less than its setting up."""
    width = h.shape[-1]
    gates = sigmoid(from_input + from_state)
    n = tanh(from_input[..., 2 * width :] + gates[..., :width] * from_state[..., 2 * width :])
    return n + gates[..., width : 2 * width] * (h - n)


@event
def lstm_cell(terms: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """One step of `lstm`, given W x + U h."""
    i, f, g, o = (slice(gate * c.shape[-1], (gate + 1) * c.shape[-1]) for gate in range(4))
    gates = sigmoid(terms)
    c = gates[..., f] * c + gates[..., i] * tanh(terms[..., g])
    return gates[..., o] * tanh(c), c
