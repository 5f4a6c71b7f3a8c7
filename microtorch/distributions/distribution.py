"""What all distributions share: shapes, checks and printing."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

from microtorch.arrays import Array, dtypes
from microtorch.arrays.shapes import Size
from microtorch.extensions.declaring import array_of
from microtorch.extensions.events import event
from microtorch.extensions.grad_mode import no_grad
from microtorch.ops import broadcast_tensors
from microtorch.tensors import Tensor
from microtorch.tensors.creation import tensor

SCALAR = Size()


@event
def _check(test: Callable[..., Array], args: tuple[Any, ...], need: str, shown: Tensor) -> None:
    if not test(*map(array_of, args)).all():  # on arrays, as there is nothing to record
        raise ValueError(f"{need}, but found invalid values:\n{shown}")


def is_a_number(values: Array) -> Array:
    return values == values


def is_positive(values: Array) -> Array:
    return values > 0


def is_not_negative(values: Array) -> Array:
    return values >= 0


def as_parameters(*values: Any) -> Sequence[Tensor]:
    """Numbers or tensors as tensors of one shape. A number takes the dtype and the device of the first tensor."""
    like = next((value for value in values if isinstance(value, Tensor)), None)
    tensors = [_as_tensor(value, like) for value in values]
    return tensors if all(one.shape == tensors[0].shape for one in tensors) else broadcast_tensors(*tensors)


def _as_tensor(value: Any, like: Tensor | None) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, numbers.Real):
        raise ValueError(f"a distribution needs numbers or tensors, not a {type(value).__name__}: use torch.tensor()")
    if like is not None:
        return tensor(value, dtype=like.dtype if like.is_floating_point() else None, device=like.device)
    return tensor(value, dtype=dtypes.get_default_dtype())


def times_log(factor: Tensor, value: Tensor) -> Tensor:
    """`factor * log(value)`, with 0 * log(0) = 0."""
    return factor * (value + ((factor == 0) & (value == 0))).log()


class Distribution:
    """A batch of distributions. A draw has the shape `sample_shape + batch_shape + event_shape`."""

    has_rsample = False
    _validate_args = True
    _parameter_names: tuple[str, ...] = ()

    def __init__(
        self,
        batch_shape: Sequence[int] = SCALAR,
        event_shape: Sequence[int] = SCALAR,
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their parameters and values. At first they do."""
        if value not in (True, False):
            raise ValueError(f"expected True or False, not {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch of independent distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise NotImplementedError(f"{type(self).__name__} does not define mean")

    @property
    def variance(self) -> Tensor:
        """The expected square of the distance from the mean."""
        raise NotImplementedError(f"{type(self).__name__} does not define variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        """Random draws, through which no gradient flows."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = SCALAR) -> Tensor:
        """Random draws, through which gradients flow to the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no differentiable draws: use sample() and log_prob()")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the probability, or the density, of `value`."""
        raise NotImplementedError(f"{type(self).__name__} does not define log_prob()")

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`, for each distribution in the batch."""
        raise NotImplementedError(f"{type(self).__name__} does not define entropy()")

    def perplexity(self) -> Tensor:
        """`exp(entropy())`."""
        return self.entropy().exp()

    def _extended_shape(self, sample_shape: Sequence[int] = SCALAR) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _require(self, test: Callable[..., Array], args: tuple[Any, ...], name: str, tensor: Tensor, rule: str) -> None:
        """Refuse `tensor` unless all of `test(*args)` holds."""
        _check(test, args, f"{type(self).__name__} needs {name} to be {rule}", tensor)

    def _require_fit(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"the value must be a Tensor, not a {type(value).__name__}: use torch.tensor()")
        outer = value.ndim - len(self._event_shape)
        if outer < 0 or value.shape[outer:] != self._event_shape:
            raise ValueError(f"a value of shape {list(value.shape)} must end in the event's, {list(self._event_shape)}")
        for given, own in zip(reversed(value.shape[:outer]), reversed(self._batch_shape)):
            if given != own and 1 not in (given, own):
                raise ValueError(
                    f"a value of shape {list(value.shape)} does not broadcast with the batch, {list(self._batch_shape)}"
                )

    def _require_value(self, value: Tensor, test: Callable[..., Array], rule: str) -> None:
        """If checks are on, refuse a `value` that this distribution could not have drawn."""
        if self._validate_args:
            self._require_fit(value)
            self._require(test, (value,), "the value", value, rule)

    def _require_positive(self, **parameters: Tensor) -> None:
        for name, parameter in parameters.items() if self._validate_args else ():
            self._require(is_positive, (parameter,), name, parameter, "positive")

    def __repr__(self) -> str:
        known = {name: vars(self)[name] for name in self._parameter_names if name in vars(self)}
        fields = [f"{name}: {tensor if tensor.numel() == 1 else tensor.shape}" for name, tensor in known.items()]
        return f"{type(self).__name__}({', '.join(fields)})"
