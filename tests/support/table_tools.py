"""What the rows of op_table.py are written with."""

import functools
import math
import operator
from dataclasses import dataclass, field

from hypothesis import strategies as st

import microtorch
from microtorch.testing import strategies


class Draw:
    """Shorthand for drawing an op's arguments from hypothesis."""

    def __init__(self, draw, device="cpu", dtype=microtorch.float64):
        self.draw, self.device, self.dtype = draw, device, dtype

    def one(self, *options):
        return self.draw(st.sampled_from(options))

    def flag(self):
        return self.draw(st.booleans())

    def int(self, low, high):
        return self.draw(st.integers(low, high))

    def size(self, low=1, high=3):
        return self.int(low, high)

    def shape(self, min_dims=0, max_dims=3, min_side=0):
        return self.draw(strategies.shapes(min_dims, max_dims, min_side))

    def shapes(self, count=2, **limits):
        return self.draw(strategies.broadcastable_shapes(count, **limits))

    def x(self, shape=None, low=-2.0, high=2.0, grad=True, **limits):
        """A floating-point tensor."""
        shape = self.shape(**limits) if shape is None else shape
        return self.draw(strategies.tensors(shape, low, high, dtype=self.dtype, device=self.device, requires_grad=grad))

    def const(self, shape=None, low=-2.0, high=2.0):
        return self.x(shape, low, high, grad=False)

    def xs(self, count=2, low=-2.0, high=2.0):
        """Tensors that broadcast."""
        return tuple(self.x(shape, low, high) for shape in self.shapes(count))

    def distinct(self, shape=None, **limits):
        """A tensor with no ties, for ops that may break them in any way."""
        shape = self.shape(**limits) if shape is None else shape
        order = self.draw(st.permutations(range(math.prod(shape))))
        values = microtorch.tensor(order, dtype=self.dtype, device=self.device).reshape(shape)
        return (values / 4 - 1.1).requires_grad_()

    def ints(self, shape, low, high):
        """An int64 tensor with elements in [low, high]."""
        return self.draw(strategies.tensors(shape, low, high, dtype=microtorch.int64, device=self.device))

    def mask(self, shape):
        return self.draw(strategies.tensors(shape, dtype=microtorch.bool, device=self.device))

    def maybe(self, value):
        return value if self.flag() else None

    def dim(self, x, extra=0):
        count = max(x.ndim + extra, 1)
        return self.int(-count, count - 1)

    def order(self, count):
        return tuple(self.draw(st.permutations(range(count))))

    def dims(self, x):
        """One dimension, or several."""
        return self.dim(x) if self.flag() or not x.ndim else self.order(x.ndim)[: self.int(1, x.ndim)]

    def reduction(self):
        return {"reduction": self.one("mean", "sum", "none")}


@dataclass
class Row:
    """One op. `arguments(d)` draws valid ones; a dict at their end holds keywords.

    `name` is the op's path in the library, unless `call(library, *arguments)` says how to use it. For a layer,
    `arguments` gives those of the constructor and then those of the call.
    """

    name: str
    arguments: object
    call: object = None
    variant: str = ""
    is_layer: bool = False
    is_composed: bool = False  # of other rows alone, and too large to nudge all its parameters
    tolerance: dict = field(default_factory=dict)

    @property
    def id(self):
        return f"{self.name}-{self.variant}" if self.variant else self.name

    def draw(self, d):
        """The tensors and other arguments, and a function that takes a library and gives the op for them."""
        if not self.is_layer:
            args, kwargs = split(self.arguments(d))
            return (*args, *kwargs.values()), functools.partial(self._function, list(kwargs))
        settings, inputs = self.arguments(d)
        args, kwargs = split(inputs)
        return (*args, *kwargs.values()), functools.partial(self._layer, settings, list(kwargs), d)

    def _function(self, keywords, library):
        function = functools.partial(self.call, library) if self.call else operator.attrgetter(self.name)(library)
        return lambda *values: _with_keywords(function, keywords, values)

    def _layer(self, settings, keywords, d, library):
        library.manual_seed(1)
        args, kwargs = split(convert(settings, library))
        layer = (functools.partial(self.call, library) if self.call else operator.attrgetter(self.name)(library))(
            *args, **kwargs
        )

        class Wrapper(library.nn.Module):
            def forward(self, *values):
                return _with_keywords(self.layer, keywords, values)

        wrapper = Wrapper()
        wrapper.layer = layer
        with library.no_grad():
            for parameter in layer.parameters():  # ones and zeros would hide a mix-up
                parameter += 0.2 * library.rand(parameter.shape).to(parameter.device)
        wrapper.to(getattr(library, d.dtype.numpy.name))
        return wrapper.to(d.device) if library is microtorch else wrapper


def _with_keywords(function, keywords, values):
    count = len(values) - len(keywords)
    return function(*values[:count], **dict(zip(keywords, values[count:])))


def split(arguments):
    if not isinstance(arguments, tuple):
        return (arguments,), {}
    return (arguments[:-1], arguments[-1]) if arguments and isinstance(arguments[-1], dict) else (arguments, {})


def convert(value, library):
    """A copy of `value` with its tensors as fresh leaves of `library`, laid out in the same way."""
    if isinstance(value, dict):
        return {key: convert(item, library) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(convert(item, library) for item in value)
    if not isinstance(value, microtorch.Tensor):
        return value
    if library is microtorch:
        return value.detach().requires_grad_(value.requires_grad)
    copy = library.from_numpy(value.numpy(force=True).copy())
    if value.numel():
        copy = library.empty_strided(value.shape, value.stride(), dtype=copy.dtype).copy_(copy)
    return copy.requires_grad_(value.requires_grad)


TOLERANCES = {"float64": {"rtol": 1e-8, "atol": 1e-10}, "float32": {"rtol": 1e-4, "atol": 2e-5}}


def tensors_in(value):
    if isinstance(value, (tuple, list)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if hasattr(value, "requires_grad") else []
