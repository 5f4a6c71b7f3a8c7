"""The op table's rows for linear algebra and special functions."""

import math
import operator

from table_tools import Row

import microtorch

ROWS = []


def row(names, arguments, call=None, **options):
    """`call`, if given, gets the library's function before the arguments."""
    for name in names.split():
        find = operator.attrgetter(name)
        wrapped = call and (lambda lib, *args, find=find, **kwargs: call(find(lib), *args, **kwargs))
        ROWS.append(Row(name, arguments, wrapped, **options))


def batch(d):
    return d.one((), (), (2,), (2, 1))


def matrix(d, rows=None, columns=None, stack=None):
    """Well conditioned, and with singular values and eigenvalues that lie apart. Square unless both sizes are given."""
    rows = rows or d.one(2, 3, 1)
    shape = (*(batch(d) if stack is None else stack), rows, columns or rows)
    steps = microtorch.eye(*shape[-2:], dtype=d.dtype, device=d.device).cumsum(0).cumsum(1).tril().triu()
    ripple = microtorch.arange(math.prod(shape), dtype=d.dtype, device=d.device).view(shape).add(1).sin() / 10
    return (d.const(shape, -0.1, 0.1) + ripple + steps).requires_grad_()


def oblong(d):
    return matrix(d, *d.one((3, 2), (2, 3), (2, 2), (1, 2), (3, 1)))


def system(d):
    a = matrix(d, stack=d.one((), (2,), (1,)))
    return a, d.x((*d.one((), (2,), (3, 1)), a.shape[-1], 4))


def symmetric(function, a, *args, **kwargs):
    return function((a + a.mT) / 2, *args, **kwargs)


def eigh(function, a, triangle):
    values, vectors = symmetric(function, a, triangle)
    return values, vectors[..., :, None, :] * vectors[..., None, :, :]  # the same for either sign of a vector


def svd(function, a, flag):
    (u, s, v), count = function(a, flag), min(a.shape[-2:])
    v = v.mT if function.__name__ == "linalg_svd" or "decompositions" in (function.__module__ or "") else v
    return s, u[..., :, None, :count] * v[..., None, :, :count]


row("lgamma digamma", lambda d: d.x(low=0.3, high=12.0))
row("lgamma digamma", lambda d: d.x(low=-1.7, high=-1.3), variant="negative")
row("det logdet slogdet inverse linalg.det linalg.slogdet linalg.inv", matrix)
row("pinverse linalg.pinv linalg.svdvals linalg.qr", oblong)
row("linalg.matrix_rank", oblong)
row("linalg.matrix_power", lambda d: (matrix(d), d.one(3, -2, 0, 1, 2)))
row("linalg.cholesky", lambda d: (matrix(d), {"upper": d.flag()}), symmetric)
row("linalg.eigvalsh", lambda d: (matrix(d), d.one("L", "U")), symmetric)
row("linalg.eigh", lambda d: (matrix(d), d.one("L", "U")), eigh)
row("svd linalg.svd", lambda d: (oblong(d), d.flag()), svd)
row("linalg.solve", system)
row("linalg.solve", lambda d: (a := matrix(d), d.x(d.one(a.shape[:-1], a.shape[-1:]))), variant="vector")
row("linalg.solve", lambda d: (a := matrix(d), d.x((4, a.shape[-1])), {"left": False}), variant="right")
row("linalg.solve_triangular", lambda d: (*system(d), {"upper": d.flag(), "unitriangular": d.flag()}))
row(
    "linalg.solve_triangular",
    lambda d: (a := matrix(d), d.x((2, a.shape[-1])), {"upper": d.flag(), "left": False}),
    variant="right",
)
row(
    "cholesky_solve",
    lambda d: (*system(d), d.flag()),
    lambda function, a, b, upper: function(b, a.triu() if upper else a.tril(), upper),
)
row("cholesky_inverse", lambda d: (matrix(d), d.flag()), lambda f, a, upper: f(a.triu() if upper else a.tril(), upper))
row("linalg.lstsq", lambda d: (a := oblong(d), d.x((*a.shape[:-1], 2))), lambda f, a, b: f(a, b).solution)
row("cross linalg.cross linalg.vecdot", lambda d: (d.x((2, 3)), d.x((d.one(2, 1), 3)), {"dim": -1}))
row("linalg.vector_norm linalg.norm", lambda d: (x := d.distinct(min_dims=1, min_side=1), d.one(2, 1, 3), d.dim(x)))
row("linalg.matrix_norm", lambda d: (oblong(d), d.one("nuc", 2, -2, "fro"), d.one((-2, -1), (-1, -2)), d.flag()))
row("linalg.norm", lambda d: (d.distinct((2, 3)), d.one(1, -1, math.inf, -math.inf, None)), variant="matrix")
