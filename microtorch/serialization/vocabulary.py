"""The names from PyTorch that a checkpoint uses, and what each means here. Their arguments come from the file."""

from __future__ import annotations

import pickle
from typing import Any

from microtorch.arrays import devices, dtypes
from microtorch.arrays.shapes import Size
from microtorch.engine.tensor_base import wrap
from microtorch.nn.parameter import Parameter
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
