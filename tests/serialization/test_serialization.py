"""`save` and `load`: round trips, exchange with PyTorch, damaged files and failed saves."""

import contextlib
import copy
import io
import os
import pickle
import pickletools
import shutil
import stat
import subprocess
import sys
import tempfile
import tracemalloc
import zipfile
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest
from fixtures import write_checkpoints
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import FIXTURES

import microtorch as mt
from microtorch import load, nn, save
from microtorch.serialization import storages

DTYPES = ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"]
REFUSALS = (RuntimeError, pickle.UnpicklingError, EOFError)


def saved(obj, saver=save, **options):
    file = io.BytesIO()
    saver(obj, file, **options)
    return file.getvalue()


def loaded(data, **options):
    return load(io.BytesIO(data), **options)


def records(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def zipped(contents, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in contents.items():
            archive.writestr(f"archive/{name}", content)
    return file.getvalue()


def everything(lib):
    grid = lib.arange(24.0).reshape(2, 3, 4)
    tagged, tagged_parameter = lib.ones(2, requires_grad=True), lib.nn.Parameter(lib.ones(2))
    tagged.note, tagged_parameter.note = "tensor", "parameter"
    state = OrderedDict(weight=lib.ones(2))
    state._metadata = OrderedDict({"": {"version": 1}})
    return {
        "dtypes": [lib.tensor([[0, 1], [2, 100]]).to(getattr(lib, name)) for name in DTYPES],
        "views": [grid[1], grid.permute(2, 0, 1), grid, grid[:, 1, ::2], grid[1, 2, 3], grid[0, 0].expand(5, 4)],
        "edges": [lib.tensor(1.5), lib.ones(3).sum(), lib.zeros(0), lib.zeros(2, 0, 3).long(), grid[1:1]],
        "gradients": [lib.nn.Parameter(lib.ones(2)), lib.nn.Parameter(lib.ones(2), False), tagged * 2],
        "attributes": [tagged, tagged_parameter],
        "objects": [lib.Size([2, 3]), lib.Size([]), lib.float16, lib.bool, lib.device("cpu"), lib.device("cuda:1")],
        "plain": [None, True, -1, 2**80, 0.1, float("inf"), 1j, "é\n", b"\x00\xff", bytearray(b"a"), bytearray(), ()],
        "containers": [{1, (2, "a")}, set(), Counter("aab"), {(1, 2): [3]}, list(range(2000)), state],
    }


def described(obj):
    """Plain data that is equal for matching objects of either library."""
    kind = type(obj).__name__
    if hasattr(obj, "requires_grad"):
        strides = obj.stride() if obj.numel() else None
        return kind, str(obj.dtype), tuple(obj.shape), strides, obj.requires_grad, obj.tolist(), vars(obj)
    if isinstance(obj, dict):
        return kind, [(key, described(value)) for key, value in obj.items()], getattr(obj, "_metadata", None)
    if isinstance(obj, (list, tuple)):
        return kind, [described(item) for item in obj]
    return kind, obj if isinstance(obj, set) else repr(obj)


def check_everything(result, lib):
    assert described(result) == described(everything(lib))
    second, permuted, grid, strided, last, expanded = result["views"]
    grid += 100
    assert [view.min().item() for view in (second, permuted, strided, last, expanded)] == [112, 100, 104, 123, 100]


# Round trips


@pytest.mark.parametrize("weights_only", [None, True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_round_trip(protocol, weights_only):
    check_everything(loaded(saved(everything(mt), pickle_protocol=protocol), weights_only=weights_only), mt)


@pytest.mark.parametrize("mmap", [False, True])
def test_pytorch_opens_ours_by_default(torch, tmp_path, mmap):
    save(obj=everything(mt), f=tmp_path / "ours.pt")
    result = torch.load(tmp_path / "ours.pt", mmap=mmap)
    check_everything(result, torch)
    assert all(tensor.data_ptr() % 64 == 0 for tensor in result["dtypes"])


@pytest.mark.parametrize("weights_only", [None, False])
@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("is_zip", [True, False])
def test_we_open_pytorchs(torch, tmp_path, protocol, weights_only, is_zip):
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": is_zip}
    torch.save(everything(torch), tmp_path / "theirs.pt", **options)
    check_everything(load(str(tmp_path / "theirs.pt"), weights_only=weights_only), mt)


def test_empty_bytes_move_both_ways(torch):
    assert torch.load(io.BytesIO(saved(b""))) == loaded(saved(b"", torch.save)) == b""


def test_identity_and_cycles_are_kept():
    tensor = mt.ones(2)
    items = [tensor, tensor]
    items.append(items)
    result = loaded(saved(items))
    assert result[0] is result[1] and result[2] is result


def test_sharing_survives_saving_again(device):
    grid = mt.arange(6.0, device=device).reshape(2, 3)
    result = [grid[1:], grid.data.t(), grid[0]]
    for _ in range(2):
        result = loaded(saved(result))
    result[1].mul_(2)
    assert (result[0].tolist(), result[2].tolist()) == ([[6, 8, 10]], [0, 2, 4])
    assert result[1].stride() == (1, 3) and result[1].device.type == device


def test_a_slice_does_not_bring_the_rest_of_its_memory():
    assert len(saved(mt.zeros(1000, 100)[500])) < 2000


def test_loaded_tensors_take_part_in_autograd(device):
    x = loaded(saved(mt.arange(6.0, device=device).reshape(2, 3).t()))
    weight = mt.ones(2, device=device, requires_grad=True)
    x[1] *= weight
    x.sum().backward()
    assert weight.grad.tolist() == [1, 4]


def test_bfloat16_becomes_float32_exactly(torch):
    theirs = torch.tensor([[0.1, -3e38], [float("inf"), 1e-40]], dtype=torch.bfloat16).t()
    ours = loaded(saved(theirs, torch.save))
    assert ours.dtype is mt.float32 and ours.tolist() == theirs.tolist()


def test_other_byte_order():
    contents = records(saved(mt.tensor([1.5, 2.0]))) | {"byteorder": b"big"}
    contents["data/0"] = np.array([1.5, 2.0], ">f4").tobytes()
    assert loaded(zipped(contents)).tolist() == [1.5, 2.0]


def test_any_nonzero_byte_is_true():
    contents = records(saved(mt.tensor([True, False]))) | {"data/0": b"\x07\x00"}
    assert loaded(zipped(contents)).numpy().tobytes() == b"\x01\x00"


def test_open_files_are_used_from_their_position(torch, tmp_path):
    (tmp_path / "file").write_bytes(b"header")
    with open(tmp_path / "file", "ab") as file:
        save(mt.ones(2), file)
    for loader in (load, torch.load):
        with open(tmp_path / "file", "rb") as file:
            file.seek(6)
            assert loader(file).tolist() == [1, 1] and not file.closed


def test_saves_to_one_file_load_in_turn(torch, tmp_path):
    inner = saved(mt.ones(1))
    with open(tmp_path / "file", "wb") as file:
        save(mt.tensor(list(inner), dtype=mt.uint8), file)  # the end of another archive lies within it
        torch.save(torch.arange(300_000), file)
        torch.save(torch.ones(2), file, _use_new_zipfile_serialization=False)
        save("last", file)
        pickle.dump(bytes(100_000), file)
    with open(tmp_path / "file", "rb") as file:
        assert bytes(load(file).tolist()) == inner and mt.equal(load(file), mt.arange(300_000))
        assert load(file).tolist() == [1, 1] and load(file) == "last" and pickle.load(file) == bytes(100_000)


def test_a_cut_checkpoint_is_not_mistaken_for_the_next():
    with pytest.raises(RuntimeError, match="cut short"):
        loaded(saved("first")[:-30] + saved("second"))


def test_settings_that_pytorch_saves(torch):
    settings = [torch.__version__, torch.bfloat16, torch.uint16, torch.FloatTensor, torch.cuda.FloatTensor]
    absent = [torch.complex64, torch.float8_e4m3fn, torch.qint8, torch.per_tensor_affine]
    for weights_only in (True, False):
        ours, others = loaded(saved([settings, absent], torch.save), weights_only=weights_only)
        assert ours == [str(torch.__version__), mt.float32, mt.int32, mt.FloatTensor, mt.cuda.FloatTensor]
        assert repr(others) == repr(absent)
    assert torch.load(io.BytesIO(saved([ours[3:], others]))) == [settings[3:], absent]
    with pytest.raises(TypeError, match="complex64"):
        mt.zeros(1, dtype=others[0])


RESULTS = ["x.max(0)", "x.min(0)", "x.sort()", "x.topk(1)", "x.median(0)", "lib.histogram(x, 2)"]


@pytest.mark.parametrize("code", [*RESULTS, "x.cummax(0)", "x.kthvalue(1)", "x.mode()", "x.aminmax()"])
def test_results_of_ops_move_both_ways(torch, code):
    theirs = eval(code, {"lib": torch, "x": torch.tensor([[1.0, 4.0], [3.0, 2.0]])})
    ours = loaded(saved(theirs, torch.save))
    assert ours._fields == theirs.__match_args__ and described(ours)[1] == described(theirs)[1]
    back = torch.load(io.BytesIO(saved(ours)), weights_only=False)
    assert type(back) is type(theirs) and described(back) == described(theirs)
    if code in RESULTS:
        own = eval(code, {"lib": mt, "x": mt.tensor([[1.0, 4.0], [3.0, 2.0]])})
        assert type(loaded(saved(own))) is type(own) is type(ours)


def test_packed_sequences_move_both_ways(torch):
    theirs = torch.nn.utils.rnn.pack_sequence([torch.ones(2), torch.zeros(1)])
    ours = loaded(saved(theirs, torch.save), weights_only=False)
    assert type(ours) is nn.utils.rnn.PackedSequence and described(ours) == described(theirs)
    assert type(torch.load(io.BytesIO(saved(ours)), weights_only=False)) is type(theirs)


def test_large_tensors_are_not_held_twice(tmp_path):
    tensor = mt.arange(6_000_000).reshape(2000, -1).t()
    size = tensor.numel() * tensor.element_size()
    tracemalloc.start()
    try:
        save(tensor, tmp_path / "large.pt")
        saving_peak = tracemalloc.get_traced_memory()[1]
        result = load(tmp_path / "large.pt")
        loading_peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saving_peak < 0.1 * size and loading_peak < 1.1 * size
    assert mt.equal(result, tensor)


def training(lib, algorithm):
    layers = lib.nn.Linear(3, 4, bias=False), lib.nn.BatchNorm1d(4), lib.nn.Tanh(), lib.nn.Linear(4, 1)
    model = lib.nn.Sequential(*layers).double()
    options = {"momentum": 0.9} if algorithm == "SGD" else {}
    optimizer = getattr(lib.optim, algorithm)(model.parameters(), lr=0.1, **options)
    return model, optimizer, lib.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)


def train(lib, model, optimizer, *schedulers):
    x = lib.arange(15.0).double().sin().reshape(5, 3)
    model.train()
    for _ in range(3):
        optimizer.zero_grad()
        (model(x) - x[:, :1]).square().mean().backward()
        for part in (optimizer, *schedulers):
            part.step()
    return model.eval()(x).detach().numpy()


@pytest.mark.parametrize("direction", ["to torch", "from torch"])
@pytest.mark.parametrize("algorithm", ["SGD", "Adam", "AdamW", "RMSprop", "Adadelta"])
def test_training_resumes_in_the_other_library(torch, algorithm, direction):
    first, second = (mt, torch) if direction == "to torch" else (torch, mt)
    running, resumed = training(first, algorithm), training(second, algorithm)
    train(first, *running)
    data = saved([part.state_dict() for part in running], first.save)
    for part, state in zip(resumed, second.load(io.BytesIO(data))):
        part.load_state_dict(state)
    np.testing.assert_allclose(train(second, *resumed), train(first, *running), rtol=1e-6)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda obj: loaded(saved(obj), weights_only=False)])
@pytest.mark.parametrize("algorithm", ["SGD", "Adam"])
def test_training_resumes_from_whole_objects(algorithm, duplicate):
    running = training(mt, algorithm)
    train(mt, *running)
    resumed = duplicate(running)
    np.testing.assert_array_equal(train(mt, *resumed), train(mt, *running))
    assert described(resumed[1].state_dict()) == described(running[1].state_dict())


# Devices


@pytest.mark.parametrize(
    ("map_location", "expected"),
    [
        (None, ["cpu", "cuda"]),
        ("cpu", ["cpu", "cpu"]),
        (mt.device("cuda"), ["cuda", "cuda"]),
        ({"cuda:0": "cpu"}, ["cpu", "cpu"]),
        ({"cpu": "cuda:0", "cuda:0": "cpu"}, ["cuda", "cpu"]),
        ({"cuda:1": "cpu"}, ["cpu", "cuda"]),
        (lambda storage, location: storage, ["cpu", "cpu"]),
        (lambda storage, location: storage.cuda(0) if location == "cpu" else None, ["cuda", "cuda"]),
    ],
)
def test_map_location(map_location, expected):
    result = loaded(saved([mt.ones(2), nn.Parameter(mt.ones(2, device="cuda"))]), map_location=map_location)
    assert [tensor.device.type for tensor in result] == expected
    assert [tensor.tolist() for tensor in result] == [[1, 1]] * 2 and result[1].is_leaf


def test_pytorch_maps_our_cuda_tensors(torch):
    data = saved(mt.arange(4, device="cuda")[1::2])
    assert torch.load(io.BytesIO(data), map_location="cpu").tolist() == [1, 3]


def test_a_missing_device_names_the_remedy():
    contents = records(saved(mt.ones(1, device="cuda")))
    data = zipped(contents | {"data.pkl": contents["data.pkl"].replace(b"cuda:0", b"cuda:3")})
    with pytest.raises(RuntimeError, match=r"cuda:3.*map_location"):
        loaded(data)
    assert loaded(data, map_location={"cuda:3": "cpu"}).tolist() == [1]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: loaded(saved(1), map_location=3.5), TypeError),
        (lambda: loaded(saved(mt.ones(2)), map_location=lambda storage, location: "cpu"), TypeError),
        (lambda: loaded(saved(mt.ones(2)), map_location=lambda storage, location: {}[location]), KeyError),
        (lambda: loaded(saved(1), weight_only=False), TypeError),
        (lambda: loaded(saved(1), pickle_module=io), NotImplementedError),
        (lambda: load(saved(1)), AttributeError),
        (lambda: load(FIXTURES / "missing.pt"), FileNotFoundError),
        (lambda: load(FIXTURES / "missing.safetensors"), FileNotFoundError),
        (lambda: save("model.pt", {}), AttributeError),
        (lambda: save(1, FIXTURES / "missing" / "model.pt"), RuntimeError),
        (lambda: saved(1, pickle_protocol=1), ValueError),
        (lambda: saved(1, _use_new_zipfile_serialization=False), NotImplementedError),
    ],
)
def test_misuse(call, error):
    with pytest.raises(error):
        call()


# Whole modules, and files from earlier versions


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = write_checkpoints.model()
        self.extras = nn.ModuleDict({"scales": nn.ParameterList([nn.Parameter(mt.ones(2))])})
        self.activations = [nn.functional.relu, mt.tanh]
        self.handle = self.register_forward_hook(self.doubled)

    def doubled(self, module, args, output):
        return 2 * output

    def forward(self, x):
        return self.activations[1](self.body(x)) * self.extras["scales"][0]


class Marked(mt.Tensor):
    pass


def test_whole_module(device):
    net, x = Net().to(device).eval(), mt.randn(2, 3, device=device)
    data = saved(net)
    with pytest.raises(pickle.UnpicklingError, match="weights_only=False"):
        loaded(data)
    twin = loaded(data, weights_only=False)
    assert repr(twin) == repr(net) and vars(twin).keys() == vars(net).keys() and not twin.body.training
    assert described(twin.state_dict()) == described(net.state_dict())
    assert twin.body[0].weight is twin.body[2].weight and mt.equal(twin(x), net(x))
    twin.handle.remove()
    assert mt.equal(2 * twin(x), net(x))
    twin(x).sum().backward()
    assert all(parameter.grad is not None for parameter in twin.parameters())


def test_tensor_subclass():
    result = loaded(saved(Marked([1.0, 2.0])), weights_only=False)
    assert type(result) is Marked and result.tolist() == [1, 2]


def test_whole_modules_use_public_names():
    pickled = records(saved([layer for layer, _ in write_checkpoints.layers()]))["data.pkl"]
    names = {argument for opcode, argument, _ in pickletools.genops(pickled) if opcode.name == "GLOBAL"}
    public = ("torch", "collections ", "__builtin__ ", "microtorch.nn ", "microtorch.nn.functional ")
    # This one class has no public name, so it must stay importable from where it is.
    assert {name for name in names if not name.startswith(public)} == {
        "microtorch.nn.modules.attention NonDynamicallyQuantizableLinear"
    }
    assert b"_members" not in pickled and b"_children" not in pickled


def test_pytorch_is_never_imported(torch, tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "module.pt")
    torch.save(everything(torch), tmp_path / "data.pt")
    script = """if True:
        import pickle, sys
        from microtorch import load
        from microtorch import save
        for weights_only in (True, False):
            save(load("data.pt", weights_only=weights_only), "again.pt")
            try:
                load("module.pt", weights_only=weights_only)
            except pickle.UnpicklingError as error:
                print(error)
        assert "torch" not in sys.modules
    """
    environment = os.environ | {"PYTHONPATH": str(Path(mt.__file__).parent.parent)}
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(b"save a state_dict()") == 2


def test_a_users_class_saved_by_pytorch_is_refused(torch, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "Net", type("Net", (torch.nn.Module,), {"__module__": __name__}))
        data = saved(Net(), torch.save)
    with pytest.raises(pickle.UnpicklingError, match=r"whole module.*state_dict"):
        loaded(data, weights_only=False)


def test_the_checkpoint_of_0_1_0_loads():
    result = load(FIXTURES / "checkpoint-0.1.0.pt")
    assert described(result) == described(write_checkpoints.checkpoint())
    result["grid"] += 1
    assert result["column"].tolist() == [2, 5]


def test_the_modules_of_0_1_0_load():
    cases = load(FIXTURES / "modules-0.1.0.pt", weights_only=False)
    for module, x, expected in cases:
        output = module(x)
        output, expected = (output[0], expected[0]) if isinstance(output, tuple) else (output, expected)
        assert mt.allclose(output, expected, atol=1e-5), module
        assert repr(module).startswith(type(module).__name__)
        module.train()(x)
    model = cases[0][0]
    assert list(model.state_dict()) == ["kept", "0.weight", "0.bias", "2.weight", "2.bias", "4.weight"]
    assert model[0].weight is model[2].weight and model.scratch.tolist() == [1, 1]


# Files that must not load


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_code_runs_only_when_trusted(tmp_path):
    data = saved(MakesFolder(tmp_path / "made"))
    with pytest.raises(pickle.UnpicklingError, match=r"mkdir.*weights_only=False"):
        loaded(data)
    assert not (tmp_path / "made").exists()
    loaded(data, weights_only=False)
    assert (tmp_path / "made").exists()


NOTE = b"}\x8c\x04noteK\x01s"  # {"note": 1}
PROGRAMS = {
    "changing a class": b"ctorch\nTensor\nN" + NOTE + b"\x86b",
    "changing a dtype": b"ctorch\nfloat32\n" + NOTE + b"b",
    "changing a function": b"ctorch._utils\n_rebuild_tensor_v2\n" + NOTE + b"b",
    "hiding a method": b"ccollections\nOrderedDict\n)R}\x8c\x05itemsK\x01sb",
    "a dotted name": b"\x8c\x05torch\x8c\x0fTensor.__init__\x93",
    "a huge bytearray": b"cbuiltins\nbytearray\nJ\xff\xff\xff\x7f\x85R",
    "huge bytes": b"cbuiltins\nbytes\nJ\xff\xff\xff\x7f\x85R",
    "a huge tensor": b"ctorch\nTensor\nJ\xff\xff\xff\x7f\x85R",
    "a huge new object": b"ctorch\nTensor\nJ\xff\xff\xff\x7f\x85\x81",
    "a huge length": b"\x96" + (2**40).to_bytes(8, "little"),
    "another codec": b"c_codecs\nencode\n\x8c\x01a\x8c\x08punycode\x86R",
    "many copies": b"cbuiltins\nbytearray\nq\x00B\x10\x27\0\0" + bytes(10_000) + b"\x85q\x01" + b"h\x00h\x01R" * 2000,
    "a key that doubles": b"})" + b"q\x00h\x00\x86" * 80 + b"Ns",
    "a deep key": b"})" + b"\x85" * 5000 + b"Ns",
    "a doubling key in pairs": b"ccollections\nOrderedDict\n])" + b"q\x00h\x00\x86" * 80 + b"N\x86a\x85R",
    "many generators": b"ctorch._C\nGenerator\n)R",
    "an empty stack": b"",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_refused_pickles(name):
    with pytest.raises(pickle.UnpicklingError):
        loaded(zipped({"data.pkl": b"\x80\x02" + PROGRAMS[name] + b"."}))
    assert not hasattr(mt.Tensor, "note") and not hasattr(mt.float32, "note")


def test_a_huge_memo_index_costs_nothing():
    assert loaded(zipped({"data.pkl": b"\x80\x02K\x07r\xff\xff\xff\xff."})) == 7


def test_attributes_cannot_replace_a_tensors_workings():
    tensor = mt.ones(1)
    tensor.abcdef = 1
    contents = records(saved(tensor))
    with pytest.raises(pickle.UnpicklingError, match="_array"):
        loaded(zipped(contents | {"data.pkl": contents["data.pkl"].replace(b"abcdef", b"_array")}))


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ((6, 1, (2, 3), (3, 1)), "past its storage"),
        ((6, 0, (3, 3), (3, 1)), "past its storage"),
        ((6, 0, (2, 3), (2**62, 1)), "past its storage"),
        ((6, 0, (2, 3), (-3, 1)), "not valid"),
        ((6, -1, (2, 3), (3, 1)), "not valid"),
        ((6, 0, (2, 3), (1,)), "not valid"),
        ((10**12, 0, (2, 3), (3, 1)), "has 24 bytes"),
    ],
)
def test_inconsistent_layouts(layout, message, weights_only):
    def opcodes(*values):
        return b"".join(pickletools.optimize(pickle.dumps(value, 2))[2:-1] for value in values)

    contents = records(saved(mt.ones(2, 3)))
    original = opcodes(6) + b"tQ" + opcodes(0, (2, 3), (3, 1))
    contents["data.pkl"] = contents["data.pkl"].replace(original, opcodes(layout[0]) + b"tQ" + opcodes(*layout[1:]))
    with pytest.raises(RuntimeError, match=message):
        loaded(zipped(contents), weights_only=weights_only)


def test_foreign_files():
    good, arrays = saved(mt.full((100,), 1.5)), io.BytesIO()
    np.savez(arrays, x=np.ones(2))
    size_field = good.rindex(b"PK\x01\x02") + 24
    for data, error, message in [
        (b"", EOFError, "empty"),
        (b"<html>Not found</html>", pickle.UnpicklingError, "not a checkpoint"),
        (pickle.dumps({}), pickle.UnpicklingError, "not a checkpoint"),
        (arrays.getvalue(), RuntimeError, "not a checkpoint"),
        (zipped(records(good), zipfile.ZIP_DEFLATED), RuntimeError, "compressed"),
        (zipped(records(good) | {"constants.pkl": b""}), RuntimeError, "TorchScript"),
        (zipped({"data.pkl": records(good)["data.pkl"]}), RuntimeError, "missing"),
        (good[:size_field] + b"\xff\xff\xff\x7f" + good[size_field + 4 :], RuntimeError, "claim"),
        (good.replace(np.float32(1.5).tobytes(), bytes(4), 1), RuntimeError, "CRC"),
    ]:
        with pytest.raises(error, match=message):
            loaded(data)


def test_what_only_pytorch_has(torch):
    for tensor in (torch.eye(2).to_sparse(), torch.tensor([1j]), torch.ones(1, dtype=torch.uint16)):
        with pytest.raises(pickle.UnpicklingError, match="microtorch cannot load"):
            loaded(saved(tensor, torch.save))
    with pytest.raises(RuntimeError, match="negation"):
        loaded(saved(torch.ones(1)._neg_view(), torch.save))


SMALL = saved(write_checkpoints.checkpoint())
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=3)
MANY = settings(max_examples=20 * settings().max_examples)


def edited(data, edits, keep_length=False):
    data = bytearray(data)
    for position, length, replacement in edits:
        position %= len(data)
        data[position : position + (len(replacement) if keep_length else length)] = replacement
    return bytes(data)


def test_every_truncation_is_refused():
    for length in range(len(SMALL)):
        with pytest.raises(REFUSALS):
            loaded(SMALL[:length])


@MANY
@given(EDITS, st.booleans())
def test_a_mutated_file_is_refused_or_unchanged(tmp_path, edits, keep_length):
    (tmp_path / "mutated.pt").write_bytes(edited(SMALL, edits, keep_length))
    with contextlib.suppress(*REFUSALS):
        assert described(load(tmp_path / "mutated.pt")) == described(write_checkpoints.checkpoint())


@MANY
@given(EDITS, st.booleans())
@pytest.mark.filterwarnings("ignore:invalid escape sequence")  # from pickletools, on a garbled name
def test_a_mutated_pickle_is_refused_or_stays_inside_its_storages(edits, keep_length):
    contents, bounds, windows = records(SMALL), [], []
    contents["data.pkl"] = edited(contents["data.pkl"], edits, keep_length)

    def note_bounds(storage, location):
        bounds.append(np.lib.array_utils.byte_bounds(storage.numpy()))
        return storage

    def note_window(*arguments, window=storages.window):
        windows.append(window(*arguments))
        return windows[-1]

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(*REFUSALS):
        patch.setattr(storages, "window", note_window)
        loaded(zipped(contents), map_location=note_bounds)
    for low, high in map(np.lib.array_utils.byte_bounds, windows):
        assert any(start <= low and high <= end for start, end in bounds)


# Replacing a file


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError("No space left on device")])
def test_an_interrupted_save_leaves_the_previous_file(tmp_path, monkeypatch, failure):
    def failing_pieces(storage):
        yield b"some"
        raise failure

    save(mt.ones(2), tmp_path / "model.pt")
    monkeypatch.setattr(storages.Storage, "pieces", failing_pieces)
    for name in ("model.pt", "new.pt"):
        with pytest.raises(type(failure)):
            save(mt.zeros(2), tmp_path / name)
    assert load(tmp_path / "model.pt").tolist() == [1, 1] and os.listdir(tmp_path) == ["model.pt"]


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_links_and_permissions_are_kept(tmp_path, name):
    real, link, ordinary = tmp_path / name, tmp_path / f"latest-{name}", tmp_path / "ordinary"
    ordinary.touch()
    save({"x": mt.zeros(1)}, real)
    assert real.stat().st_mode == ordinary.stat().st_mode
    real.chmod(0o640)
    link.symlink_to(name)
    save({"x": mt.ones(1)}, link)
    with pytest.raises((pickle.PicklingError, AttributeError, ValueError)):
        save({"x": lambda: None}, link)
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o640
    assert load(real)["x"].item() == 1 and len(os.listdir(tmp_path)) == 3


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_saving_by_name_reaches_an_open_temporary_file(tmp_path, suffix):
    with tempfile.NamedTemporaryFile(suffix=suffix, dir=tmp_path, buffering=0) as file:
        for size in (100, 2):
            save({"x": mt.ones(size)}, file.name)
            file.seek(0)
            assert file.read() == Path(file.name).read_bytes() and len(load(file.name)["x"]) == size
    assert not os.listdir(tmp_path)


def test_an_empty_file_is_filled_and_a_reader_keeps_a_full_one(tmp_path):
    (tmp_path / "model.pt").touch()
    with open(tmp_path / "model.pt", "rb") as reader:
        save("first", tmp_path / "model.pt")
        save("second", tmp_path / "model.pt")
        assert (load(reader), load(tmp_path / "model.pt")) == ("first", "second")


@pytest.mark.parametrize("previous", [b"", b"previous"])
def test_a_failed_save_over_an_open_file_loses_nothing(tmp_path, monkeypatch, previous):
    def fills_the_disk(source, target, copyfile=shutil.copyfile):
        copyfile(source, target)
        if Path(source).read_bytes() != previous:
            os.truncate(target, 20)
            raise OSError("No space left on device")

    with open(tmp_path / "model.pt", "wb+", buffering=0) as file:
        file.write(previous)
        with pytest.raises((pickle.PicklingError, AttributeError)):
            save(lambda: None, file.name)
        monkeypatch.setattr(shutil, "copyfile", fills_the_disk)
        with pytest.raises(OSError, match="No space"):
            save(mt.ones(2), file.name)
        file.seek(0)
        assert file.read() == previous and os.listdir(tmp_path) == ["model.pt"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save(mt.ones(2), tmp_path / "pipe")
        assert loaded(reader.read()).tolist() == [1, 1] and (tmp_path / "pipe").is_fifo()


# safetensors


def flat_tensors(lib):
    grid = lib.arange(6).reshape(2, 3)
    return {name: grid.to(getattr(lib, name)) for name in DTYPES} | {"0-d": lib.tensor(2.0), "empty": lib.zeros(0, 2)}


def test_safetensors_move_both_ways(torch, tmp_path, device):
    import safetensors.torch

    path, grid = tmp_path / "model.safetensors", mt.arange(6.0, device=device).reshape(2, 3)
    save(flat_tensors(mt) | {"view": grid.t()}, path)
    theirs = torch.load(path)
    assert theirs.pop("view").tolist() == grid.t().tolist()
    assert described(sorted(theirs.items())) == described(sorted(flat_tensors(torch).items()))

    safetensors.torch.save_file(theirs | {"short": torch.tensor([[0.5, -3.0]], dtype=torch.bfloat16)}, path)
    ours = load(path, map_location=device)
    assert {tensor.device.type for tensor in ours.values()} == {device}
    assert ours.pop("short").add_(1).tolist() == [[1.5, -2]] and ours["float32"].mul_(1).sum() == 15
    assert described(sorted(ours.items())) == described(sorted(flat_tensors(mt).items()))

    safetensors.torch.save_file({"x": torch.ones(1, dtype=torch.uint16)}, path)
    with pytest.raises(RuntimeError, match="U16"):
        load(path)


def test_safetensors_errors(tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    save(flat_tensors(mt), path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(RuntimeError, match="damaged"):
        load(path)
    monkeypatch.setitem(sys.modules, "safetensors.numpy", None)
    with pytest.raises(RuntimeError, match="pip install safetensors"):
        load(path)
