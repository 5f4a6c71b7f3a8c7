"""The names from PyTorch that a checkpoint uses, and what each means here. Their arguments come from the file."""

from __future__ import annotations

import collections
import functools
import pickle
from dataclasses import dataclass
from typing import Any

from microtorch.arrays import devices, dtypes, foreign
from microtorch.arrays.shapes import Size
from microtorch.compat.tensor_types import TensorType
from microtorch.engine.tensor import wrap
from microtorch.nn.parameter import Parameter
from microtorch.nn.utils.rnn import PackedSequence
from microtorch.ops import ordering, statistics
from microtorch.random import Generator
from microtorch.serialization import storages
from microtorch.serialization.archive import damaged
from microtorch.tensors import Tensor


def rebuild_tensor(
    storage: Any, offset: Any, shape: Any, strides: Any, requires_grad: Any, hooks: Any, flags: Any = None
) -> Tensor:
    """A window on `storage`, once it is certain to lie inside it. Hooks are never saved."""
    if not isinstance(storage, Tensor) or storage.ndim != 1 or not storage.is_contiguous():
        raise damaged("a tensor has no storage")
    if not (_are_counts((offset,)) and _are_counts(shape) and _are_counts(strides) and len(shape) == len(strides)):
        raise damaged("a tensor's offset, shape or strides are not valid")
    if flags:
        raise RuntimeError("a tensor was saved with a pending negation: in PyTorch, save its resolve_neg()")
    flat, span = storage._array, storages.span(shape, strides)
    if span and offset + span > flat.size:
        raise damaged(
            f"a tensor of shape {list(shape)}, strides {list(strides)} and offset {offset} "
            f"reaches past its storage of {flat.size} elements"
        )
    array = storages.window(flat[offset:], shape, strides) if span else flat[:0].reshape(shape)
    return wrap(array).requires_grad_(_flag(requires_grad))


def rebuild_early_tensor(storage: Any, offset: Any, shape: Any, strides: Any) -> Tensor:
    """A tensor from before PyTorch 0.4, when one with no dimensions was empty."""
    if shape == strides == ():
        shape, strides = (0,), (1,)
    return rebuild_tensor(storage, offset, shape, strides, False, None)


def fill_early_variable(blank: Tensor, state: Any) -> None:
    """Before PyTorch 0.4, a Variable or Parameter was made empty and then given its data."""
    match state:
        case (Tensor() as data, _, _, requires_grad, _) if not blank.numel():
            blank.requires_grad_(False).data = data
            blank.requires_grad_(_flag(requires_grad))
        case _:
            raise damaged("a variable has no data")


def rebuild_parameter(data: Any, requires_grad: Any, hooks: Any) -> Tensor:
    """A `Parameter` on the memory of `data`."""
    if not isinstance(data, Tensor):
        raise damaged("a parameter has no data")
    return Parameter(data, _flag(requires_grad))


def rebuild_parameter_with_attributes(data: Any, requires_grad: Any, hooks: Any, attributes: Any) -> Tensor:
    """A `Parameter` on which a user has set attributes."""
    parameter = rebuild_parameter(data, requires_grad, hooks)
    set_attributes(parameter, attributes)
    return parameter


def rebuild_with_class(rebuild: Any, cls: Any, arguments: Any, attributes: Any) -> Tensor:
    """A tensor that has attributes, or a class of its own."""
    if rebuild is not rebuild_tensor or type(arguments) is not tuple:
        raise damaged("a tensor has no data")
    if not isinstance(cls, type) or not issubclass(cls, Tensor):
        raise damaged("a tensor's class is not a kind of Tensor")
    plain = rebuild_tensor(*arguments)
    tensor = wrap(plain._array, cls=cls).requires_grad_(plain.requires_grad)
    set_attributes(tensor, attributes)
    return tensor


def rebuild_result(cls: Any, fields: Any, hidden: Any = None) -> Any:
    """The named tuple that an op such as `max` returns."""
    if type(fields) is not tuple or len(fields) != len(cls._fields):
        raise damaged("an op's result has the wrong number of fields")
    return cls(*fields)


def set_attributes(target: Any, attributes: Any) -> None:
    """Give `target` the attributes that a user had set on it. They may not hide its methods or its workings."""
    if attributes is None:
        return
    if type(attributes) is not dict or any(type(name) is not str for name in attributes):
        raise damaged("an object's attributes are not a dict of names")
    owner = Parameter if isinstance(target, Tensor) else type(target)
    for name in attributes:
        if name.startswith("__") or hasattr(owner, name):
            raise pickle.UnpicklingError(f"the checkpoint replaces {owner.__name__}.{name[:50]}, which is not allowed")
    vars(target).update(attributes)


def _are_counts(values: Any) -> bool:
    if not isinstance(values, tuple) or len(values) > 64:
        return False
    return all(type(value) is int and 0 <= value < 2**63 for value in values)


def _flag(value: Any) -> bool:
    if type(value) is not bool:
        raise damaged("a tensor's requires_grad is neither True nor False")
    return value


@dataclass(frozen=True)
class Absent:
    """A constant of PyTorch's, such as `complex64`, that a file may hold as a setting. No op accepts it."""

    name: str

    def __repr__(self) -> str:
        return f"torch.{self.name}"


_ABSENT = """complex32 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
qint8 qint32 quint8 quint4x2 quint2x4 per_tensor_affine per_tensor_symmetric per_channel_affine per_channel_symmetric"""
_RESULTS = [
    ordering.Max, ordering.Min, ordering.Sort, ordering.TopK, ordering.Median, statistics.Histogram,
    # These ops are not offered, but a file can hold what they returned.
    *(type(name, (ordering.ValuesAndIndices,), {}) for name in ("cummax", "cummin", "kthvalue", "mode", "nanmedian")),
    collections.namedtuple("aminmax", "min max"),
]  # fmt: skip
RESULT_REBUILDERS = {cls: functools.partial(rebuild_result, cls) for cls in _RESULTS}

# The names that `save` writes.
TORCH_NAMES: dict[tuple[str, str], Any] = {
    ("torch._utils", "_rebuild_tensor_v2"): rebuild_tensor,
    ("torch._utils", "_rebuild_parameter"): rebuild_parameter,
    ("torch._utils", "_rebuild_parameter_with_state"): rebuild_parameter_with_attributes,
    ("torch._tensor", "_rebuild_from_type_v2"): rebuild_with_class,
    ("torch.nn.parameter", "Parameter"): Parameter,
    ("torch", "Tensor"): Tensor,
    ("torch", "Size"): Size,
    ("torch", "device"): devices.device,
    **{("torch", dtype.numpy.name): dtype for dtype in dtypes.FROM_NUMPY.values()},
    **{("torch", name): kind for name, kind in storages.TYPES.items()},
    **{(name.rpartition(".")[0], name.rpartition(".")[2]): kind for name, kind in TensorType.by_name.items()},
    **{("torch", name): Absent(name) for name in _ABSENT.split()},
    **{("torch.return_types", cls.__name__.lower()): rebuild for cls, rebuild in RESULT_REBUILDERS.items()},
    ("torch.nn.utils.rnn", "PackedSequence"): PackedSequence,
    ("torch._C", "Generator"): Generator,
}
# Those that `load` reads. A dtype that we lack becomes the one that holds its values.
NAMES = TORCH_NAMES | {
    ("torch._utils", "_rebuild_tensor"): rebuild_early_tensor,
    ("torch.autograd.variable", "Variable"): Tensor,
    ("torch.torch_version", "TorchVersion"): str,
    ("torch", "bfloat16"): dtypes.float32,
    **{("torch", narrow.name): dtypes.FROM_NUMPY[wide] for narrow, wide in foreign.WIDENED.items()},
}


def is_pytorch(module: str) -> bool:
    """Whether importing `module` would import PyTorch."""
    return module.partition(".")[0] in ("torch", "torchvision", "torchaudio")


def not_offered(what: str) -> pickle.UnpicklingError:
    """The error for something of PyTorch's that has no meaning here."""
    return pickle.UnpicklingError(
        f"the checkpoint holds PyTorch's {what}, which microtorch cannot load. In PyTorch, save a state_dict() rather "
        "than a whole model or optimizer, and convert sparse, complex, quantized and other such tensors to plain ones"
    )
