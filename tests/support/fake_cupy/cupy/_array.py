"""The device array, which hides a NumPy array, and the ways on and off the device."""

import sys
from functools import reduce
from types import SimpleNamespace

import numpy as np

from .cuda import Device, get_allocator, transfers

SCALARS = (bool, int, float, complex, np.bool_, np.number)
DLPACK_CPU, DLPACK_CUDA = (1, 0), (2, 0)
quiet = np.errstate(all="ignore")  # a GPU reports no floating-point errors
cupy = sys.modules[__package__]


def wrap(data, source=None):
    """Make a device array of NumPy's result: a view of `source` if given, else the owner of new memory."""
    result = object.__new__(ndarray)
    result._data = data = np.asarray(data)
    if source is None:
        if data.dtype.char not in "?bBhHiIlLqQefdFD":
            raise ValueError(f"Unsupported dtype {data.dtype}")
        result._base, result._memory = None, get_allocator()(data.nbytes)
    else:
        result._base, result._memory = source if source._base is None else source._base, source._memory
    return result


def on_device(value):
    """Unwrap an argument that has to be a device array."""
    if not isinstance(value, ndarray):
        raise TypeError(f"Unsupported type {type(value)}: expected a cupy.ndarray")
    return value._data


def operand(value):
    """Unwrap an argument that may be a device array or a scalar."""
    return value if isinstance(value, SCALARS) else on_device(value)


def uploaded(value):
    """Unwrap an argument that CuPy uploads if it is a list or a NumPy array."""
    return value if isinstance(value, SCALARS) else asarray(value)._data


class Flags:
    """The few flags that CuPy has; `writeable` is not among them."""

    __slots__ = ("c_contiguous", "f_contiguous", "owndata")

    def __init__(self, array):
        flags = array._data.flags
        self.c_contiguous, self.f_contiguous, self.owndata = flags.c_contiguous, flags.f_contiguous, array.base is None

    def __getitem__(self, name):
        return {flag.upper(): getattr(self, flag) for flag in self.__slots__}[name]


class ndarray:
    """An array on the device. `_functions` adds the operators and the methods that mirror functions."""

    __slots__ = ("_data", "_base", "_memory", "__weakref__")
    __array_priority__ = 100
    __hash__ = None

    shape = property(lambda self: self._data.shape)
    strides = property(lambda self: self._data.strides)
    dtype = property(lambda self: self._data.dtype)
    ndim = property(lambda self: self._data.ndim)
    size = property(lambda self: self._data.size)
    itemsize = property(lambda self: self._data.itemsize)
    nbytes = property(lambda self: self._data.nbytes)
    base = property(lambda self: self._base)
    flags = property(Flags)
    device = property(lambda self: Device())
    data = property(lambda self: SimpleNamespace(ptr=self._data.ctypes.data, mem=self._memory))
    T = property(lambda self: self if self.ndim < 2 else wrap(self._data.T, self))
    mT = property(lambda self: wrap(self._data.mT, self))

    def __new__(cls, shape, dtype=float):
        return cupy.empty(shape, dtype)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed: call `.get()`")

    @property
    def __cuda_array_interface__(self):
        return {"version": 3, "device_array": self}  # in place of a pointer, a shape and strides

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        outputs = kwargs.get("out", ())
        if len(outputs) > 1:
            raise ValueError("The 'out' parameter must have exactly one array value")
        # Indices count as inputs, so `np.add.at` refuses the tuples and slices that `cupy.add.at` takes.
        known = all(isinstance(value, (ndarray, np.ndarray, SCALARS)) for value in inputs + outputs)
        if not known or not hasattr(cupy, ufunc.__name__):
            return NotImplemented
        if outputs:
            kwargs["out"] = outputs[0]
        return getattr(getattr(cupy, ufunc.__name__), method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        try:
            ours = reduce(getattr, [*function.__module__.split(".")[1:], function.__name__], cupy)
        except AttributeError:
            return NotImplemented
        return ours(*args, **kwargs) if all(issubclass(t, (ndarray, np.ndarray)) for t in types) else NotImplemented

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        key, advanced = prepare_index(self, key)
        return wrap(np.asarray(self._data[key], order="C")) if advanced else wrap(self._data[key], self)

    @quiet
    def __setitem__(self, key, value):
        key, advanced = prepare_index(self, key)
        if isinstance(value, ndarray) and _races(self._data if advanced else self._data[key], value._data, advanced):
            raise RuntimeError("on a GPU, the result of this overlapping copy is undefined")
        if not advanced:
            if not isinstance(value, ndarray) and np.ndim(value):
                raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
            self._data[key] = value._data if isinstance(value, ndarray) else value
        elif np.ndim(value := uploaded(value)) == 0:
            self._data[key] = value
        else:
            # On a GPU any duplicate may win. Write backwards, so that code which expects NumPy's winner fails.
            targets = np.arange(self.size).reshape(self.shape)[key]
            values = np.empty(targets.shape, self.dtype)
            values[...] = value
            self._data.flat[targets.ravel()[::-1]] = values.ravel()[::-1]

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def __reduce__(self):
        return array, (self.get(order="A"),)

    def __dlpack_device__(self):
        return DLPACK_CUDA

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device == DLPACK_CPU and copy is not False:
            return self.get().__dlpack__(max_version=max_version)
        return SimpleNamespace(device_array=self)  # not a capsule, which would let host libraries read device memory

    def get(self, stream=None, order="C"):
        """Copy to the host."""
        transfers.to_host += 1
        return self._data.copy(order)

    def set(self, arr, stream=None):
        """Overwrite with a NumPy array of the same dtype and shape."""
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"Only a numpy.ndarray of {self.dtype} can be set to this array")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        if not self._data.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        transfers.to_device += 1
        self._data[...] = arr

    def item(self):
        """The only element, as a Python number. Unlike NumPy's, it takes no index."""
        return self.get().item()

    @quiet
    def astype(self, dtype, order="K", *, copy=True):
        """Convert to `dtype`. There is no `casting`."""
        data = self._data.astype(dtype, order, copy=copy)
        return self if data is self._data else wrap(data)

    def copy(self, order="C"):
        """Copy on the device."""
        return wrap(self._data.copy(order))

    def flatten(self, order="C"):
        """Copy into one dimension."""
        return wrap(self._data.flatten(order))

    def view(self, dtype=None):
        """Read the same memory as `dtype`."""
        return wrap(self._data.view(self.dtype if dtype is None else dtype), self)

    def fill(self, value):
        """Set every element to a scalar."""
        if np.ndim(value):
            raise ValueError("non-scalar array cannot be used for fill")
        self[...] = value

    def reshape(self, *shape, order="C"):
        """View, or copy, with another shape. There is no `copy`."""
        return cupy.reshape(self, shape[0] if len(shape) == 1 else shape, order=order)

    def transpose(self, *axes):
        """View with the axes permuted."""
        return cupy.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def clip(self, min=None, max=None, out=None):
        """Limit the values. Unlike the function, the method needs only one bound."""
        return cupy.clip(self, min, max, out)

    def sort(self, axis=-1, kind=None):
        """Sort in place."""
        self[...] = cupy.sort(self, axis, kind)


def _races(target, source, advanced):
    """CuPy guards against overlap in its ufuncs, but not when it scatters or copies one block of memory."""
    if not np.may_share_memory(target, source):
        return False
    one_block = target.flags.c_contiguous and (target.shape, target.strides) == (source.shape, source.strides)
    return advanced or (one_block and target.ctypes.data != source.ctypes.data)


def _through_host(name):
    return lambda self, *args: getattr(self.get(), name)(*args)


for _name in ("__bool__", "__int__", "__float__", "__complex__", "__repr__", "__str__", "__format__", "tolist"):
    setattr(ndarray, _name, _through_host(_name))
ndarray.tobytes = _through_host("tobytes")


def prepare_index(array, key):
    """Return NumPy's form of `key`, with integer arrays wrapped into bounds, and whether it holds any array."""
    parts = [_index_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    if not any(part is Ellipsis for part in parts):
        parts.append(Ellipsis)  # gives a 0-d view where NumPy would give a scalar
    if not any(isinstance(part, np.ndarray) for part in parts):
        return tuple(parts), False
    axis, spare_axes = 0, array.ndim - sum(map(_axes_used, parts))
    for position, part in enumerate(parts):
        if isinstance(part, np.ndarray) and part.dtype == bool:
            transfers.to_host += 1  # the host needs the number of hits
        elif isinstance(part, np.ndarray) and part.dtype.kind in "iu" and spare_axes >= 0 and array.shape[axis]:
            parts[position] = part.astype(np.intp) % array.shape[axis]
        axis += spare_axes if part is Ellipsis else _axes_used(part)
    return tuple(parts), True


def _index_part(part):
    if not isinstance(part, (ndarray, np.ndarray, list, tuple, bool, np.bool_)):
        return part
    data = asarray(part)._data
    return data.astype(np.intp) if isinstance(part, (list, tuple)) and data.size == 0 else data


def _axes_used(part):
    if isinstance(part, np.ndarray) and part.dtype == bool:
        return part.ndim
    return 0 if part is None or part is Ellipsis else 1


@quiet
def array(obj, dtype=None, copy=True, order="K"):
    """Copy a device array or a list of them, or upload host data."""
    if hasattr(obj, "__cuda_array_interface__") and not isinstance(obj, ndarray):
        obj = alias(obj.__cuda_array_interface__["device_array"])
    if isinstance(obj, ndarray):
        data = np.array(obj._data, dtype, copy=copy, order=order)
        return obj if data is obj._data else wrap(data)
    if isinstance(obj, (list, tuple)) and obj and all(isinstance(item, ndarray) for item in obj):
        return wrap(np.array([item._data for item in obj], dtype, order=order))
    if copy is False:
        raise ValueError("Unable to avoid a copy while uploading")
    if order in "KA":  # an upload keeps no layout but Fortran's
        order = "F" if isinstance(obj, np.ndarray) and obj.flags.fnc else "C"
    result = wrap(np.array(obj, dtype, order=order))
    transfers.to_device += 1
    return result


def asarray(a, dtype=None, order=None, *, copy=None):
    """Like `array`, but copy only if needed."""
    return array(a, dtype, copy, order or "K")


def asnumpy(a, stream=None, order="C"):
    """Copy a device array to the host; pass anything else to `numpy.asarray`."""
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def from_dlpack(array):
    """Share the memory of an object that is on the device already."""
    if array.__dlpack_device__() != DLPACK_CUDA:
        raise TypeError("CPU arrays cannot be directly imported to CuPy: use cupy.array")
    return alias(array.__dlpack__().device_array)


def alias(source, data=None):
    """Share the memory of `source` without naming it as `base`."""
    result = wrap(source._data.view() if data is None else data, source)
    result._base = None
    return result
