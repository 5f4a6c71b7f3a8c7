"""SummaryWriter logs microtorch's tensors, with no PyTorch."""

import inspect
import struct
import subprocess
import sys

import pytest

import microtorch


def run_without(package, code):
    blocked = f"import sys; sys.modules[{package!r}] = None\n{code}"
    return subprocess.run([sys.executable, "-c", blocked], capture_output=True, text=True)


def logged(directory):
    """The step and value of each tag. A record is a length, a checksum, an event and another checksum."""
    from tensorboardX.proto.event_pb2 import Event

    found = {}
    for path in directory.rglob("events.*"):
        records = path.read_bytes()
        while records:
            (length,) = struct.unpack_from("<Q", records)
            event, records = Event.FromString(records[12 : 12 + length]), records[16 + length :]
            found |= {value.tag: (event.step, value) for value in event.summary.value}
    return found


@pytest.fixture
def writer_class():
    pytest.importorskip("tensorboardX")
    from microtorch.utils.tensorboard import SummaryWriter

    return SummaryWriter


def test_tensors_are_logged(writer_class, tmp_path, device):
    x = microtorch.tensor([1.0, 2.0], device=device, requires_grad=True)
    with writer_class(log_dir=tmp_path) as writer:
        writer.add_scalar("loss", x.sum(), microtorch.tensor(7))
        writer.add_scalar("last", scalar_value=x[1:], global_step=1)
        writer.add_scalars("pair", {"first": x[0]}, 2)
        writer.add_histogram("weights", x)
        writer.add_text("note", "hello")
        with pytest.raises(NotImplementedError, match="tracer"):
            writer.add_graph(microtorch.nn.Identity(), x)
    found = logged(tmp_path)
    scalars = [(found[tag][0], found[tag][1].simple_value) for tag in ("loss", "last", "pair")]
    assert scalars == [(7, 3), (1, 2), (2, 1)]
    assert found["weights"][1].histo.sum == 3
    assert found["note/text_summary"][1].tensor.string_val == [b"hello"]
    assert str(writer.log_dir) == str(writer.get_logdir()) == str(tmp_path)
    assert list(inspect.signature(writer_class).parameters)[:2] == ["log_dir", "comment"]


def test_pytorch_is_not_needed(writer_class, tmp_path):
    code = (
        "import microtorch\nfrom microtorch.utils.tensorboard import SummaryWriter\n"
        f"with SummaryWriter({str(tmp_path)!r}) as writer: writer.add_scalar('loss', microtorch.tensor(0.5), 1)"
    )
    result = run_without("torch", code)
    assert result.returncode == 0, result.stderr
    assert logged(tmp_path)["loss"][1].simple_value == 0.5


def test_a_missing_package_is_named():
    result = run_without("tensorboardX", "import microtorch.utils.data, microtorch.utils.tensorboard")
    assert "ImportError: SummaryWriter needs tensorboardX: run `pip install tensorboardX`" in result.stderr
