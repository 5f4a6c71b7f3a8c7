"""PyTorch's format from before zip archives, down to what Python 2 and PyTorch 0.3 wrote."""

import contextlib
import io
import pickle
import struct
import tarfile
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microtorch as mt

REFUSALS = (RuntimeError, pickle.UnpicklingError, EOFError)
pytestmark = pytest.mark.filterwarnings("ignore:invalid escape sequence")  # from pickletools, on a garbled name
trusted_or_not = pytest.mark.parametrize("weights_only", [True, False])


def loaded(data, **options):
    return mt.load(io.BytesIO(data), **options)


# Pieces of pickles, as Python 2 wrote them


def text(value):
    return b"U" + bytes([len(value)]) + value


def ints(*values):
    return b"".join(b"I%d\n" % value for value in values)


def tuple_of(*items):
    return b"(" + b"".join(items) + b"t"


def call(name, *arguments):
    return b"c" + name.replace(b" ", b"\n") + b"\n" + tuple_of(*arguments) + b"R"


def ordered_dict(**items):
    pairs = b"".join(b"](" + text(key.encode()) + value + b"e" for key, value in items.items())
    return call(b"collections OrderedDict", b"](" + pairs + b"e")


def storage(count=4, location=b"cpu", view=b"N", kind=b"Float"):
    return (
        tuple_of(text(b"storage"), b"ctorch\n%bStorage\n" % kind, text(b"7"), text(location), ints(count), view) + b"Q"
    )


def tensor(storage, offset, shape, strides):
    return call(
        b"torch._utils _rebuild_tensor", storage, ints(offset), tuple_of(ints(*shape)), tuple_of(ints(*strides))
    )


def checkpoint(obj, keys=(b"7",), count=4, version=1001):
    header = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, version, {"little_endian": True}))
    listed = b"\x80\x02](" + b"".join(map(text, keys)) + b"e."
    return header + b"\x80\x02" + obj + b"." + listed + struct.pack("<q4f", count, 1, 2, 3, 4) * len(keys)


VECTOR = tensor(storage(), 0, [4], [1])
SMALL = checkpoint(ordered_dict(weight=tensor(storage(), 0, [2, 2], [1, 2]), bias=tensor(storage(), 3, [1], [1])))


@trusted_or_not
def test_a_state_dict_from_python_2(torch, weights_only):
    ours, theirs = loaded(SMALL, weights_only=weights_only), torch.load(io.BytesIO(SMALL), weights_only=False)
    assert list(ours) == list(theirs) and ours["weight"].tolist() == theirs["weight"].tolist() == [[1, 3], [2, 4]]
    ours["weight"] += 1
    assert ours["bias"].tolist() == [5]


def test_a_storage_that_is_a_view_of_another(torch):
    def with_view(offset, count):
        return checkpoint(
            tuple_of(tensor(storage(view=tuple_of(text(b"8"), ints(offset, count))), 1, [2], [1]), VECTOR)
        )

    part, whole = loaded(with_view(1, 3))
    assert part.tolist() == torch.load(io.BytesIO(with_view(1, 3)), weights_only=False)[0].tolist() == [3, 4]
    assert part.data_ptr() == whole[2:].data_ptr()
    for offset, count in [(2, 3), (-1, 3), (1, 2)]:
        with pytest.raises(RuntimeError, match="past its storage"):
            loaded(with_view(offset, count))


@trusted_or_not
def test_early_parameters_and_variables(weights_only):
    state = tuple_of(VECTOR, b"NN\x88\x89") + b"b"
    parts = call(b"torch.nn.parameter Parameter") + state, call(b"torch.autograd.variable Variable") + state
    result = loaded(
        checkpoint(tuple_of(*parts, call(b"torch.nn.parameter Parameter", VECTOR, b"\x88"))), weights_only=weights_only
    )
    assert [type(one) for one in result] == [mt.nn.Parameter, mt.Tensor, mt.nn.Parameter]
    assert all(one.tolist() == [1, 2, 3, 4] and one.requires_grad and one.is_leaf for one in result)


def test_an_early_tensor_with_no_dimensions_is_empty():
    assert loaded(checkpoint(tensor(storage(), 0, [], []))).shape == (0,)


@trusted_or_not
def test_encodings(weights_only):
    data = checkpoint(tuple_of(text("é".encode()), VECTOR))
    for options, want in [({}, "é"), ({"encoding": "latin1"}, "Ã©"), ({"encoding": "bytes"}, "é".encode())]:
        name, values = loaded(data, weights_only=weights_only, **options)
        assert name == want and values.tolist() == [1, 2, 3, 4]


def test_metadata_is_kept_when_text_stays_bytes():
    data = checkpoint(ordered_dict(weight=VECTOR) + b"}" + text(b"_metadata") + b"}sb")
    assert loaded(data, encoding="bytes")._metadata == {}


def test_locations():
    assert loaded(checkpoint(tensor(storage(location=b"cuda:0"), 0, [4], [1]))).is_cuda
    data = checkpoint(tensor(storage(location=b"cuda:3"), 0, [4], [1]))
    with pytest.raises(RuntimeError, match=r"cuda:3.*map_location"):
        loaded(data)
    assert loaded(data, map_location=lambda storage, location: storage * 2).tolist() == [2, 4, 6, 8]


def test_code_runs_only_when_trusted(tmp_path):
    makes_folder = call(b"os mkdir", text(bytes(tmp_path / "made")))
    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        loaded(checkpoint(makes_folder, keys=()))
    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        loaded(checkpoint(b"N", keys=()).replace(b"](e.", makes_folder + b"."), weights_only=False)
    assert not (tmp_path / "made").exists()
    loaded(checkpoint(makes_folder, keys=()), weights_only=False)
    assert (tmp_path / "made").exists()


@trusted_or_not
def test_pytorchs_whole_modules_are_refused(torch, weights_only):
    file = io.BytesIO()
    torch.save(torch.nn.Linear(1, 1), file, _use_new_zipfile_serialization=False)
    with pytest.raises(pickle.UnpicklingError, match="state_dict"):
        loaded(file.getvalue(), weights_only=weights_only)


DAMAGED = {
    "cut short": checkpoint(tensor(storage(10**12), 0, [4], [1]), count=10**12),
    "has 16 bytes": checkpoint(tensor(storage(10**12), 0, [4], [1])),
    "is cut": checkpoint(VECTOR, count=-1),
    "is missing": checkpoint(VECTOR, keys=()),
    "no tensor uses": checkpoint(VECTOR, keys=(b"7", b"9")),
    "unknown version": checkpoint(VECTOR, version=1002),
    "two dtypes": checkpoint(tuple_of(VECTOR, storage(kind=b"Int"))),
    "past its storage": checkpoint(tensor(storage(), 1, [4], [1])),
    "ends before": checkpoint(b"\x8e" + (2**40).to_bytes(8, "little")),
}


@trusted_or_not
@pytest.mark.parametrize("message", DAMAGED)
def test_damaged_files_cost_no_memory(tmp_path, message, weights_only):
    (tmp_path / "damaged.pt").write_bytes(DAMAGED[message])
    load = mt.load  # imported before counting starts
    tracemalloc.start()
    try:
        with pytest.raises(RuntimeError, match=message):
            load(tmp_path / "damaged.pt", weights_only=weights_only)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_every_truncation_is_refused():
    for length in range(14, len(SMALL)):  # from the end of the magic number
        with pytest.raises(RuntimeError, match="damaged or incomplete"):
            loaded(SMALL[:length])


@settings(max_examples=50 * settings().max_examples)
@given(st.integers(0, len(SMALL)), st.integers(0, 4), st.binary(max_size=4))
def test_a_mutated_file_is_refused_or_readable(position, length, replacement):
    with contextlib.suppress(*REFUSALS):
        result = loaded(SMALL[:position] + replacement + SMALL[position + length :])
        assert len(repr(result)) < 100_000


def test_the_tar_format_is_named():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("sys_info"))
    with pytest.raises(RuntimeError, match="tar archive"):
        loaded(file.getvalue())
