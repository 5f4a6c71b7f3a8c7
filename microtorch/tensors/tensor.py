"""`Tensor`: Python's operators and PyTorch's methods, each a line or two over an op."""

from __future__ import annotations

import builtins
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from microtorch import engine, ops, random
from microtorch.arrays import devices, dtypes, errors, memory, pending, shapes
from microtorch.arrays.shapes import Size
from microtorch.compat import tensor_types, unsupported
from microtorch.compat.tensor_types import factor_first
from microtorch.compat.unsupported import advice
from microtorch.engine.graph import Node, this_thread
from microtorch.engine.op import Op, apply
from microtorch.engine.tensor import TensorBase, wrap
from microtorch.extensions import adjoints, differentiate, hooks, inplace, views
from microtorch.extensions.inplace import arithmetic_in_place, in_place
from microtorch.ops import arithmetic, conversion, filling, gathering, indexing, layouts, scattering, shaping
from microtorch.tensors import creation, interchange, printing, storage

_OPERANDS = (float, TensorBase, int, np.generic)
_add_to, _subtract_from = arithmetic_in_place(ops.add, np.add), arithmetic_in_place(ops.sub, np.subtract)
_multiply_by, _divide_by = arithmetic_in_place(ops.mul, np.multiply), arithmetic_in_place(ops.div, np.divide)


def _binary_op(function: Any) -> Op | None:
    """The op that `function` only applies, if it takes two arguments. Going straight to it saves a call."""
    op = getattr(function, "op", None)
    return op if op is not None and function.__wrapped__ is op.forward and len(op.parameters) == 2 else None


def _operator(function: Callable[..., Tensor]) -> Callable[[Tensor, Any], Tensor]:
    """`function` as the method behind `tensor + other`."""
    op = _binary_op(function)

    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, _OPERANDS):
            return function(self, other) if op is None else apply(op, (self, other))
        if errors.is_from_pytorch(other):
            raise errors.not_a_tensor(function.__name__.strip("_"), other)
        return function(self, creation.as_tensor(other)) if isinstance(other, np.ndarray) else NotImplemented

    return method


def _reflected(function: Callable[..., Tensor]) -> Callable[[Tensor, Any], Tensor]:
    """`function` as the method behind `other + tensor`."""
    op = _binary_op(function)

    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, _OPERANDS):
            return function(other, self) if op is None else apply(op, (other, self))
        if isinstance(other, np.ndarray) and function is arithmetic.rdiv:  # the one that PyTorch lets an array start
            return function(creation.as_tensor(other), self)
        if isinstance(other, np.ndarray) or errors.is_from_pytorch(other):
            raise errors.not_a_tensor(function.__name__.strip("_"), other)
        return NotImplemented

    return method


def _converter(dtype: dtypes.dtype) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor, *, memory_format: layouts.memory_format | None = None) -> Tensor:
        if memory_format is not None:
            return self.to(dtype, memory_format=memory_format)
        return self if self._array.dtype == dtype.numpy else adjoints.cast(self, dtype.numpy)

    method.__doc__ = f"This tensor as {dtype.numpy.name}; itself if it is that already."
    return method


class Tensor(TensorBase):
    """An n-dimensional array that remembers how it was computed, so that `backward()` can find gradients."""

    __slots__ = ()
    _frozen_leaf: Node | None = None  # kept, with its hooks, while requires_grad is off

    def __new__(cls, *data_or_sizes: Any, device: devices.DeviceLike = None) -> Self:
        source = tensor_types.from_data_or_sizes(data_or_sizes, None, device)
        if cls is Tensor and not any(map(creation.is_tensor, data_or_sizes)):
            return source  # type: ignore[return-value]
        return wrap(source._array, source._node, cls)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for hook in ("__torch_function__", "__torch_dispatch__"):
            if hasattr(cls, hook):
                raise NotImplementedError(f"{cls.__name__} defines {hook}, which would never be called. {advice()}")

    # The engine's seams

    def _current_node(self) -> Node | None:
        return self._node if self._base is None else views.catch_up(self)

    def _beside_gpu(self, op_name: str) -> Tensor:
        if self.ndim and not self.is_cuda:  # as in PyTorch, only a 0-d tensor may cross over by itself
            raise devices.mismatch(op_name)
        return self.cuda()

    # Gradients

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: differentiate.Tensors | None = None,
    ) -> None:
        """Add the gradient of this tensor to the `.grad` of every leaf that it was computed from.

        >>> import microtorch as torch
        >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
        >>> (x * x).sum().backward()
        >>> x.grad
        tensor([2., 4.])
        """
        if inputs is not None or create_graph:
            differentiate.backward(self, gradient, retain_graph, create_graph, inputs=inputs)
        elif this_thread.interceptor is not None:
            this_thread.interceptor(differentiate.backward_from, (self, gradient, retain_graph))
        else:
            differentiate.backward_from(self, gradient, retain_graph)

    @property
    def grad(self) -> Any:
        """The sum of the gradients from each `backward()` so far, or None."""
        if self._grad is None and (node := self.grad_fn) is not None and node.tensor is None:
            errors.warn(
                "The .grad attribute of a Tensor that is not a leaf is None, and backward() will not fill it in: call "
                ".retain_grad() on it first, or set requires_grad after .to(), .view() and other ops"
            )
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is self:
            raise RuntimeError("a tensor cannot be its own .grad")
        if grad is not None:
            hooks.check_gradient("an assigned .grad", grad, self._array)
        self._grad = grad

    @property
    def data(self) -> Tensor:
        """The same memory, hidden from autograd: not even in-place changes to it are noticed."""
        if (interceptor := this_thread.interceptor) is not None:
            return interceptor(filling.data_of, (self,))
        return filling.data_of(self)

    @data.setter
    def data(self, data: Tensor) -> None:
        if (interceptor := this_thread.interceptor) is not None:
            interceptor(filling.replace_data, (self, data))
        else:
            filling.replace_data(self, data)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        """Start or stop recording ops on this leaf."""
        if not isinstance(requires_grad, builtins.bool):
            raise RuntimeError(f"requires_grad must be True or False, not {requires_grad!r}")
        node = self._current_node()
        if requires_grad == (node is not None):
            return self
        super().requires_grad_(requires_grad)
        if not requires_grad:
            self._frozen_leaf = node
        elif self._frozen_leaf is not None:
            self._node, self._frozen_leaf = self._frozen_leaf, None
        self._base = None  # gradients stop here, even if this was a view
        return self

    def detach(self) -> Tensor:
        """The same memory without the history: gradients do not flow through the result."""
        return wrap(self._array)

    def retain_grad(self) -> None:
        """Have `backward()` fill in `.grad` although this is not a leaf."""
        hooks.node_for("retain_grad", self).tensor = weakref.ref(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> hooks.RemovableHandle:
        """Call `hook(grad)` once this tensor's gradient is known. It may return another gradient to use instead."""
        pending.settle()
        node = hooks.node_for("register_hook", self)
        node.hooks = {} if node.hooks is None else node.hooks
        return hooks.RemovableHandle(node.hooks, hook)

    def detach_(self) -> Self:
        """Forget this tensor's history."""
        if self._base is not None:
            raise RuntimeError("cannot detach a view in place: use detach()")
        self._node = None
        return self

    # Shape, dtype and device

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return Size(self._array.shape)

    @property
    def ndim(self) -> builtins.int:
        """The number of dimensions."""
        return self._array.ndim

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of the elements."""
        return dtypes.FROM_NUMPY[self._array.dtype]

    @property
    def device(self) -> devices.device:
        """Where the elements are kept."""
        return devices.of(self._array)

    def size(self, dim: builtins.int | None = None) -> Any:
        """The shape, or the size of one dimension."""
        if dim is not None and self._array.ndim == 0:
            raise IndexError(f"size({dim}) of a tensor that has no dimensions")
        return self.shape if dim is None else self._array.shape[shapes.axis(dim, self._array.ndim)]

    def stride(self, dim: builtins.int | None = None) -> Any:
        """How many elements apart in memory neighbours lie, along each dimension or along one."""
        strides = tuple(stride // self._array.itemsize for stride in self._array.strides)
        return strides if dim is None else strides[dim]

    def is_floating_point(self) -> builtins.bool:
        """Whether the dtype is float16, float32 or float64."""
        return self._array.dtype.kind == "f"

    to, type = conversion.to, tensor_types.as_type
    half, float, double = _converter(dtypes.float16), _converter(dtypes.float32), _converter(dtypes.float64)
    char, short, int = _converter(dtypes.int8), _converter(dtypes.int16), _converter(dtypes.int32)
    long, byte, bool = _converter(dtypes.int64), _converter(dtypes.uint8), _converter(dtypes.boolean)

    def cpu(self) -> Tensor:
        """This tensor on the CPU."""
        return self.to(devices.CPU)

    def cuda(self, device: devices.DeviceLike = None, non_blocking: builtins.bool = False) -> Tensor:
        """This tensor on the GPU."""
        return self.to(devices.GPU if device is None else device)

    # Operators

    __add__, __radd__, __iadd__ = _operator(arithmetic.plus), _reflected(arithmetic.plus), _operator(_add_to)
    __sub__, __rsub__, __isub__ = _operator(arithmetic.minus), _reflected(arithmetic.rsub), _operator(_subtract_from)
    __mul__, __rmul__, __imul__ = _operator(ops.mul), _reflected(ops.mul), _operator(_multiply_by)
    __pow__, __rpow__, __ipow__ = _operator(ops.pow), _reflected(ops.pow), _operator(in_place(ops.pow))
    __truediv__, __rtruediv__ = _operator(ops.true_divide), _reflected(arithmetic.rdiv)
    __floordiv__, __rfloordiv__ = _operator(ops.floor_divide), _reflected(ops.floor_divide)
    __itruediv__, __ifloordiv__ = _operator(_divide_by), _operator(in_place(ops.floor_divide))
    __mod__, __rmod__, __imod__ = (
        _operator(ops.remainder),
        _reflected(ops.remainder),
        _operator(in_place(ops.remainder)),
    )
    __matmul__, __rmatmul__ = _operator(ops.matmul), _reflected(ops.matmul)
    __and__, __or__, __xor__ = _operator(ops.bitwise_and), _operator(ops.bitwise_or), _operator(ops.bitwise_xor)
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __iand__, __ior__ = _operator(in_place(ops.bitwise_and)), _operator(in_place(ops.bitwise_or))
    __ixor__ = _operator(in_place(ops.bitwise_xor))
    __eq__, __ne__ = _operator(ops.eq), _operator(ops.ne)  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = _operator(ops.lt), _operator(ops.le), _operator(ops.gt), _operator(ops.ge)
    __neg__, __abs__, __invert__ = ops.neg, ops.abs, ops.bitwise_not
    __getitem__, __setitem__ = indexing.getitem, indexing.setitem
    __hash__ = object.__hash__

    def __pos__(self) -> Tensor:
        return self

    def __len__(self) -> builtins.int:
        if self._array.ndim == 0:
            raise TypeError("len() of a 0-d tensor")
        return self._array.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if self._array.ndim == 0:
            raise TypeError("iteration over a 0-d tensor")
        return map(self.__getitem__, range(len(self)))

    def __reversed__(self) -> Any:
        return self.flip(0) if self.ndim else self

    def __contains__(self, element: Tensor | builtins.float) -> builtins.bool:
        return builtins.bool(ops.eq(self, element).any())

    # Python, NumPy and other libraries

    item, tolist, numpy = interchange.item, interchange.tolist, interchange.numpy
    __bool__, __int__, __float__ = interchange.truth, interchange.as_int, interchange.as_float
    __index__ = interchange.as_index
    __array__, __array_wrap__ = interchange.as_array, interchange.wrap_ufunc_result
    __array_priority__ = 1000  # makes `numpy_scalar * tensor` come to us, and so keep the graph
    __dlpack__, __dlpack_device__ = interchange.dlpack, interchange.dlpack_device
    __copy__, __deepcopy__, __reduce_ex__ = interchange.copy, interchange.deepcopy, interchange.reduce

    def __repr__(self) -> str:
        return printing.describe(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 else object.__format__(self, spec)

    # Methods that are also `microtorch.NAME`, by family

    add, sub, mul, div, neg, pow, square = ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.pow, ops.square
    true_divide, floor_divide, remainder, atan2 = ops.true_divide, ops.floor_divide, ops.remainder, ops.atan2
    lerp, addcmul, addcdiv, fmod, logaddexp = ops.lerp, ops.addcmul, ops.addcdiv, ops.fmod, ops.logaddexp

    exp, expm1, log, log1p, log2, log10 = ops.exp, ops.expm1, ops.log, ops.log1p, ops.log2, ops.log10
    tanh, sigmoid, relu, erf, lgamma, digamma = ops.tanh, ops.sigmoid, ops.relu, ops.erf, ops.lgamma, ops.digamma
    sqrt, rsqrt, reciprocal, abs = ops.sqrt, ops.rsqrt, ops.reciprocal, ops.abs
    sin, cos, tan, sinh, cosh = ops.sin, ops.cos, ops.tan, ops.sinh, ops.cosh
    asin, acos, atan = ops.asin, ops.acos, ops.atan
    sign, floor, ceil, trunc, round = ops.sign, ops.floor, ops.ceil, ops.trunc, ops.round

    eq, ne, lt, le, gt, ge = ops.eq, ops.ne, ops.lt, ops.le, ops.gt, ops.ge
    isnan, isinf, isfinite, nonzero = ops.isnan, ops.isinf, ops.isfinite, ops.nonzero
    isclose, allclose, equal = ops.isclose, ops.allclose, ops.equal
    logical_and, logical_or, logical_xor, logical_not = (
        ops.logical_and,
        ops.logical_or,
        ops.logical_xor,
        ops.logical_not,
    )
    bitwise_and, bitwise_or, bitwise_xor, bitwise_not = (
        ops.bitwise_and,
        ops.bitwise_or,
        ops.bitwise_xor,
        ops.bitwise_not,
    )

    maximum, minimum, clamp, masked_fill = ops.maximum, ops.minimum, ops.clamp, ops.masked_fill
    tril, triu, nan_to_num, clamp_min, clamp_max = ops.tril, ops.triu, ops.nan_to_num, ops.clamp_min, ops.clamp_max

    sum, mean, prod, all, any, count_nonzero = ops.sum, ops.mean, ops.prod, ops.all, ops.any, ops.count_nonzero
    cov, corrcoef = ops.cov, ops.corrcoef
    cumsum, cumprod, diff, nansum, nanmean = ops.cumsum, ops.cumprod, ops.diff, ops.nansum, ops.nanmean
    logsumexp, softmax, log_softmax = ops.logsumexp, ops.softmax, ops.log_softmax
    var, std, norm, quantile, argwhere = ops.var, ops.std, ops.norm, ops.quantile, ops.argwhere
    bincount, histogram, unique = ops.bincount, ops.histogram, ops.unique
    max, min, amax, amin, argmax, argmin = ops.max, ops.min, ops.amax, ops.amin, ops.argmax, ops.argmin
    sort, argsort, topk, median = ops.sort, ops.argsort, ops.topk, ops.median

    matmul, mm, bmm, mv, dot, outer, addmm = ops.matmul, ops.mm, ops.bmm, ops.mv, ops.dot, ops.outer, ops.addmm
    baddbmm, cross, svd, det, logdet, slogdet = ops.baddbmm, ops.cross, ops.svd, ops.det, ops.logdet, ops.slogdet
    inverse, pinverse = ops.inverse, ops.pinverse
    cholesky_solve, cholesky_inverse = ops.cholesky_solve, ops.cholesky_inverse

    flatten, unflatten, squeeze, unsqueeze = ops.flatten, ops.unflatten, ops.squeeze, ops.unsqueeze
    transpose, t, movedim, broadcast_to = ops.transpose, ops.t, ops.movedim, ops.broadcast_to
    clone, roll, numel, ravel = ops.clone, ops.roll, ops.numel, ops.ravel
    narrow, select, chunk, unbind = ops.narrow, ops.select, ops.chunk, ops.unbind

    gather, scatter, scatter_add = ops.gather, ops.scatter, ops.scatter_add
    index_select, index_add, masked_select = ops.index_select, ops.index_add, ops.masked_select
    repeat_interleave, diagonal, diag, trace = ops.repeat_interleave, ops.diagonal, ops.diag, ops.trace
    take, take_along_dim, diag_embed = ops.take, ops.take_along_dim, ops.diag_embed
    index_fill, index_put, scatter_reduce = ops.index_fill, ops.index_put, ops.scatter_reduce
    multinomial, bernoulli = random.multinomial, random.bernoulli

    # Methods that take their arguments differently, or have no function

    view, repeat, unfold = shaping.view, shaping.repeat, shaping.unfold
    contiguous, is_contiguous, layout = layouts.contiguous, layouts.is_contiguous, layouts.strided
    storage_offset, untyped_storage = storage.storage_offset, storage.untyped_storage

    def reshape(self, *sizes: Any, shape: Any = ()) -> Tensor:
        """The same elements in another shape: a view if possible, or else a copy. One size may be -1."""
        return ops.reshape(self, sizes or shape)

    def expand(self, *sizes: Any, size: Any = ()) -> Tensor:
        """A view that repeats dimensions of size 1, without copying. A size of -1 stays as it is."""
        return ops.broadcast_to(self, sizes or size)

    def permute(self, *order: Any, dims: Any = ()) -> Tensor:
        """Put the dimensions in the given order."""
        return ops.permute(self, shapes.ints(order or dims))

    def flip(self, *which: Any, dims: Any = ()) -> Tensor:
        """A copy with the given dimensions reversed."""
        return ops.flip(self, shapes.ints(which or dims))

    def tile(self, *counts: Any, dims: Any = ()) -> Tensor:
        """`repeat`, with missing leading counts taken as 1."""
        return ops.tile(self, shapes.ints(counts or dims))

    def split(self, split_size: Any, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Views of the given size, or sizes, along `dim`."""
        return ops.split(self, split_size, dim)

    def where(self, condition: Tensor, other: Tensor | builtins.float) -> Tensor:
        """This tensor where `condition` holds, and `other` elsewhere."""
        return ops.where(condition, self, other)

    @property
    def T(self) -> Tensor:
        """A view with the dimensions in reverse order."""
        return shaping.reverse_dims(self)

    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
        return ops.transpose(self, -2, -1)

    new, new_tensor, new_full = tensor_types.new, creation.new_tensor, creation.new_full
    new_zeros, new_ones, new_empty = creation.new_zeros, creation.new_ones, creation.new_empty

    # In place

    add_, sub_ = factor_first(_add_to, "alpha", 1), factor_first(_subtract_from, "alpha", 1)
    mul_, div_, lerp_ = _multiply_by, _divide_by, in_place(ops.lerp)
    pow_, neg_, abs_, sqrt_ = in_place(ops.pow), in_place(ops.neg), in_place(ops.abs), in_place(ops.sqrt)
    exp_, log_, sign_ = in_place(ops.exp), in_place(ops.log), in_place(ops.sign)
    relu_, sigmoid_, tanh_ = in_place(ops.relu), in_place(ops.sigmoid), in_place(ops.tanh)
    floor_, ceil_, round_ = in_place(ops.floor), in_place(ops.ceil), in_place(ops.round)
    addcmul_ = factor_first(in_place(ops.addcmul), "value", 2)
    addcdiv_ = factor_first(in_place(ops.addcdiv), "value", 2)
    clamp_, masked_fill_ = in_place(ops.clamp), in_place(ops.masked_fill)
    tril_, triu_ = in_place(ops.tril), in_place(ops.triu)
    scatter_, scatter_add_, index_add_ = gathering.scatter_, in_place(ops.scatter_add), in_place(ops.index_add)
    expm1_, log1p_, log2_, log10_ = in_place(ops.expm1), in_place(ops.log1p), in_place(ops.log2), in_place(ops.log10)
    erf_, rsqrt_, reciprocal_ = in_place(ops.erf), in_place(ops.rsqrt), in_place(ops.reciprocal)
    square_, sin_, cos_, tan_ = in_place(ops.square), in_place(ops.sin), in_place(ops.cos), in_place(ops.tan)
    sinh_, cosh_, asin_, acos_ = in_place(ops.sinh), in_place(ops.cosh), in_place(ops.asin), in_place(ops.acos)
    atan_, atan2_, trunc_ = in_place(ops.atan), in_place(ops.atan2), in_place(ops.trunc)
    nan_to_num_, clamp_min_, clamp_max_ = in_place(ops.nan_to_num), in_place(ops.clamp_min), in_place(ops.clamp_max)
    true_divide_, floor_divide_ = in_place(ops.true_divide), in_place(ops.floor_divide)
    remainder_, fmod_, eq_, ne_ = in_place(ops.remainder), in_place(ops.fmod), in_place(ops.eq), in_place(ops.ne)
    lt_, le_, gt_, ge_ = in_place(ops.lt), in_place(ops.le), in_place(ops.gt), in_place(ops.ge)
    logical_and_, logical_or_ = in_place(ops.logical_and), in_place(ops.logical_or)
    logical_xor_, logical_not_ = in_place(ops.logical_xor), in_place(ops.logical_not)
    bitwise_and_, bitwise_or_ = in_place(ops.bitwise_and), in_place(ops.bitwise_or)
    bitwise_xor_, bitwise_not_, cumsum_ = in_place(ops.bitwise_xor), in_place(ops.bitwise_not), in_place(ops.cumsum)
    index_fill_, scatter_reduce_, addmm_ = in_place(ops.index_fill), in_place(ops.scatter_reduce), in_place(ops.addmm)
    baddbmm_ = in_place(ops.baddbmm)
    lgamma_, digamma_, index_put_ = in_place(ops.lgamma), in_place(ops.digamma), scattering.index_put_
    copy_, fill_, zero_ = filling.copy_, filling.fill_, filling.zero_
    squeeze_, unsqueeze_ = inplace.reshaping(ops.squeeze), inplace.reshaping(ops.unsqueeze)
    uniform_, normal_, bernoulli_ = random.uniform_, random.normal_, random.bernoulli_
    exponential_, random_ = random.exponential_, random.random_

    # Aliases

    multiply, divide, subtract, clip, clip_, swapaxes = mul, div, sub, clamp, clamp_, ops.swapaxes
    nelement = numel
    is_xpu = is_mps = is_sparse = is_meta = is_nested = is_quantized = False
    bfloat16 = unsupported.function("torch.bfloat16", "use float32")

    @property
    def is_cuda(self) -> builtins.bool:
        """Whether this tensor is on the GPU."""
        return self.device is devices.GPU

    def dim(self) -> builtins.int:
        """The number of dimensions."""
        return self._array.ndim

    ndimension = dim

    def is_complex(self) -> builtins.bool:
        """False: there are no complex tensors."""
        return False

    def element_size(self) -> builtins.int:
        """The bytes in one element."""
        return self._array.itemsize

    def data_ptr(self) -> builtins.int:
        """The address of the first element."""
        return memory.address(self._array)

    def pin_memory(self) -> Tensor:
        """A copy. Memory is never pinned."""
        return self.clone()

    def view_as(self, other: Tensor) -> Tensor:
        """`view(other.shape)`."""
        return self.view(other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        """`reshape(other.shape)`."""
        return self.reshape(other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        """`expand(other.shape)`."""
        return self.expand(other.shape)

    def type_as(self, other: Tensor) -> Tensor:
        """`to(other)`."""
        return self.to(other)


engine.tensor.result_type = Tensor
