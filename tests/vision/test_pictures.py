"""Grids, and image files."""

import io

import numpy as np
import pytest
from both import assert_same, plain

import microtorch
from microtorch.vision.io import ImageReadMode, decode_image, read_file, read_image
from microtorch.vision.utils import make_grid, save_image

PIL = pytest.importorskip("PIL.Image")
RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(5, 7, 3), dtype=np.uint8)


@pytest.mark.parametrize("shape", [(5, 3, 4, 6), (11, 1, 3, 2), (1, 1, 3, 2), (3, 4, 5), (4, 5)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nrow": 2, "padding": 1, "pad_value": 0.5},
        {"padding": 0, "normalize": True},
        {"normalize": True, "scale_each": True},
        {"normalize": True, "value_range": (-1, 1)},
    ],
)
def test_grids_and_files_are_torchvisions(torch, torchvision, shape, options, device):
    values = np.random.default_rng(1).standard_normal(shape, np.float32)
    ours, theirs = microtorch.tensor(values, device=device, requires_grad=True), torch.tensor(values)
    assert_same(plain(make_grid(ours, **options)), plain(torchvision.utils.make_grid(theirs, **options)), 0, 0)
    save_image(ours, got := io.BytesIO(), "png", **options)
    torchvision.utils.save_image(theirs, want := io.BytesIO(), "png", **options)
    assert got.getvalue() == want.getvalue()


def test_a_grid_takes_a_list_and_refuses_the_rest():
    assert make_grid([microtorch.ones(3, 2, 2, dtype=microtorch.uint8)] * 2, padding=1)[0, 1].tolist() == [
        0,
        1,
        1,
    ] * 2 + [0]
    with pytest.raises(TypeError, match="not a ndarray"):
        make_grid([PIXELS])
    with pytest.raises(ValueError, match=r"not \[4\]"):
        make_grid(microtorch.ones(4))


@pytest.mark.parametrize(("name", "options"), [("a.png", {}), ("a.webp", {"lossless": True})])
def test_decoding_a_path_or_its_bytes(tmp_path, name, options):
    PIL.fromarray(PIXELS).save(path := tmp_path / name, **options)
    for image in (read_image(str(path)), decode_image(path), decode_image(read_file(path), "rgb")):
        assert image.dtype is microtorch.uint8 and image.permute(1, 2, 0).tolist() == PIXELS.tolist()


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_modes_set_the_channels(tmp_path, name):
    PIL.new("RGB", (7, 5), (90, 90, 90)).save(path := tmp_path / name)
    corners = [decode_image(path, mode)[:, 0, 0].tolist() for mode in ImageReadMode]
    assert corners == [[90] * 3, [90], [90, 255], [90] * 3, [90, 90, 90, 255]]


def test_orientation_and_animation(tmp_path):
    exif = PIL.Exif()
    exif[0x0112] = 6  # a quarter turn
    PIL.fromarray(PIXELS).save(path := tmp_path / "a.jpg", exif=exif)
    assert (decode_image(path).shape, decode_image(path, apply_exif_orientation=True).shape) == ((3, 5, 7), (3, 7, 5))
    first, second = (PIL.new("RGB", (7, 5), colour) for colour in ("red", "blue"))
    first.save(path := tmp_path / "a.gif", save_all=True, append_images=[second])
    assert decode_image(path)[:, :, 0, 0].tolist() == [[255, 0, 0], [0, 0, 255]]


def test_bad_files_are_named(tmp_path):
    PIL.fromarray(PIXELS).save(tmp_path / "a.bmp")
    PIL.fromarray(PIXELS).save(cut := tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:70])
    (tmp_path / "text.png").write_text("text")
    for name in ("a.bmp", "cut.png", "text.png", "absent.png"):
        with pytest.raises(RuntimeError, match=name):
            read_image(tmp_path / name)
    PIL.new("I;16", (2, 2)).save(tmp_path / "deep.png")
    with pytest.raises(NotImplementedError, match="16-bit"):
        read_image(tmp_path / "deep.png")
    with pytest.raises(ValueError, match="'BGR'"):
        read_image(cut, "BGR")
