"""Every op, layer and loss, with its valid inputs. test_ops.py checks each row against finite differences, to
second order, and against PyTorch; it fails if something public has no row."""

import math
from unittest import mock

import science_rows
from table_tools import Row

ROWS = [*science_rows.ROWS]
F = "nn.functional."


def row(names, arguments, call=None, **options):
    ROWS.extend(Row(name, arguments, call, **options) for name in names.split())


def functional(names, arguments, **options):
    row(" ".join(F + name for name in names.split()), arguments, **options)


def layer(names, arguments, **options):
    row(" ".join("nn." + name for name in names.split()), arguments, is_layer=True, **options)


def in_place(names, arguments):
    for name in names.split():
        row(f"Tensor.{name}", arguments, lambda lib, x, *a, name=name, **k: getattr(x.clone(), name)(*a, **k))


# Elementwise

row("exp expm1 tanh sigmoid relu abs neg square sin cos atan sinh cosh erf clone", lambda d: d.x())
row("sign floor ceil trunc round nan_to_num", lambda d: d.x())
row("log log2 log10 log1p sqrt rsqrt reciprocal", lambda d: d.x(low=0.2))
row("tan asin acos", lambda d: d.x(low=-0.9, high=0.9))
row("mul maximum minimum max min", lambda d: d.xs())
row("add sub", lambda d: (*d.xs(), {"alpha": d.one(1, 2, -0.5)}))
row("add sub mul div", lambda d: (d.x(), d.one(2, -0.5)), variant="number")
row("true_divide div atan2", lambda d: (d.x((s := d.shapes())[0]), d.x(s[1], low=0.5)))
row("remainder", lambda d: (d.x((s := d.shapes())[0]), d.x(s[1], low=0.5)))
row("floor_divide", lambda d: (d.const((s := d.shapes())[0]), d.const(s[1], low=0.5)))
row(
    "div",
    lambda d: (d.x((s := d.shapes())[0]), d.x(s[1], low=0.5), {"rounding_mode": d.one("floor", "trunc")}),
    variant="rounded",
)
row("pow", lambda d: (d.x((s := d.shapes())[0], low=0.3), d.x(s[1])))
row("pow", lambda d: (d.x(), d.one(2, 3, 0, 1, 4, 5)), variant="whole")
row("pow", lambda d: (d.x(low=0.3), d.one(0.5, -0.5, -1, 1.7)), variant="fraction")
row("pow", lambda d: (d.one(2, 0.3), d.x()), variant="number-base")
row("lerp", lambda d: d.xs(3))
row("addcmul addcdiv", lambda d: (*d.xs(3, low=0.5), {"value": d.one(1, -0.5)}))
row("Tensor.__rsub__ Tensor.__rtruediv__ Tensor.__rpow__", lambda d: (d.x(low=0.5), d.one(2, 0.5)))
row("Tensor.__rsub__", lambda d: d.xs(), variant="tensors")
row("where", lambda d: (d.mask((s := d.shapes(3))[0]), d.x(s[1]), d.one(0.5, d.x(s[2]))))
row("masked_fill", lambda d: (d.x((s := d.shapes())[0]), d.mask(s[1]), d.one(d.x(()), 0.5)))
row("clamp", lambda d: (d.x(), *d.one((-1, 1), (0.0, None), (None, 0.5), (1, -1))))
row("clamp", lambda d: (x := d.x(), d.x(s := x.shape[d.int(0, x.ndim) :]), d.x(s)), variant="tensors")
row("clamp", lambda d: ((x := d.xs())[0], {d.one("min", "max"): x[1]}), variant="one-tensor")
row("tril triu", lambda d: (d.x(min_dims=2), d.int(-2, 2)))

# Comparisons and other ops with no gradient

row("eq ne lt le gt ge isclose allclose equal logical_and logical_or logical_xor", lambda d: d.xs())
row("isnan isinf isfinite logical_not nonzero numel count_nonzero", lambda d: d.x())
row("bitwise_and bitwise_or bitwise_xor", lambda d: (d.ints((s := d.shapes())[0], -9, 9), d.mask(s[1])))
row("bitwise_not", lambda d: d.one(d.mask(d.shape()), d.ints(d.shape(), -9, 9)))
row("all any", lambda d: (x := d.mask(d.shape()), d.dims(x), d.flag()))
row("argmax argmin", lambda d: (x := d.x(min_side=1), d.maybe(d.dim(x)), d.flag()))
row("argsort", lambda d: (x := d.x(), {"dim": d.dim(x), "descending": d.flag(), "stable": True}))
row("bincount", lambda d: (d.ints(s := (d.size(),), 0, 4), d.maybe(d.const(s)), d.int(0, 6)))
row(
    "histogram",
    lambda d: (d.const(d.shape(min_side=1), 0.01, 0.99), 2 * d.size(), {"range": (-0.1234, 1.1), "density": d.flag()}),
)
row("unique", lambda d: (d.ints(d.shape(), 0, 3), {"return_inverse": d.flag(), "return_counts": d.flag()}))

# Reductions

row("sum mean prod", lambda d: d.x(), variant="all")
row("max min norm", lambda d: d.x(min_side=1), variant="all")
row("median", lambda d: d.distinct(min_side=1), variant="all")
row("sum mean logsumexp", lambda d: (x := d.x(), d.dims(x), d.flag()))
row("amax amin", lambda d: (x := d.x(min_side=1), d.dims(x), d.flag()))
row("max min", lambda d: (x := d.x(min_side=1), d.dim(x), d.flag()), variant="dim")
row("median", lambda d: (x := d.distinct(min_side=1), d.dim(x), d.flag()))
row("prod cumprod", lambda d: (d.x((2, 6), -1, 1).round().detach().mul(1.5).requires_grad_(), 1), variant="zeros")
row("prod", lambda d: (x := d.x(), d.dim(x), d.flag()))
row("cumsum cumprod softmax log_softmax", lambda d: (x := d.x(), d.dim(x)))
row(
    "var std",
    lambda d: (x := d.distinct(min_dims=1, min_side=2), d.dims(x), {"unbiased": d.flag(), "keepdim": d.flag()}),
)
row("norm", lambda d: (x := d.distinct(min_side=1), d.one(2, 1, 3, 0.5, math.inf), d.dim(x), d.flag()))
row("sort", lambda d: (x := d.x(), {"dim": d.dim(x), "descending": d.flag(), "stable": True}))
row("topk", lambda d: (d.distinct((70,)), d.size(), 0, d.flag()), variant="long")
row("topk", lambda d: (x := d.distinct(min_dims=1), d.int(0, x.size(dim := d.dim(x))), dim, d.flag()))

# Products


def matmul_operands(d):
    left, right = d.shapes(max_dims=2)
    n, k, m = d.shape(3, 3)
    return d.x(d.one((*left, n, k), (k,), (n, k))), d.x(d.one((*right, k, m), (k,), (k, m)))


def einsum_operands(d):
    equation = d.one(
        "ij,jk->ik", "bij,bjk->bik", "ii->i", "ii", "ij->", "i,j", "ij,ij->i", "...j,jk->...k", "ij,jk,kl->li",
        "iij,k->kj", "bi,oij,bj->bo", "...i,...i",
    )  # fmt: skip
    sizes = {letter: d.size(1, 2) for letter in "ijklbo"} | {"*": d.size()}
    terms = equation.split("->")[0].replace("...", "*").split(",")
    return equation, *(d.x([sizes[letter] for letter in term]) for term in terms)


row("matmul", matmul_operands)
row("matmul", lambda d: (d.x((k := d.size(),)), d.x((2, k, d.size()))), variant="vector-stack")
row("mm", lambda d: (d.x((s := d.shape(3, 3))[:2]), d.x(s[1:])))
row("bmm", lambda d: (d.x((s := d.shape(4, 4))[:3]), d.x((s[0], *s[2:]))))
row("mv", lambda d: (d.x(s := d.shape(2, 2)), d.x(s[1:])))
row("dot outer", lambda d: (d.x(s := d.shape(1, 1)), d.x(s)))
row(
    "addmm",
    lambda d: (d.x((s := d.shape(3, 3))[2:]), d.x(s[:2]), d.x(s[1:]), {"beta": d.one(1, 0, 2), "alpha": d.one(1, 0.5)}),
)
row("einsum", einsum_operands)

# Shapes

row("reshape Tensor.reshape", lambda d: (x := d.x(), d.one((x.numel(),), tuple(x.shape)[::-1], (1, *x.shape))))
row("Tensor.view", lambda d: (x := d.x(), d.one((1, *x.shape), (*x.shape, 1))))
row("Tensor.contiguous squeeze flatten", lambda d: d.x())
row("flatten squeeze", lambda d: (x := d.x(), d.dim(x)), variant="dim")
row("unflatten", lambda d: (d.x((d.size(), 4)), -1, d.one((2, 2), (-1, 1))))
row("unsqueeze", lambda d: (x := d.x(), d.dim(x, extra=1)))
row("transpose swapaxes movedim", lambda d: (x := d.x(), d.dim(x), d.dim(x)))
row("Tensor.T", lambda d: d.x(), lambda lib, x: x.T)
row("t", lambda d: d.x(max_dims=2))
row("permute", lambda d: (x := d.x(), d.order(x.ndim)))
row("broadcast_to Tensor.expand", lambda d: (x := d.x(), (2, *(d.size() if n == 1 else d.one(n, -1) for n in x.shape))))
row("broadcast_tensors", lambda d: d.xs())
row("flip", lambda d: (x := d.x(), d.order(x.ndim)[: d.size()]))
row("roll", lambda d: (x := d.x(min_dims=1), *d.one((2,), (-1, d.dim(x)), ((1, 2), (0, -1)))))
row("tile Tensor.repeat", lambda d: (x := d.x(max_dims=2), tuple(d.size(1, 2) for _ in range(x.ndim + d.flag()))))
row("meshgrid", lambda d: (d.x(max_dims=1), d.x(max_dims=1), {"indexing": d.one("ij", "xy")}))
row("Tensor.float", lambda d: d.x(), lambda lib, x: x.float() * lib.ones_like(x))
row("Tensor.to", lambda d: d.x(), lambda lib, x: x.cpu().to(x.device) * 2, variant="device")

# Joining, cutting and indexing


def joinable(d):
    shape = d.shape(1)
    dim = d.int(0, len(shape) - 1)
    return [d.x((*shape[:dim], d.size(0, 2), *shape[dim + 1 :])) for _ in range(d.size())], dim


def index_for(d, x):
    """An index of any kind, with no element named twice if it is to be assigned to."""
    first, last = x.shape[0], x.shape[-1]
    return d.one(
        d.int(-first, first - 1), slice(1, None), (..., slice(None, None, 2)), (None, 0, ..., None), ...,
        list(d.order(first)[:2]), d.mask(x.shape), d.mask(x.shape[:1]), (slice(None), list(d.order(x.shape[1]))),
        (0, ..., [last - 1]), ([first - 1], [0]),
    )  # fmt: skip


def assign(lib, x, index, value):
    x = x.clone()
    x[index] = value
    return x


def write_through_view(lib, x, y, view):
    base = x.clone()
    earlier = base[..., :1]
    {"row": lambda: base[0], "transposed": lambda: base.T[1:], "all": lambda: base[None]}[view]().mul_(y)
    return base, earlier * 2


def write_through_view_of_a_scalar(lib, x, y):
    base = x.clone()
    earlier = base.expand(2)
    base.view(1, 1).mul_(y)
    return base, earlier * 2


def along_dim(d, unique=False):
    """A tensor, a dimension, and an index for gather or scatter."""
    x = d.x(min_dims=1, min_side=1)
    dim = d.dim(x)
    shape = [d.size(1, size) for size in x.shape]
    if unique:
        shape[dim] = 1
    return x, dim, d.ints(shape, 0, x.size(dim) - 1)


def index_add_operands(d):
    x = d.x(min_dims=1, min_side=1)
    dim, shape = d.dim(x), list(x.shape)
    shape[dim] = d.size(0, 4)
    return x, dim, d.ints((shape[dim],), 0, x.size(dim) - 1), d.x(shape), {"alpha": d.one(1, -2)}


row("cat", joinable)
row("stack", lambda d: ([x := d.x(), d.x(x.shape)], d.dim(x, extra=1)))
row("hstack vstack column_stack", lambda d: ([x := d.x(min_side=1), d.x(x.shape)],))
row("narrow", lambda d: (x := d.x(min_dims=1, min_side=2), d.dim(x), d.one(0, 1, -1), d.int(0, 1)))
row("select", lambda d: (x := d.x(min_dims=1, min_side=1), d.dim(x), d.one(0, -1)))
row("split chunk", lambda d: (x := d.x(min_dims=1), d.size(), d.dim(x)))
row("unbind", lambda d: (x := d.x(min_dims=1, min_side=1), d.dim(x)))
row("Tensor.__getitem__", lambda d: (x := d.x(min_dims=2, min_side=1), index_for(d, x)))
row(
    "Tensor.__getitem__",
    lambda d: (x := d.x(min_dims=1, min_side=1), d.ints(d.shape(1, 2), -len(x), len(x) - 1)),
    variant="repeats",
)
row("Tensor.__getitem__", lambda d: (d.x((2, 3)), (d.ints((4,), -2, 1), d.ints((2, 1), -3, 2))), variant="pairs")
row(
    "Tensor.__setitem__",
    lambda d: (x := d.x(min_dims=2, min_side=1), index_for(d, x), d.one(d.x(()), 0.5, d.x((1,)))),
    assign,
)
row(
    "Tensor.__setitem__",
    lambda d: (d.x((3, 2)), d.one(slice(1, None), [2, 0]), d.x(d.one((2, 2), (2,)))),
    assign,
    variant="rows",
)
row(
    "Tensor.mul_",
    lambda d: (d.x((2, 3)), d.x(()), d.one("row", "transposed", "all")),
    write_through_view,
    variant="view",
)
row("Tensor.mul_", lambda d: (d.x(()), d.x(())), write_through_view_of_a_scalar, variant="scalar-view")
row("gather", along_dim)
row("scatter", lambda d: (*(a := along_dim(d, unique=True)), d.one(d.x(a[2].shape), 0.5)))
row("scatter_add", lambda d: (*(a := along_dim(d)), d.x(a[2].shape)))
row("index_select", lambda d: index_add_operands(d)[:3])
row("index_add", index_add_operands)
row("masked_select", lambda d: (d.x((s := d.shapes())[0]), d.mask(s[1])))
row("repeat_interleave", lambda d: (x := d.x(min_dims=1, max_dims=2), d.size(0, 2), d.maybe(d.dim(x))))
row("repeat_interleave", lambda d: (d.x((3, 2)), d.ints((3,), 0, 2), 0), variant="counts")
row("diagonal", lambda d: (x := d.x(min_dims=2), d.int(-1, 1), *d.order(x.ndim)[:2]))
row("diag", lambda d: (d.x(min_dims=1, max_dims=2), d.int(-1, 1)))
row("trace", lambda d: d.x(d.shape(2, 2)))

# In place

in_place("neg_ abs_ exp_ sign_ relu_ sigmoid_ tanh_ floor_ ceil_ round_ zero_", lambda d: d.x())
in_place("sqrt_ log_", lambda d: d.x(low=0.2))
in_place("add_ sub_ mul_ div_ pow_ copy_", lambda d: (x := d.x(low=0.5), d.x(x.shape[d.int(0, x.ndim) :], low=0.5)))
in_place("lerp_ addcmul_ addcdiv_", lambda d: (x := d.x(), d.x(x.shape), d.x(x.shape, low=0.5)))
in_place("fill_", lambda d: (d.x(), d.one(d.x(()), 0.5)))
in_place("clamp_", lambda d: (d.x(), -1, 0.5))
in_place("masked_fill_", lambda d: (x := d.x(), d.mask(x.shape), 0.5))
in_place("tril_ triu_", lambda d: (d.x(min_dims=2), d.int(-1, 1)))
in_place("squeeze_ unsqueeze_", lambda d: (x := d.x(), d.dim(x)))
in_place("scatter_", lambda d: (*(a := along_dim(d, unique=True)), d.x(a[2].shape)))
in_place("scatter_add_", lambda d: (*(a := along_dim(d)), d.x(a[2].shape)))
in_place("index_add_", index_add_operands)
in_place("expm1_ erf_ square_ sin_ cos_ atan_ sinh_ cosh_ trunc_ nan_to_num_", lambda d: d.x())
in_place("log1p_ log2_ log10_ rsqrt_ reciprocal_ lgamma_ digamma_", lambda d: d.x(low=0.3))
in_place("tan_ asin_ acos_", lambda d: d.x(low=-0.9, high=0.9))
in_place("atan2_ true_divide_ remainder_ fmod_", lambda d: (x := d.x(), d.x(x.shape, low=0.5)))
in_place("floor_divide_ eq_ ne_ lt_ le_ gt_ ge_", lambda d: (x := d.const(), d.const(x.shape, low=0.5)))
in_place("logical_and_ logical_or_ logical_xor_", lambda d: (d.mask(s := d.shape()), d.mask(s)))
in_place("bitwise_and_ bitwise_or_ bitwise_xor_", lambda d: (d.ints(s := d.shape(), -9, 9), d.ints(s, -9, 9)))
in_place("logical_not_ bitwise_not_", lambda d: d.mask(d.shape()))
in_place("clamp_min_ clamp_max_", lambda d: (d.x(), 0.25))
in_place("cumsum_", lambda d: (x := d.x(), d.dim(x)))
in_place("addmm_", lambda d: (d.x((2, 3)), d.x((2, 2)), d.x((2, 3))))
in_place("baddbmm_", lambda d: (d.x((2, 1, 3)), d.x((2, 1, 2)), d.x((2, 2, 3))))

# Built from the ops above


def filling(d):
    x = d.x(min_dims=1, min_side=1)
    return x, (dim := d.dim(x)), d.ints((d.size(0),), 0, x.size(dim) - 1), d.one(0.5, d.x(()))


def putting(d):
    accumulate, x = d.flag(), d.x((3, 4))
    rows = d.ints((3,), -3, 2) if accumulate else d.ints((1,), -3, 2)
    return x, (rows, d.ints(rows.shape, 0, 3))[: d.int(1, 2)], d.x(d.one((), (1,))), accumulate


def reducing(d):
    x, dim, index = along_dim(d)
    include_self = d.flag()
    x = x if include_self else d.distinct(tuple(x.shape))  # PyTorch shares a gradient with a tie that it left out
    return x, dim, index, d.x(index.shape), d.one("sum", "mean", "prod", "amax", "amin"), {"include_self": include_self}


def searching(d):
    rows = d.one((), (2,))
    return d.const((*rows, d.size(0, 6))).sort().values, d.const((*rows, 3)), {"right": d.flag()}


def quantiles(d):
    x = d.distinct(min_dims=1, min_side=1)
    way = d.one("linear", "lower", "higher", "midpoint", "nearest")
    return x, d.one(0.3, x.new_tensor([0, 0.4, 1])), d.maybe(d.dim(x)), d.flag(), {"interpolation": way}


row("clamp_min clamp_max", lambda d: (d.x(), d.one(0.25, d.x(()))))
row("fmod", lambda d: (d.x((s := d.shapes())[0]), d.x(s[1], low=0.5)))
row("logaddexp", lambda d: d.xs())
row("baddbmm", lambda d: (d.x(d.one((2, 1, 3), (3,))), d.x((2, 1, 2)), d.x((2, 2, 3)), {"beta": d.one(1, 0, 2)}))
row("tensordot", lambda d: (d.x((2, 3, 2)), d.x((3, 2, 2)), d.one(0, 2, ([0, 1], [2, 0]))))
row("diff", lambda d: (x := d.x(min_dims=1), d.int(0, 2), d.dim(x), d.maybe(d.x(x.shape))))
row("trapezoid", lambda d: (y := d.x(min_dims=1, min_side=1), *d.one((), (d.x(y.shape),)), {"dim": d.dim(y)}))
row("cov corrcoef", lambda d: d.distinct(d.one((4,), (2, 4), (3, 5))))
row("ravel argwhere", lambda d: d.x())
row("Tensor.unfold", lambda d: (x := d.x(min_dims=1, min_side=2), d.dim(x), d.size(1, 2), d.size(1, 2)))
row("var_mean std_mean", lambda d: (x := d.distinct(min_dims=1, min_side=2), d.dim(x), {"keepdim": d.flag()}))
row("nansum nanmean", lambda d: (x := d.x(min_side=1), d.dims(x), d.flag()))
row("cdist", lambda d: (d.x((*d.one((), (2,)), 2, 3), high=-0.5), d.x((3, 3), low=0.5), d.one(2, 1, 3)))
row("cdist", lambda d: (d.x((2, 2), high=-0.5), d.x((3, 2), low=0.5), 2, "use_mm_for_euclid_dist"), variant="product")
row("searchsorted", searching)
row("bucketize", lambda d: (d.const(), d.const((4,)).sort().values, {"right": d.flag()}))
row("isin", lambda d: (*(d.ints(d.shape(), 0, 5).contiguous() for _ in range(2)), {"invert": d.flag()}))
row("quantile", quantiles)
row("take", lambda d: (d.x((2, 3)), d.ints(d.shape(), -6, 5)))
row(
    "take_along_dim",
    lambda d: (d.distinct((d.one(1, 2), 3)), d.ints((2, d.size()), 0, 2).contiguous(), d.one(1, -1, None)),
)
row("index_fill", filling)
row("index_put", putting)
row("scatter_reduce", reducing)
row("diag_embed", lambda d: (d.x(min_dims=1), d.int(-1, 1), *d.one((-2, -1), (1, 0))))
in_place("index_fill_", filling)
in_place("index_put_", putting)
in_place("scatter_reduce_", reducing)

# Activations and simple layers

functional("relu sigmoid tanh silu logsigmoid", lambda d: d.x())
functional("leaky_relu elu", lambda d: (d.x(), d.one(0.2, 1.5, 0.0)))
functional("gelu", lambda d: (d.x(), {"approximate": "none"}))
functional("gelu", lambda d: (d.x(), {"approximate": "tanh"}), variant="tanh")
functional("softplus", lambda d: (d.x(), d.one(1, 2.5), d.one(20, 1.23456)))
functional("softmax log_softmax", lambda d: (x := d.x(), d.dim(x)))
functional("linear", lambda d: (x := d.x(min_dims=1), d.x((n := d.size(), x.shape[-1])), d.maybe(d.x((n,)))))
functional("embedding", lambda d: (d.ints(d.shape(), 0, 2), d.x((3, d.size()))))
functional("one_hot", lambda d: (d.ints(d.shape(min_side=1), 0, 2), d.one(-1, 4)))

layer("Sigmoid Tanh ReLU LeakyReLU ELU SiLU GELU Softplus Identity", lambda d: ((), d.x()))
layer("Softmax LogSoftmax", lambda d: ((d.dim(x := d.x()),), x))
layer("Linear", lambda d: (((x := d.x(min_dims=1, min_side=1)).shape[-1], d.size(), d.flag()), x))
layer("Flatten", lambda d: ((), d.x(min_dims=2)))
layer("Unflatten", lambda d: ((1, (2, 2)), d.x((d.size(), 4))))
layer("Sequential", lambda d: ((), d.x((d.size(), 2))), call=lambda lib: lib.nn.Sequential(
    lib.nn.Linear(2, 3), lib.nn.LeakyReLU(0.3, True), lib.nn.Linear(3, 2), lib.nn.SiLU(True), lib.nn.ELU(inplace=True)
))  # fmt: skip

# Losses


def pair(d, low=-2.0, high=2.0):
    return (x := d.x(low=low, high=high, min_side=1)), d.x(x.shape, low, high)


def scores_and_classes(d):
    classes, rest = d.size(2, 3), d.shape(0, 2, min_side=1)
    return d.x((*rest[:1], classes, *rest[1:])), d.ints(rest, 0, classes - 1), classes


def class_loss(d, smoothing=False):
    x, target, classes = scores_and_classes(d)
    options = {"weight": d.maybe(d.const((classes,), 0.5, 2)), "ignore_index": d.one(-100, -100, 1)} | d.reduction()
    if options["ignore_index"] == 1:
        target[(0,) * target.ndim] = 0  # the mean of no losses is nan
    return x, target, options | ({"label_smoothing": d.one(0.0, 0.1)} if smoothing else {})


def soft_targets(d):
    x, _, classes = scores_and_classes(d)
    options = {"weight": d.maybe(d.const((classes,), 0.5, 2)), "label_smoothing": d.one(0.0, 0.1)}
    return x, d.x(x.shape, 0, 1), options | d.reduction()


def binary_weights(d, x, *names):
    return {name: d.maybe(d.const(x.shape[-1:], 0.5, 2)) for name in names} | d.reduction()


functional("mse_loss l1_loss", lambda d: (*pair(d), d.reduction()))
functional("smooth_l1_loss", lambda d: (*pair(d), {"beta": d.one(1.0, 0.4, 0.0)} | d.reduction()))
functional("huber_loss", lambda d: (*pair(d), {"delta": d.one(1.0, 0.4)} | d.reduction()))
functional("binary_cross_entropy", lambda d: (*(p := pair(d, 0.05, 0.95)), binary_weights(d, p[0], "weight")))
functional(
    "binary_cross_entropy_with_logits", lambda d: (*(p := pair(d)), binary_weights(d, p[0], "weight", "pos_weight"))
)
functional("nll_loss", class_loss)
functional("nll_loss cross_entropy", lambda d: (*scores_and_classes(d)[:2], d.reduction()), variant="plain")
functional("cross_entropy", lambda d: class_loss(d, smoothing=True))
functional("cross_entropy", soft_targets, variant="probabilities")

layer("MSELoss L1Loss SmoothL1Loss HuberLoss", lambda d: ((d.reduction(),), pair(d)))
layer("BCELoss", lambda d: ((binary_weights(d, (p := pair(d, 0.05, 0.95))[0], "weight"),), p))
layer("BCEWithLogitsLoss", lambda d: ((binary_weights(d, (p := pair(d))[0], "weight", "pos_weight"),), p))
layer("NLLLoss", lambda d: ((a := class_loss(d))[2:], a[:2]))
layer("CrossEntropyLoss", lambda d: ((a := class_loss(d, smoothing=True))[2:], a[:2]))

# Convolution, pooling and padding


def convolution(d, dims, transposed=False):
    """An input, a weight, a bias and settings."""
    groups, kernel = d.size(1, 2), [d.size(1, 3 if dims == 1 else 2) for _ in range(dims)]
    ins, outs = d.size(1, 2), d.size(1, 2)
    stride, dilation = (tuple(d.size(1, 2) for _ in range(dims)) for _ in range(2))
    options = {
        "stride": stride,
        "padding": tuple(d.int(0, 1) for _ in range(dims)),
        "dilation": dilation,
        "groups": groups,
    }
    if transposed:
        options["output_padding"] = tuple(d.int(0, max(pair) - 1) for pair in zip(stride, dilation))
        space, filters = [3, d.size(3, 4)], (groups * ins, outs)
    else:
        space, filters = [gap * (size - 1) + d.size() for size, gap in zip(kernel, dilation)], (groups * outs, ins)
        if d.int(0, 3) == 3:
            options |= {"stride": 1, "padding": d.one("same", "valid")}
    x = d.x((*d.one((2,), (1,), ()), groups * ins, *space))
    return x, d.x((*filters, *kernel)), d.maybe(d.x((groups * outs,))), options


def conv_layer(d, dims, transposed=False):
    x, weight, bias, options = convolution(d, dims, transposed)
    outs = weight.size(1) * options["groups"] if transposed else len(weight)
    if not transposed and min(x.shape[-dims:]) > 2:
        options["padding_mode"] = d.one("zeros", "reflect", "replicate", "circular")
    return (x.size(-dims - 1), outs, tuple(weight.shape[2:]), options | {"bias": bias is not None}), x


def pooling_gradient(lib, x, *settings):
    """Checking this to second order reaches the rules of the third."""
    with lib.enable_grad():
        x = x if x.requires_grad else x.detach().requires_grad_()
        return lib.autograd.grad(lib.nn.functional.max_pool2d(x, *settings).pow(4).sum(), x, create_graph=True)[0]


def pooling(d, dims, *flags, dilated=False):
    kernel = tuple(d.size(2, 3) for _ in range(dims))
    options = {"stride": d.one(None, 1, 2), "padding": d.int(0, 1)} | {flag: d.flag() for flag in ("ceil_mode", *flags)}
    gap = d.size(1, 2) if dilated else 1
    x = d.x((*d.one((2, 1), (2,)), *(gap * (size - 1) + d.size(2, 4) for size in kernel)))
    return x, kernel, options | ({"dilation": gap} if dilated else {})


functional("conv1d", lambda d: convolution(d, 1))
functional("conv2d", lambda d: convolution(d, 2))
functional("conv_transpose2d", lambda d: convolution(d, 2, transposed=True))
functional("max_pool1d", lambda d: pooling(d, 1, "return_indices", dilated=True))
functional("max_pool2d", lambda d: pooling(d, 2, "return_indices", dilated=True))
functional("max_pool1d", lambda d: (d.distinct((1, 16)), 16, {"return_indices": d.flag()}), variant="whole")
functional("max_pool2d", lambda d: (d.distinct((1, 3, 4)), 2, 1), call=pooling_gradient, variant="gradient")
functional("avg_pool2d", lambda d: pooling(d, 2, "count_include_pad"))
functional("adaptive_avg_pool2d", lambda d: (d.x((2, d.size(1, 5), d.size(1, 5))), d.one(1, 2, (3, None), (2, 4))))
functional(
    "pad",
    lambda d: (d.x(min_dims=2, min_side=2), [d.int(-1, 2) for _ in range(d.one(2, 4))], "constant", d.one(None, 1.5)),
)
functional(
    "pad",
    lambda d: (d.x((2, 3, 3)), [d.int(0, 2) for _ in range(d.one(2, 4))], d.one("reflect", "replicate", "circular")),
    variant="edges",
)

layer("Conv1d", lambda d: conv_layer(d, 1))
layer("Conv2d", lambda d: conv_layer(d, 2))
layer("ConvTranspose2d", lambda d: conv_layer(d, 2, transposed=True))
layer("MaxPool1d", lambda d: ((a := pooling(d, 1, dilated=True))[1:], a[0]))
layer("MaxPool2d AvgPool2d", lambda d: ((a := pooling(d, 2))[1:], a[0]))
layer("AdaptiveAvgPool2d", lambda d: ((d.size(),), d.x((1, 2, 4, 3))))

# Normalisation, dropout and embedding


def batch_norm(lib, x, *vectors):
    # Copies, since the statistics are updated in place, and PyTorch's backward misreads a strided weight.
    return lib.nn.functional.batch_norm(x, *(one.clone() if lib.is_tensor(one) else one for one in vectors))


def batch_norm_operands(d):
    x = d.distinct((3, d.size(), *d.one((), (2,), (2, 2))))
    vector = x.shape[1:2]
    return x, d.const(vector), d.const(vector, 0.5, 2), d.maybe(d.x(vector)), d.maybe(d.x(vector)), d.flag()


functional(
    "layer_norm",
    lambda d: (
        x := d.distinct(min_dims=1, min_side=2),
        s := x.shape[d.int(0, x.ndim - 1) :],
        d.maybe(d.x(s)),
        d.maybe(d.x(s)),
    ),
)
functional(
    "batch_norm",
    batch_norm_operands,
    call=batch_norm,
)
functional("normalize", lambda d: (x := d.distinct(min_dims=1, min_side=1), d.one(2, 1), d.dim(x)))
functional("dropout", lambda d: (d.x(), d.one(0.3, 0.0, 1.0), d.one(True, True, False)))
functional("dropout2d", lambda d: (d.x((2, 3, d.size(), 2)), 0.4))

layer(
    "LayerNorm",
    lambda d: (
        ((x := d.distinct(min_dims=1, min_side=2)).size(-1), {d.one("bias", "elementwise_affine"): d.flag()}),
        x,
    ),
)
layer(
    "BatchNorm1d",
    lambda d: (
        (2, {"momentum": d.one(0.3, None), d.one("affine", "track_running_stats"): d.flag()}),
        d.distinct(d.one((3, 2), (2, 2, 2))),
    ),
)
layer("BatchNorm2d", lambda d: ((2,), d.distinct((2, 2, d.size(), 2))))
layer(
    "BatchNorm2d", lambda d: ((2,), d.x((2, 2, 1, 2))), call=lambda lib, n: lib.nn.BatchNorm2d(n).eval(), variant="eval"
)
layer("Dropout Dropout2d", lambda d: ((0.4,), d.x((2, 3, 1, 2))))
layer("Embedding", lambda d: ((3, d.size()), d.ints(d.shape(), 0, 2)))

# Recurrence and attention


def sequence_layer(d, states, **extra):
    layers, directions, batch = d.size(1, 2), d.size(1, 2), d.one((2,), (1,), ())
    options = {"num_layers": layers, "bias": d.flag(), "batch_first": d.flag(), "bidirectional": directions == 2}
    options |= extra | {"dropout": d.one(0.0, 0.3) if layers > 1 else 0.0}
    steps = (d.size(),)
    x = d.x((*(batch + steps if options["batch_first"] else steps + batch), 2))
    state = tuple(d.x((layers * directions, *batch, 2)) for _ in range(states))
    return (2, 2, options), (x, d.maybe(state if states == 2 else state[0]))


def cell(d, states):
    batch = d.one((2,), ())
    state = tuple(d.x((*batch, 2)) for _ in range(states))
    return (3, 2, d.flag()), (d.x((*batch, 3)), d.maybe(state if states == 2 else state[0]))


def on_packed_input(lib, kind, bidirectional):
    class Packed(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = getattr(lib.nn, kind)(2, 2, bidirectional=bidirectional)

        def forward(self, x, lengths):
            output, state = self.layer(lib.nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
            return lib.nn.utils.rnn.pad_packed_sequence(output, True, 0.5)[0], state

    return Packed()


def attention_operands(d):
    lead, queries, keys = d.one((2,), (1, 2), ()), d.size(), d.size()
    options = d.one(
        {},
        {"is_causal": True},
        {"attn_mask": d.mask((queries, keys))},
        {"attn_mask": d.x((queries, keys))},
        {"dropout_p": 0.3, "scale": 0.5},
    )
    return d.x((*lead, queries, 2)), d.x((*lead, keys, 2)), d.x((*lead, keys, 3)), options


def in_blocks(lib, *args, **kwargs):
    with mock.patch.multiple("microtorch.nn.functional.attention", _BLOCK=1, _MOST_KEPT=0, _MOST_KEPT_ON_GPU=0):
        return lib.nn.functional.scaled_dot_product_attention(*args, **kwargs)


def visible_first(mask):
    mask[..., 0] = False
    return mask


def multihead(d):
    first, batch, width = d.flag(), d.one((2,), ()), d.one(4, 2)
    query, key, value = (
        d.x((*((*batch, n) if first else (n, *batch)), w)) for n, w in ((2, 4), (3, width), (3, width))
    )
    masks = {
        "attn_mask": d.maybe(visible_first(d.mask((2, 3)))),
        "key_padding_mask": d.maybe(visible_first(d.mask((*batch, 3)))),
    }
    settings = {"batch_first": first, "kdim": width, "vdim": width, "bias": d.flag(), "dropout": d.one(0.0, 0.3)}
    return (4, 2, settings), (query, key, value, masks | {"need_weights": d.flag(), "average_attn_weights": d.flag()})


def encoder(d):
    settings = {"dropout": d.one(0.0, 0.2), "activation": "gelu", "batch_first": d.flag(), "norm_first": d.flag()}
    return (4, 2, 2, settings), (
        d.x((2, 2, 4)),
        d.maybe(visible_first(d.mask((2, 2)))),
        d.maybe(visible_first(d.mask((2, 2)))),
    )


layer("RNN", lambda d: sequence_layer(d, 1, nonlinearity=d.one("tanh", "relu")))
layer("GRU", lambda d: sequence_layer(d, 1))
layer("LSTM", lambda d: sequence_layer(d, 2))
layer("RNNCell GRUCell", lambda d: cell(d, 1))
layer("LSTMCell", lambda d: cell(d, 2))
layer(
    "LSTM",
    lambda d: ((d.one("LSTM", "GRU"), d.flag()), (d.x((3, 3, 2)), [d.size() for _ in range(3)])),
    call=on_packed_input,
    variant="packed",
)
row(
    "nn.utils.rnn.pad_sequence",
    lambda d: ([d.x((d.size(), 2)) for _ in range(d.size())], d.flag(), 0.5, d.one("right", "left")),
)
functional("scaled_dot_product_attention", attention_operands)
functional("scaled_dot_product_attention", attention_operands, call=in_blocks, variant="in-blocks")
layer("MultiheadAttention", multihead)
layer("TransformerEncoderLayer", encoder)
layer(
    "TransformerEncoder",
    encoder,
    call=lambda lib, *a, **k: lib.nn.TransformerEncoder(
        lib.nn.TransformerEncoderLayer(*a, **k), 2, lib.nn.LayerNorm(4)
    ),
)


# Layers that are built from the ones above


def resizing(d):
    mode = d.one("nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic")
    x = d.x((1, 2, *[d.size(2, 4) for _ in range(1 if mode == "linear" else 2)]))
    options = d.one({"size": d.size(1, 5)}, {"scale_factor": d.one(2, 0.6, 1.7)}) | {"mode": mode}
    return x, options | ({"align_corners": d.flag()} if "linear" in mode or mode == "bicubic" else {})


def decoding(d):
    settings = {"dropout": d.one(0.0, 0.2), "activation": "gelu", "batch_first": d.flag(), "norm_first": d.flag()}
    return settings, (d.x((2, 2, 4)), d.x((2, 2, 4)), {"tgt_mask": d.maybe(visible_first(d.mask((2, 2))))})


def lazy(name):
    """The layer after its first batch."""

    def make(lib, shape, *settings):
        (layer := getattr(lib.nn, name)(*settings).eval())(lib.rand(shape))
        return layer.train()

    return {"call": make}


def images(d, dims=2):
    return d.distinct((2, 4, *[2] * (dims - 1), 3))


functional("hardtanh relu6 hardswish mish", lambda d: d.x(low=-7, high=7))
layer("Hardtanh ReLU6 Hardswish Mish LogSigmoid", lambda d: ((), d.x(low=-7, high=7)))
functional("prelu", lambda d: (d.x((2, 3, 2)), d.x((d.one(1, 3),))))
layer("PReLU", lambda d: (d.one(1, 3), d.x((2, 3))))
functional("glu", lambda d: (d.x((2, 4)), d.one(0, -1)))
layer("GLU", lambda d: (d.one(0, -1), d.x((2, 4))))
functional("kl_div", lambda d: (d.x((2, 3)), d.x((2, 3), low=0.2), {"reduction": d.one("batchmean", "sum", "none")}))
layer(
    "KLDivLoss", lambda d: (({"reduction": "batchmean", "log_target": d.flag()},), (d.x((2, 3)), d.x((2, 3), low=0.2)))
)
functional("cosine_similarity", lambda d: (d.x((2, 3), low=0.2), d.x((d.one(1, 2), 3), high=-0.2), d.one(0, 1)))
layer("CosineSimilarity", lambda d: ((), (d.x((2, 3), low=0.2), d.x((2, 3), high=-0.2))))
functional("group_norm", lambda d: (images(d, 1), d.one(1, 2), *(d.x((4,)) for _ in range(d.int(0, 2)))))
layer("GroupNorm", lambda d: ((2, 4, {"affine": d.flag()}), images(d, 1)))
functional("instance_norm", lambda d: (images(d, 1), {"weight": d.maybe(d.x((4,)))}))
layer("InstanceNorm1d", lambda d: ((4, {"affine": d.flag(), "track_running_stats": d.flag()}), images(d, 1)))
layer("InstanceNorm2d", lambda d: ((4, {"affine": d.flag()}), images(d)[0].detach().requires_grad_()))
functional("rms_norm", lambda d: (d.x((2, 3), low=0.2), (3,), d.maybe(d.x((3,))), d.maybe(0.1)))
layer("RMSNorm", lambda d: (3, d.x((2, 3), low=0.2)))
functional("interpolate", resizing)
functional(
    "interpolate",
    lambda d: (d.x((1, 1, 5, 3)), (2, 4), {"mode": d.one("bilinear", "bicubic"), "antialias": True}),
    variant="antialias",
)
layer("Upsample", lambda d: (((a := resizing(d))[1],), a[0]))
functional("avg_pool1d", lambda d: pooling(d, 1, "count_include_pad"))
layer("AvgPool1d", lambda d: ((a := pooling(d, 1))[1:], a[0]))
functional("adaptive_avg_pool1d", lambda d: (d.x((2, d.size(1, 5))), d.size(1, 4)))
layer("AdaptiveAvgPool1d AdaptiveMaxPool1d", lambda d: (d.size(1, 4), d.distinct((2, d.size(1, 5)))))
functional("adaptive_max_pool1d", lambda d: (d.distinct((2, d.size(1, 5))), d.size(1, 4), d.flag()))
functional("adaptive_max_pool2d", lambda d: (d.distinct((1, 3, d.size(1, 5))), d.one(1, 2, (3, None)), d.flag()))
layer("AdaptiveMaxPool2d", lambda d: (d.one(1, 2), d.distinct((1, 3, 4))))
functional(
    "conv_transpose1d", lambda d: (d.x((2, 2, 3)), d.x((2, 2, 3)), d.maybe(d.x((2,))), 2, d.int(0, 1), d.int(0, 1))
)
layer("ConvTranspose1d", lambda d: ((2, 1, 3, 2, d.int(0, 1), d.int(0, 1)), d.x((2, 3))))
layer("ZeroPad1d ReflectionPad1d ReplicationPad1d", lambda d: ((d.one(1, (2, 0)),), d.x((1, 3))))
layer("ZeroPad2d ReflectionPad2d ReplicationPad2d", lambda d: ((d.one(1, (2, 0, 1, 1)),), d.x((1, 2, 3))))
layer("ConstantPad1d ConstantPad2d", lambda d: ((1, 0.5), d.x((1, 2, 3))))
layer("LazyLinear", lambda d: (((1, 3), 2), d.x((2, 3))), **lazy("LazyLinear"))
layer("LazyConv1d", lambda d: (((1, 2, 3), 2, 2), d.x((2, 3))), **lazy("LazyConv1d"))
layer("LazyConv2d", lambda d: (((1, 2, 3, 3), 2, 2), d.x((2, 2, 3))), **lazy("LazyConv2d"))
layer("LazyBatchNorm1d", lambda d: (((2, 4, 3),), images(d, 1)), **lazy("LazyBatchNorm1d"))
layer("LazyBatchNorm2d", lambda d: (((2, 1, 2, 2),), d.distinct((2, 1, 2, 2))), **lazy("LazyBatchNorm2d"))
functional("interpolate", lambda d: (d.x((1, 2, 3)), d.int(2, 5), {"mode": "linear"}), variant="one-axis")
layer("TransformerDecoderLayer", lambda d: ((4, 2, 2, (a := decoding(d))[0]), a[1]), is_composed=True)
layer(
    "TransformerDecoder",
    lambda d: ((4, 2, 2, (a := decoding(d))[0]), a[1]),
    call=lambda lib, *a, **k: lib.nn.TransformerDecoder(lib.nn.TransformerDecoderLayer(*a, **k), 2),
    is_composed=True,
)
layer("Transformer", lambda d: ((4, 2, 1, 1, 2, (a := decoding(d))[0]), a[1]), is_composed=True)
functional(
    "scaled_dot_product_attention",
    lambda d: (d.x((4, 2, 2)), d.x((2, 3, 2)), d.x((2, 3, 1)), {"enable_gqa": True}),
    variant="grouped",
)
