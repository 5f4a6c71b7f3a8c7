"""What all distributions share: shapes, checks and printing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from microtorch.arrays import Array
from microtorch.arrays.shapes import Size
from microtorch.extensions.declaring import array_of
from microtorch.extensions.events import event
from microtorch.extensions.grad_mode import no_grad
from microtorch.tensors import Tensor

SCALAR = Size()


@event
def _check(test: Callable[..., Array], args: tuple[Any, ...], need: str, shown: Tensor) -> None:
    if not test(*map(array_of, args)).all():  # on arrays, as there is nothing to record
        raise ValueError(f"{need}, but found invalid values:\n{shown}")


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
            raise ValueError(f"the value must be a Tensor, not a {type(value).__name__}: use microtorch.tensor()")
        for given, own in zip(reversed(value.shape), reversed(self._batch_shape)):
            if given != own and 1 not in (given, own):
                raise ValueError(
                    f"a value of shape {list(value.shape)} does not broadcast with the batch, {list(self._batch_shape)}"
                )

    def __repr__(self) -> str:
        known = {name: vars(self)[name] for name in self._parameter_names if name in vars(self)}
        fields = [f"{name}: {tensor if tensor.numel() == 1 else tensor.shape}" for name, tensor in known.items()]
        return f"{type(self).__name__}({', '.join(fields)})"
