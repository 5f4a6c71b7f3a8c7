"""The fake CuPy computes what NumPy does, and refuses what CuPy refuses.

On a GPU these tests run on CuPy itself, and so show whether the fake CuPy is true to it.
"""

import copy
import gc
import pickle
import weakref

import cupy
import numpy as np
import pytest

IS_FAKE = hasattr(cupy, "IS_FAKE")
fake_only = pytest.mark.skipif(not IS_FAKE, reason="the fake CuPy does this, and CuPy need not")
HOST = np.array([[3, 1, 2], [6, 5, 4]], np.float32)
INDEX = np.array([1, 0])


def run(expression, x, i):
    return eval(expression, {"np": np, "cupy": cupy, "x": x, "i": i, "host": HOST})


@pytest.fixture
def x():
    return cupy.array(HOST)


@pytest.fixture
def i():
    return cupy.array(INDEX)


@pytest.mark.parametrize(
    "expression",
    """np.tanh(x); 2 - x; np.float64(2) * x; -x ** 2; x @ x.T; x > 2; divmod(x, 2)[1]; x.mT; x.dot(x.T); x.sum()
    np.add.reduce(x, (0, 1), keepdims=True); np.multiply.accumulate(x, 1); np.add.outer(i, i); x.max(1); x.var(ddof=1)
    x.argmax(1, keepdims=True); np.where(x > 2, x, 0); np.concatenate([x, x], 1); np.stack((x, x), axis=-1)
    np.zeros_like(x, shape=(4,)); np.zeros(2, like=x); np.asarray([1, 2], like=x); np.arange(3, like=x)
    np.full_like(x, 2, dtype=int); np.broadcast_to(x, (2, 2, 3)); np.split(x, [1], 1)[1]; np.pad(x, 1, mode="reflect")
    np.einsum("ij,kj->ik", x, x); np.tensordot(x, x, 2); np.argsort(x)
    np.unique(x, return_counts=True)[1]; np.bincount(i, minlength=3); np.histogram(x, 2)[0]; x.reshape(-1)
    x[0, 1]; x[i]; x[..., i]; x[None, i, i]; x[x > 2]; x[i > 0, 1:]; x[[]]; x[True]; x[i[0], i[0]]; x.take(i, 1)
    np.take_along_axis(x, i[:, None], 1); x.view(np.int32); x.astype(int); x.transpose(1, 0); x.transpose(); x.ravel()
    np.diagonal(x); np.broadcast_arrays(x, x[0])[1]; np.flip(x[0, 0]); x[0, 0].reshape(()); np.tril(x); x.repeat(2, 0)
    np.lib.stride_tricks.sliding_window_view(x, 2, 1); np.moveaxis(x[:0], 0, 1); np.meshgrid(i, i, copy=False)[0]
    x.clip(max=2); np.broadcast_to(np.lib.stride_tricks.sliding_window_view(x, 2, 1).T, (2, 2, 2, 2))
    """.strip()
    .replace("\n", ";")
    .split(";"),
    ids=str.strip,
)
def test_matches_numpy(expression, x, i):
    result = run(expression, x, i)
    assert type(result) is cupy.ndarray
    rounding = 0 if IS_FAKE else 1e-5  # a GPU has its own `tanh`
    np.testing.assert_allclose(result.get(), np.asarray(run(expression, HOST, INDEX)), rounding, strict=True)


REFUSED = {
    TypeError: """np.asarray(x); x + host; host + x; x * np.array(2.0); x + [1]; np.where(x > 0, x, host)
        np.concatenate([x, host]); x.dot(host.T); np.add(x, 1, where=True); np.add(x, 1, out=host.copy()); hash(x)
        np.add.reduce(x, initial=0); np.max(x, where=True); x.take(i, mode="clip"); x.item(0)
        x.astype(int, casting="safe"); np.einsum("ij", x, out=x); np.clip(x, min=0); np.unstack(x); np.vecdot(x, x)
        np.add.at(x, (i, i), 1); np.add.at(x, [0], 1); np.add.at(x > 0, i, True); np.subtract.at(x, i, 1); range(i[0])
        np.ascontiguousarray(x); np.lib.stride_tricks.as_strided(x); np.zeros_like(x, device="cpu"); np.split(x, i)
        np.count_nonzero(x, keepdims=True); np.take_along_axis(x, i[None]); x.set(host.astype(int))
        np.ones(2, like=x); np.full(2, 1, like=x); np.eye(2, like=x); cupy.from_dlpack(host)""",
    NotImplementedError: "np.maximum.reduce(x); np.maximum.accumulate(x); np.multiply.at(x, i, 2)",
    AttributeError: "cupy.errstate; x.flags.writeable; x.setflags; x.ctypes; x.__array_interface__",
    ValueError: """np.sort(x, kind="quicksort"); np.pad(x, 1, "median"); x.__setitem__(..., host); cupy.array(["a"])""",
    IndexError: "x[2]; x[i, 3]; x[i, i, i]; x[x]; x[:0][i]",
}
# CuPy gives an undefined result, accepts it only in later versions, or fails by accident.
REFUSED_BY_THE_FAKE = {
    RuntimeError: "x[1].__setitem__(..., x.ravel()[2:5]); x.__setitem__(i, x); np.argpartition(x * np.nan, 1)",
    TypeError: "x.reshape(6, copy=False); cupy.sum([1])",
    ValueError: "np.from_dlpack(x)",
}


@pytest.mark.parametrize(
    ("error", "expression"),
    [
        pytest.param(error, case.strip(), marks=marks)
        for table, marks in ((REFUSED, ()), (REFUSED_BY_THE_FAKE, fake_only))
        for error, cases in table.items()
        for case in cases.replace("\n", ";").split(";")
    ],
)
def test_refuses(error, expression, x, i):
    with pytest.raises(error):
        run(expression, x, i)


def test_index_arrays_wrap(x, i):
    assert x[i + 2, i - 6].tolist() == [5, 3]
    assert x.take(i + 6).tolist() == [1, 3]
    assert np.take_along_axis(x, i[:, None] + 3, 1).tolist() == [[1], [6]]


def test_float_division_floors_the_rounded_quotient():
    one = cupy.array(1.0)
    assert ((one // 0.1).item(), (one % 0.1).item()) == (10, 0)


def test_uploads_keep_only_the_two_plain_layouts():
    cube = np.zeros((2, 3, 4))
    assert cupy.asarray(cube.T).flags.f_contiguous and cupy.asarray(cube.swapaxes(0, 1)).flags.c_contiguous


def test_duplicate_indices(x):
    rows = cupy.array([0, 0, 1])
    x[rows, 0] = cupy.array([7, 8, 9])
    assert x[:, 0].tolist() == [7, 9]
    np.add.at(x, rows, 1)
    cupy.add.at(x, (rows, 0), cupy.array([1, 2, 3]))
    assert x[:, 0].tolist() == [12, 13]


def test_views_name_their_owner_and_write_through(x):
    assert x.base is None
    for view in (x[0, 0], x.T[1:], x.reshape(6).reshape(3, 2), x.view(np.int32), np.diagonal(x), x[:0].ravel()):
        assert view.base is x
    for fresh in (x.T.reshape(6), x[[0]], x + 1, x.sum(), np.tensordot(x, x, 0)):
        assert fresh.base is None
    assert x[1].data.ptr - x.data.ptr == x.strides[0]
    element = x[0, 0]
    element += 1
    np.broadcast_to(x, (1, 2, 3))[0, 1].fill(0)
    assert x.tolist() == [[4, 1, 2], [0, 0, 0]]
    assert np.add(x, 1, out=x) is x
    assert x.sum(out=element) is element


@pytest.mark.filterwarnings("error")
def test_no_floating_point_warnings(x):
    assert np.isinf(x / 0).all()
    assert np.isnan(x[:0].mean())
    assert np.isinf((x * 1e30).astype(np.float16)).all()


def test_copies_and_sharing(x):
    assert weakref.ref(x)() is x
    copies = [pickle.loads(pickle.dumps(x)), copy.deepcopy(x), copy.copy(x), cupy.array(x), cupy.asnumpy(x)]
    shared = cupy.from_dlpack(x)
    x.set(HOST + 1)
    assert all(other.tolist() == HOST.tolist() for other in copies)
    assert shared.tolist() == (HOST + 1).tolist()


@fake_only
@pytest.mark.parametrize(
    ("expression", "to_host", "to_device"),
    [
        ("np.where(x > 0, x @ x.T[:, :1], 0)[i].sum()", 0, 0),
        ("float(x[0, 0]), bool(i[0]), x.tolist(), repr(x)", 4, 0),
        ("x[x > 2], x.__setitem__(x > 2, 0), np.where(x), x.nonzero()", 4, 0),
        ("np.unique(x), np.bincount(i), np.repeat(x, i, 0), np.nanmax(x)", 4, 0),
        ("cupy.asarray(host), cupy.asarray(x), x[[0]], x.set(host), np.stack([x] * 9)", 0, 4),
    ],
)
def test_counts_transfers(expression, to_host, to_device, x, i):
    cupy.transfers.reset()
    run(expression, x, i)
    assert (cupy.transfers.to_host, cupy.transfers.to_device) == (to_host, to_device)


def test_memory_lasts_as_long_as_any_view():
    pool = cupy.get_default_memory_pool()
    view = cupy.zeros(1000, np.uint8)[:1]
    gc.collect()
    before = pool.used_bytes()
    del view
    assert before - pool.used_bytes() == 1024


def test_linear_algebra_fails_silently_unless_asked_to_raise():
    import cupyx

    singular = cupy.zeros((2, 2))
    assert np.isnan(cupy.linalg.inv(singular).get()).all()
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cupy.linalg.inv(singular)
