"""The allow-lists: every ufunc, function, method and keyword that the fake CuPy offers."""

import warnings

import numpy as np

from ._array import SCALARS, alias, ndarray, on_device, operand, prepare_index, quiet, uploaded, wrap
from .cuda import transfers

UFUNC_NAMES = """abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_not
    bitwise_or bitwise_xor cbrt ceil conj conjugate copysign cos cosh deg2rad degrees divide divmod equal exp exp2 expm1
    fabs float_power floor floor_divide fmax fmin fmod frexp gcd greater greater_equal heaviside hypot invert isfinite
    isinf isnan lcm ldexp left_shift less less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not
    logical_or logical_xor matmul maximum minimum mod modf multiply negative nextafter not_equal positive power rad2deg
    radians reciprocal remainder right_shift rint sign signbit sin sinh sqrt square subtract tan tanh true_divide
    trunc"""
AT_DTYPES = {"add": "efdiIlLqQ", "maximum": "fdiIlLqQ", "minimum": "fdiIlLqQ", "subtract": "iI"}

# Parameters: functions. Those after `*` go by keyword only. A prefix says what an argument may be:
#   @ a device array    ~ that or a scalar    & a sequence of device arrays    ^ anything, uploaded if need be
# With no prefix it is a host value, and a name ending in ... repeats.
SIGNATURES = {
    "shape dtype order": "empty zeros ones",
    "shape ~fill_value dtype order": "full",
    "@a dtype order * shape": "empty_like zeros_like ones_like",
    "@a ~fill_value dtype order * shape": "full_like",
    "start stop step dtype": "arange",
    "start stop num endpoint * dtype": "linspace logspace",
    "N M k dtype": "eye tri",
    "n dtype": "identity",
    "dimensions dtype": "indices",
    "n k m": "tril_indices triu_indices",
    "@a": "shape ndim nonzero flatnonzero argwhere real imag fliplr flipud isneginf isposinf sinc i0 fix",
    "@a dtype": "ascontiguousarray asfortranarray",
    "@a order": "copy ravel",
    "@a newshape order": "reshape",
    "@a shape": "broadcast_to",
    "@a axes": "transpose",
    "@a axis": "squeeze expand_dims flip count_nonzero size",
    "@a axis1 axis2": "swapaxes",
    "@a source destination": "moveaxis",
    "@a shift axis": "roll",
    "@a k axes": "rot90",
    "@a reps": "tile",
    "@a ~repeats axis": "repeat",
    "@a indices_or_sections axis": "split array_split",
    "@a pad_width mode * constant_values end_values stat_length reflect_type": "pad",
    "@a k": "diag diagflat tril triu",
    "@a offset axis1 axis2": "diagonal",
    "@a offset axis1 axis2 dtype @out": "trace",
    "@a val wrap": "fill_diagonal",
    "@arrays...": "atleast_1d atleast_2d atleast_3d broadcast_arrays ix_",
    "@arrays... * indexing sparse copy": "meshgrid",
    "&tup axis @out * dtype casting": "concatenate stack",
    "&tup": "hstack vstack dstack column_stack",
    "@a axis dtype @out keepdims": "sum prod mean nansum nanprod nanmean",
    "@a axis dtype @out ddof keepdims": "var std nanvar nanstd",
    "@a axis @out keepdims": "max min amax amin all any ptp nanmax nanmin",
    "@a axis * @out keepdims": "argmax argmin nanargmax nanargmin median nanmedian",
    "@a ~q axis * method keepdims": "quantile percentile",
    "@a axis dtype @out": "cumsum cumprod nancumsum nancumprod",
    "@a n axis * ~prepend ~append": "diff",
    "@a axis kind": "sort argsort",
    "@a kth axis": "partition argpartition",
    "@keys": "lexsort",
    "@a @v side @sorter": "searchsorted",
    "@a @bins right": "digitize",
    "@a return_index return_inverse return_counts axis * equal_nan": "unique",
    "@a @weights minlength": "bincount",
    "@a ^bins range * density @weights": "histogram",
    "@a dims order": "unravel_index",
    "@a @test_elements assume_unique invert": "isin",
    "@condition ~x ~y": "where",
    "@a ~a_min ~a_max @out": "clip",
    "@a decimals @out": "round around",
    "@a copy nan posinf neginf": "nan_to_num",
    "@dst ~src casting @where": "copyto",
    "^a ^b rtol atol equal_nan": "isclose allclose",
    "@a @b equal_nan": "array_equal",
    "@a @b": "inner vdot kron may_share_memory shares_memory",
    "@a @b @out": "dot outer",
    "@a @b axes": "tensordot",
    "@a @b * axis": "cross",
    "@a @v mode": "convolve correlate",
    "subscripts ^operands... * dtype optimize": "einsum",
}
METHODS = """all any argmax argmin argpartition argsort cumprod cumsum diagonal dot max mean min nonzero prod ptp ravel
    repeat round searchsorted squeeze std sum swapaxes take trace var"""
OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide", "mod": "mod",
    "pow": "power", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "lshift": "left_shift",
    "rshift": "right_shift", "matmul": "matmul", "divmod": "divmod",
}  # fmt: skip
COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
COMPARISONS |= {"ge": "greater_equal"}
UNARY_OPERATORS = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}

SYNCHRONISING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "nanmax", "nanmin", "histogram"}
SYNCHRONISING |= {"unravel_index", "shares_memory"}
HOST_RESULTS = {"shape", "ndim", "size", "may_share_memory", "shares_memory"}
KEEP_LAYOUT = {"empty", "zeros", "ones", "full", "copy", "asfortranarray", "reshape"}
KEEP_LAYOUT |= {"empty_like", "zeros_like", "ones_like", "full_like"}
NUMPY_WARNS = {"mean", "var", "std", "median", "nanmean", "nanvar", "nanstd", "nanmedian", "nanmax", "nanmin"}


class ufunc:
    """An elementwise function of device arrays and scalars."""

    def __init__(self, numpy_ufunc):
        self._numpy, self.__name__ = numpy_ufunc, numpy_ufunc.__name__

    @quiet
    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        if len(args) == self._numpy.nin + 1:
            *args, out = args
        if self.__name__ in ("floor_divide", "remainder") and result_type(*args).kind == "f":
            # CuPy takes the floor of the rounded quotient, so that 1 // 0.1 is 10. NumPy's is 9.
            floor = UFUNCS["floor"](UFUNCS["divide"](*args))
            return UFUNCS["positive"](floor if self.__name__ == "floor_divide" else args[0] - floor * args[1], out=out)
        if out is not None:
            self._numpy(*map(operand, args), out=on_device(out), dtype=dtype, casting=casting)
            return out
        result = self._numpy(*map(operand, args), dtype=dtype, casting=casting, order="C")
        return tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)

    def _lookup(self, method, supported):
        if self.__name__ not in supported:
            raise NotImplementedError(f"`cupy_{self.__name__}.{method}` is not supported yet")
        return supported[self.__name__]

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        """Only `add` and `multiply` reduce."""
        return FUNCTIONS[self._lookup("reduce", {"add": "sum", "multiply": "prod"})](array, axis, dtype, out, keepdims)

    def accumulate(self, array, axis=0, dtype=None, out=None):
        """Only `add` and `multiply` accumulate."""
        return FUNCTIONS[self._lookup("accumulate", {"add": "cumsum", "multiply": "cumprod"})](array, axis, dtype, out)

    def outer(self, a, b):
        """Apply to every pair of elements."""
        return self(a.reshape(a.shape + (1,) * b.ndim), b)

    @quiet
    def at(self, a, indices, b):
        """Update in place, once for each index, in the dtypes that CUDA has atomic operations for."""
        if on_device(a).dtype.char not in self._lookup("at", AT_DTYPES):
            raise TypeError(f"cupy.{self.__name__}.at does not support {a.dtype}")
        self._numpy.at(a._data, prepare_index(a, indices)[0], np.asarray(uploaded(b), a.dtype))


def _on_host(value):
    # NumPy would hand a device array straight back to us.
    if isinstance(value, ndarray):
        raise TypeError("Expected a host value, not a cupy.ndarray")
    return value


UNWRAPPERS = {"@": on_device, "~": operand, "^": uploaded, "&": lambda arrays: [on_device(a) for a in arrays]}


def _to_device(result, sources, keep_layout):
    """Wrap NumPy's result, finding out whether it is one of the arguments, a view of one, or new."""
    if isinstance(result, (tuple, list)):
        items = [_to_device(item, sources, keep_layout) for item in result]
        return items if isinstance(result, list) else tuple(items)
    for source in sources:
        if result is source._data:
            return source
    if getattr(result, "base", None) is not None:
        for source in sources:
            data = source._data
            if result.base is data or result.base is data.base or np.may_share_memory(result, data):
                result.flags.writeable = True  # CuPy has no read-only arrays, not even broadcast ones
                return wrap(result, source)
    return None if result is None else wrap(result if keep_layout else np.asarray(result, order="C"))


def _adapt(name, args, kwargs):
    """Apply the ways in which particular functions differ from NumPy's to their unwrapped arguments."""
    third = args[2] if len(args) > 2 else None
    if name in ("sort", "argsort"):
        if kwargs.get("kind", third) not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        del args[2:]
        kwargs["kind"] = "stable"
    elif name in ("partition", "argpartition") and np.isnan(args[0]).any():
        raise RuntimeError("on a GPU, where a partition puts nan is undefined")
    elif name == "pad" and kwargs.get("mode", third) == "median":
        raise ValueError("mode 'median' is not supported")
    elif name == "clip" and len(args) + len(kwargs.keys() - {"out"}) < 3:
        raise TypeError("clip() needs both a_min and a_max")
    elif name == "where":
        transfers.to_host += len(args) == 1
    elif name == "repeat":
        transfers.to_host += isinstance(args[1] if len(args) > 1 else kwargs["repeats"], np.ndarray)
    elif name in ("concatenate", "stack") and len(args[0]) > 8:
        transfers.to_device += 1  # a table of pointers


def _function(numpy_function, name, signature):
    """Make a device function that accepts no more than `signature`."""
    parameters = signature.split()
    unwrappers = {p.strip("@~^&."): UNWRAPPERS.get(p[0], _on_host) for p in parameters if p != "*"}
    positional = list(unwrappers.values())[: parameters.index("*") if "*" in parameters else None]

    @quiet
    def function(*args, **kwargs):
        extra = len(args) - len(positional)
        if (extra > 0 and "..." not in signature) or not kwargs.keys() <= unwrappers.keys():
            raise TypeError(f"cupy.{name}({signature}) got {len(args)} arguments and the keywords {list(kwargs)}")
        sources = [value for value in (*args, kwargs.get("out")) if isinstance(value, ndarray)]
        args = [None if v is None else unwrap(v) for unwrap, v in zip(positional + positional[-1:] * extra, args)]
        kwargs = {key: None if v is None else unwrappers[key](v) for key, v in kwargs.items()}
        _adapt(name, args, kwargs)
        transfers.to_host += name in SYNCHRONISING
        if name in NUMPY_WARNS:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                result = numpy_function(*args, **kwargs)
        else:
            result = numpy_function(*args, **kwargs)
        return result if name in HOST_RESULTS else _to_device(result, sources, name in KEEP_LAYOUT)

    function.__name__ = name
    return function


def _functions(signatures):
    pairs = [(name, signature) for signature, names in signatures.items() for name in names.split()]
    return {name: _function(getattr(np, name), name, signature) for name, signature in pairs}


def take(a, indices, axis=None, out=None):
    """Gather along an axis. There is no `mode`: indices always wrap."""
    indices = uploaded(indices) % np.intp(max(1, np.size(on_device(a), axis) if a.ndim else 1))
    result = a._data.take(indices, axis, None if out is None else on_device(out))
    return wrap(result) if out is None else out


def _along_axis(a, indices, axis):
    if on_device(indices).ndim != on_device(a).ndim:
        raise ValueError("`indices` and `a` must have the same number of dimensions")
    key = [wrap(grid) for grid in np.indices(a.shape, sparse=True)]
    key[np.lib.array_utils.normalize_axis_index(axis, a.ndim)] = indices
    return tuple(key)


def take_along_axis(a, indices, axis):
    """Gather by fancy indexing, so indices wrap."""
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return a[_along_axis(a, indices, axis)]


def put_along_axis(arr, indices, values, axis):
    """Scatter by fancy indexing, so indices wrap and any duplicate may win."""
    arr[_along_axis(arr, indices, axis)] = values


def result_type(*arrays_and_dtypes):
    """NumPy's promotion."""
    return np.result_type(*(a.dtype if isinstance(a, ndarray) else a for a in arrays_and_dtypes))


def as_strided(x, shape=None, strides=None):
    """Read the same memory with any shape and strides. As in CuPy, the result has no `base`."""
    return alias(x, np.lib.stride_tricks.as_strided(on_device(x), shape, strides))


def sliding_window_view(x, window_shape, axis=None, *, writeable=False):
    """View every window. CuPy uploads `window_shape` and reads it back."""
    if writeable:
        raise NotImplementedError("Writeable views are not supported.")
    transfers.to_device += 1
    transfers.to_host += 1
    return alias(x, np.lib.stride_tricks.sliding_window_view(on_device(x), window_shape, axis, writeable=True))


def _operator(function, reflected=False):
    def method(self, other):
        if not isinstance(other, (ndarray, SCALARS)) and _takes_over(other):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _takes_over(other):
    """Whether `other` asks, by NumPy's protocol, to handle operators itself."""
    if hasattr(other, "__array_ufunc__"):
        return other.__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > ndarray.__array_priority__


UFUNCS = {name: ufunc(getattr(np, name)) for name in UFUNC_NAMES.split()}
FUNCTIONS = _functions(SIGNATURES) | {f.__name__: f for f in (take, take_along_axis, put_along_axis, result_type)}

for _name in METHODS.split():
    setattr(ndarray, _name, FUNCTIONS[_name])
for _name, _ufunc in (OPERATORS | COMPARISONS).items():
    setattr(ndarray, f"__{_name}__", _operator(UFUNCS[_ufunc]))
for _name, _ufunc in OPERATORS.items():
    setattr(ndarray, f"__r{_name}__", _operator(UFUNCS[_ufunc], reflected=True))
    if _name not in ("matmul", "divmod"):
        setattr(ndarray, f"__i{_name}__", lambda self, other, f=UFUNCS[_ufunc]: f(self, other, out=self))
for _name, _ufunc in UNARY_OPERATORS.items():
    setattr(ndarray, f"__{_name}__", lambda self, f=UFUNCS[_ufunc]: f(self))
