"""Recurrent layers: stacking, the two directions, packed sequences, and single steps."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

from microtorch.arrays import dtypes, errors
from microtorch.arrays.devices import DeviceLike
from microtorch.compat import unsupported
from microtorch.extensions.views import not_a_view
from microtorch.nn.functional import dropout, recurrence
from microtorch.nn.functional.affine import linear, two_linears
from microtorch.nn.functional.noise import is_active
from microtorch.nn.modules.linear import draw_uniformly
from microtorch.nn.modules.module import Module, show
from microtorch.nn.parameter import Parameter
from microtorch.nn.utils.rnn import PackedSequence
from microtorch.ops import cat, stack
from microtorch.tensors import Tensor
from microtorch.tensors.creation import DType, empty

__all__ = ["RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell"]

State = list[Tensor]  # [h], or [h, c] for an LSTM
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Recurrent(Module):
    _mt_mode: str
    nonlinearity = "tanh"

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if hidden_size < 1:
            raise ValueError(f"hidden_size must be greater than zero, not {hidden_size}")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _mt_add_weights(self, suffix: str, input_size: int, device: DeviceLike, dtype: DType) -> None:
        rows = _GATES[self._mt_mode] * self.hidden_size
        sizes = [(rows, input_size), (rows, self.hidden_size), *[(rows,), (rows,)] * self.bias]
        for name, size in zip(_WEIGHTS, sizes):
            setattr(self, name + suffix, Parameter(empty(size, device=device, dtype=dtype)))

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within 1 / sqrt(hidden_size) of zero."""
        draw_uniformly(self.parameters(), self.hidden_size)

    def _mt_run(self, suffix: str, input: Tensor, state: State) -> tuple[Tensor, State]:
        """One layer, forwards over [steps, batch, width]: every output, and the last state."""
        weights = [getattr(self, name + suffix, None) for name in _WEIGHTS]
        dtypes.require_same(self._mt_mode, input, weights[0], *state)
        if self._mt_mode == "LSTM":
            outputs, cell = recurrence.lstm(input, *weights, *state)
            return outputs, [outputs[-1], cell]
        if self._mt_mode == "GRU":
            outputs = recurrence.gru(input, *weights, *state)
        else:
            outputs = recurrence.rnn(input, *weights, *state, self.nonlinearity == "relu")
        return outputs, [outputs[-1]]

    def _mt_initial_state(self, hx: Any, input: Tensor, shape: Sequence[int]) -> State:
        if input.size(-1) != self.input_size:
            raise RuntimeError(
                f"{self._mt_mode}: the input must end in input_size={self.input_size}, but is {list(input.shape)}"
            )
        count = 2 if self._mt_mode == "LSTM" else 1
        if count == 1 and isinstance(hx, Tensor) and hx.shape == shape:
            return [hx]
        state = [input.new_zeros(shape)] * count if hx is None else [hx] if count == 1 else list(hx)
        if [part.shape for part in state if isinstance(part, Tensor)] != [tuple(shape)] * count or len(state) != count:
            got = [list(part.shape) if isinstance(part, Tensor) else type(part).__name__ for part in state]
            raise RuntimeError(
                f"{self._mt_mode}: expected a hidden state of {count} tensor(s) of shape {list(shape)}, got {got}"
            )
        return state

    def _mt_require_dims(self, input: Any, *allowed: int) -> None:
        if not isinstance(input, Tensor):
            raise errors.not_a_tensor(self._mt_mode, input)
        if input.ndim not in allowed:
            raise ValueError(
                f"{type(self).__name__} needs {allowed[0]} or {allowed[1]} dimensions, not shape {list(input.shape)}"
            )

    def _mt_unusual(self, **usual: Any) -> str:
        names = [name for name, value in usual.items() if getattr(self, name) != value]
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *(show(self, name) for name in names)])


class RNNBase(_Recurrent):
    """What `RNN`, `GRU` and `LSTM` share."""

    _mt_ignored_hooks: ClassVar = {
        "check_input": "forward",
        "check_forward_args": "forward",
        "check_hidden_size": "forward",
        "get_expected_hidden_size": "forward",
        "get_expected_cell_size": "forward",
        "permute_hidden": "forward",
        "_update_flat_weights": "forward",
        "_weights_have_changed": "forward",
        "_init_flat_weights": "__init__",
    }

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        if not isinstance(bias, bool) or not isinstance(batch_first, bool):  # such as a dropout given by position
            raise TypeError(f"bias and batch_first must be True or False, but got {bias=} and {batch_first=}")
        if proj_size:
            raise unsupported.setting(self._mt_mode, "proj_size", proj_size)
        if num_layers < 1:
            raise ValueError(f"num_layers must be greater than zero, not {num_layers}")
        is_active(dropout, True)  # refuses a bad probability now
        if dropout and num_layers == 1:
            errors.warn(f"{dropout=} does nothing with num_layers=1: it acts only between layers")
        self.num_layers, self.batch_first, self.dropout, self.bidirectional = (
            num_layers,
            batch_first,
            float(dropout),
            bidirectional,
        )
        for layer in range(num_layers):
            for suffix in self._mt_suffixes(layer):
                self._mt_add_weights(suffix, hidden_size * (1 + bidirectional) if layer else input_size, device, dtype)
        self.reset_parameters()

    def _mt_suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def flatten_parameters(self) -> None:
        """Do nothing: PyTorch needs this for cuDNN."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """Return the last layer's output at every step, and every layer's final state."""
        depth = self.num_layers * (1 + self.bidirectional)
        if isinstance(input, PackedSequence):
            sizes = input.batch_sizes.tolist()
            state = self._mt_initial_state(hx, input.data, (depth, sizes[0], self.hidden_size))
            if input.sorted_indices is not None:
                state = [part[:, input.sorted_indices] for part in state]
            data, state = self._mt_layers(input.data, state, sizes)
            if input.unsorted_indices is not None:
                state = [part[:, input.unsorted_indices] for part in state]
            output: Any = input._replace(data=data)
        else:
            self._mt_require_dims(input, 2, 3)
            if input.dtype is not self.weight_ih_l0.dtype:
                raise ValueError(*dtypes.mismatch(self._mt_mode, input, self.weight_ih_l0).args)
            batched = input.ndim == 3
            steps = input[:, None] if not batched else input.transpose(0, 1) if self.batch_first else input
            if len(steps) == 0:
                raise RuntimeError(f"{self._mt_mode} needs at least one step, but got shape {list(input.shape)}")
            state = self._mt_initial_state(hx, input, (depth, *[steps.size(1)] * batched, self.hidden_size))
            output, state = self._mt_layers(steps, state if batched else [part[:, None] for part in state], None)
            if not batched:
                output, state = output[:, 0], [part[:, 0] for part in state]
            elif self.batch_first:
                output = not_a_view(output.transpose(0, 1))
        return output, tuple(state) if self._mt_mode == "LSTM" else state[0]

    def _mt_layers(self, input: Tensor, initial: State, batch_sizes: list[int] | None) -> tuple[Tensor, State]:
        finals: list[State] = []
        for layer in range(self.num_layers):
            input, outputs = dropout(input, self.dropout, self.training) if layer else input, []
            for suffix in self._mt_suffixes(layer):
                state = [part[len(finals)] for part in initial]
                output, state = (
                    self._mt_direction(suffix, input, state)
                    if batch_sizes is None
                    else self._mt_packed(suffix, input, state, batch_sizes)
                )
                outputs.append(output)
                finals.append(state)
            input = cat(outputs, -1) if self.bidirectional else outputs[0]
        return input, [stack(parts) for parts in zip(*finals)]

    def _mt_direction(self, suffix: str, input: Tensor, state: State) -> tuple[Tensor, State]:
        if not suffix.endswith("reverse"):
            return self._mt_run(suffix, input, state)
        output, state = self._mt_run(suffix, input.flip(0), state)
        return output.flip(0), state

    def _mt_packed(self, suffix: str, data: Tensor, state: State, batch_sizes: list[int]) -> tuple[Tensor, State]:
        """Run each stretch of steps in which the same sequences are active; the others keep their state."""
        stretches = [(len(list(run)), batch) for batch, run in itertools.groupby(batch_sizes)]
        pieces = list(data.split([steps * batch for steps, batch in stretches]))
        order = range(len(pieces))
        for at in reversed(order) if suffix.endswith("reverse") else order:
            steps, batch = stretches[at]
            output, active = self._mt_direction(
                suffix, pieces[at].reshape(steps, batch, -1), [part[:batch] for part in state]
            )
            pieces[at], state = output.flatten(0, 1), [cat([new, old[batch:]]) for new, old in zip(active, state)]
        return cat(pieces), state

    def extra_repr(self) -> str:
        return self._mt_unusual(num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)


class RNN(RNNBase):
    """Layers of `h = tanh(W x + U h + b)`, or with `nonlinearity="relu"`."""

    mode = _mt_mode = "RNN"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = _checked(nonlinearity)


class GRU(RNNBase):
    """Layers of gated recurrent units."""

    mode = _mt_mode = "GRU"


class LSTM(RNNBase):
    """Layers of long short-term memory. Their state is a pair `(h, c)`.

    >>> import microtorch as torch
    >>> outputs, (hidden, cell) = torch.nn.LSTM(3, 5, batch_first=True)(torch.ones(8, 20, 3))
    >>> outputs.shape, hidden.shape
    (torch.Size([8, 20, 5]), torch.Size([1, 8, 5]))
    """

    mode = _mt_mode = "LSTM"


class _Cell(_Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: DeviceLike = None, dtype: DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._mt_add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """Return the state after one step."""
        self._mt_require_dims(input, 1, 2)
        state = self._mt_initial_state(hx, input, (*tuple(input.shape)[:-1], self.hidden_size))
        from_input = input, self.weight_ih, getattr(self, "bias_ih", None)
        from_state = state[0], self.weight_hh, getattr(self, "bias_hh", None)
        if self._mt_mode == "GRU":
            return recurrence.gru_cell(linear(*from_input), linear(*from_state), state[0])
        terms = two_linears(*from_input, *from_state)
        if self._mt_mode == "LSTM":
            dtypes.require_same("LSTM", input, state[1])
            return recurrence.lstm_cell(terms, state[1])
        return terms.relu() if self.nonlinearity == "relu" else terms.tanh()

    def extra_repr(self) -> str:
        return self._mt_unusual(bias=True, nonlinearity="tanh")


class RNNCell(_Cell):
    """One step of an `RNN`."""

    _mt_mode = "RNN"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = _checked(nonlinearity)


class GRUCell(_Cell):
    """One step of a `GRU`."""

    _mt_mode = "GRU"


class LSTMCell(_Cell):
    """One step of an `LSTM`."""

    _mt_mode = "LSTM"


def _checked(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f'nonlinearity must be "tanh" or "relu", not {nonlinearity!r}')
    return nonlinearity
