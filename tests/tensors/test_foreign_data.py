"""Tensors from the arrays, columns and tensors that people already have."""

import warnings

import numpy as np
import pandas as pd
import pytest
from both import assert_same, outcome

import microtorch as mt

DATA = {
    "uint16": np.array([[0, 900], [40000, 65535]], np.uint16),
    "uint32": np.array([1, 2**32 - 1], np.uint32),
    "uint64": np.array([1, 2**63 - 1], np.uint64),
    "scalars": [np.uint16(3), np.uint16(65535)],
    "arrays": [np.array([1, 2**31], np.uint32)] * 2,
    "column": pd.Series([1, 65535], dtype=np.uint16),
    "column of lists": pd.Series([[0.5, 1], [2, 3]]),
    "column of tuples": pd.Series([(1, 2), (3, 4)]),
    "column of arrays": pd.Series([np.ones(2, np.int32), np.zeros(2, np.int32)]),
    "column of objects": pd.Series([1, 2.5], dtype=object),
    "columns of lists": [pd.Series([[1, 2], [3, 4]])],
    "empty column": pd.Series([], dtype=object),
    "ragged column": pd.Series([[1], [2, 3]]),
    "column with gaps": pd.Series([1, None], dtype="Int64"),
    "array of objects": np.array([1, 2], object),
    "big-endian arrays": [np.array([1, 2], ">i4")],
}
CALLS = [
    "lib.tensor(data, dtype=lib.float32)",
    "lib.as_tensor(data, dtype=lib.int64).add_(0)",
    "lib.Tensor(data)",
    "lib.LongTensor(data)",
    "lib.ones(1).double().new_tensor(data)",
    "lib.from_numpy(data).float()",
]


@pytest.mark.parametrize("code", CALLS)
@pytest.mark.parametrize("name", DATA)
def test_conversions_are_pytorchs(torch, name, code):
    ours, theirs = (outcome(lib, lambda lib=lib: eval(code, {"lib": lib, "data": DATA[name]})) for lib in (mt, torch))
    assert_same(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("name", [name for name in DATA if name.startswith("column of")])
def test_a_columns_dtype_is_pytorchs(torch, name):
    assert_same(outcome(mt, lambda: mt.tensor(DATA[name])), outcome(torch, lambda: torch.tensor(DATA[name])))


@pytest.mark.parametrize(("name", "dtype"), [("uint16", mt.int32), ("uint32", mt.int64), ("uint64", mt.int64)])
def test_unsigned_values_are_kept_in_a_signed_dtype(name, dtype):
    array = DATA[name]
    batch = mt.utils.data.default_collate([array])
    for result in (mt.tensor(array), mt.as_tensor(array), mt.from_numpy(array), mt.from_dlpack(array), batch[0]):
        assert result.dtype is dtype and result.tolist() == array.tolist()
    with pytest.raises(RuntimeError, match="read-only"):  # the write would not reach the array
        mt.from_numpy(array).zero_()


def test_a_huge_uint64_needs_a_dtype():
    array = np.array([2**63 + 5], np.uint64)
    for convert in (mt.tensor, mt.from_numpy, lambda array: mt.tensor(list(array))):
        with pytest.raises(ValueError, match="does not fit"):
            convert(array)
    assert mt.tensor(array, dtype=mt.float64).item() == 2.0**63


@pytest.mark.parametrize("is_numpy_2_1", [False, True])
def test_from_dlpack_is_writable_if_its_source_is(monkeypatch, is_numpy_2_1):
    def always_read_only(source, from_dlpack=np.from_dlpack):
        array = from_dlpack(source)
        array.flags.writeable = False
        return array

    if is_numpy_2_1:
        monkeypatch.setattr(np, "from_dlpack", always_read_only)
    array = np.zeros((2, 3))
    mt.from_dlpack(array.T[1]).add_(1)
    assert array.tolist() == [[0, 1, 0]] * 2
    array.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        mt.from_dlpack(array).add_(1)


@pytest.mark.parametrize(
    "code",
    [
        "lib.tensor(x)",
        "x.new_tensor(x)",
        "lib.tensor([x[0], x[1]])",
        "lib.as_tensor(x, dtype=lib.float64)",
        "lib.Tensor(x)",
        "x.new(x)",
        "lib.logspace(0, 1, 3)",
        "lib.testing.assert_close(x, x)",
        "lib.nn.utils.rnn.pack_padded_sequence(x[:, None], lib.tensor([2]))",
    ],
)
def test_copying_a_tensor_warns_where_pytorch_does(torch, code):
    def warned(lib):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            eval(code, {"lib": lib, "x": lib.ones(2)})
        return [(warning.category, warning.filename) for warning in caught]

    assert warned(mt) == warned(torch)
