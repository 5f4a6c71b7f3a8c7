"""How far to go along a direction: algorithms 3.5 and 3.6 in Nocedal and Wright's Numerical Optimization.

The constants and safeguards are those that PyTorch uses, so that both libraries try the same lengths.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from microtorch.tensors import Tensor

_DECREASE, _FLATNESS = 1e-4, 0.9  # the shares of the first slope that the two Wolfe conditions ask for
_SMALLEST_MOVE = 1e-9


class Trial(NamedTuple):
    """The loss, its gradient and its slope along the direction, after a step of `length`."""

    length: Any  # a number or a 0-d tensor
    loss: float
    grad: Tensor
    slope: Tensor


def strong_wolfe(attempt: Callable[[Any], Trial], start: Trial, length: Any, reach: Tensor, budget: int) -> Trial:
    """A trial at which the loss is both lower and flatter than at `start`, or else the best one found.

    It attempts `length`, and at most `budget` more. `reach` is how far a length of 1 moves any parameter.
    """

    def is_too_high(trial: Trial) -> bool:
        return bool(trial.loss > start.loss + _DECREASE * trial.length * start.slope)

    def is_flat(trial: Trial) -> bool:
        return bool(trial.slope.abs() <= -_FLATNESS * start.slope)

    # Go further and further, until a minimum must lie between the last two trials.
    last, new, spent = start, attempt(length), 0
    while spent < budget:
        if is_too_high(new) or (spent > 1 and new.loss >= last.loss):
            break
        if is_flat(new):
            return new
        if new.slope >= 0:
            break
        nearest = new.length + 0.01 * (new.length - last.length)
        last, new, spent = new, attempt(_cubic_minimum(last, new, nearest, 10 * new.length)), spent + 1
    else:
        last = start

    # Close in on it, from the `best` end of the interval and the `other`.
    best, other = (last, new) if last.loss <= new.loss else (new, last)
    was_at_edge = False
    for _ in range(budget - spent):
        left, right = (best, other) if best.length <= other.length else (other, best)
        low, high = left.length, right.length
        if (high - low) * reach < _SMALLEST_MOVE:
            break
        length, margin = _cubic_minimum(left, right, low, high), 0.1 * (high - low)
        is_at_edge = bool(min(high - length, length - low) < margin)
        if is_at_edge and (was_at_edge or not low < length < high):  # the interval would hardly shrink
            length, is_at_edge = high - margin if high - length < length - low else low + margin, False
        new, was_at_edge = attempt(length), is_at_edge
        if is_too_high(new) or new.loss >= best.loss:
            best, other = (best, new) if best.loss <= new.loss else (new, best)
        elif is_flat(new):
            return new
        else:
            best, other = new, best if new.slope * (other.length - best.length) >= 0 else other
    return best


def _cubic_minimum(a: Trial, b: Trial, low: Any, high: Any) -> Any:
    """Where, within bounds, the cubic that fits `a` and the longer `b` is lowest: equation 3.59 in the book."""
    bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
    root = (bend * bend - a.slope * b.slope).sqrt()
    if root.isnan():  # it has no minimum
        return (low + high) / 2
    length = b.length - (b.length - a.length) * ((b.slope + root - bend) / (b.slope - a.slope + 2 * root))
    return min(max(length, low), high)
