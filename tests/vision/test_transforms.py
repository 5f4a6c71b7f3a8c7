"""Transforms give torchvision's results, print as it does, and leave the random stream where it does."""

import collections
import warnings

import numpy as np
import pytest
from both import assert_same, outcome

import microtorch
from microtorch import vision
from microtorch.vision import transforms, tv_tensors
from microtorch.vision.transforms import v2

PIL = pytest.importorskip("PIL.Image")
PIXELS = np.random.default_rng(0).integers(256, size=(13, 18, 3), dtype=np.uint8)
MOVES = [
    "CenterCrop(6)", "CenterCrop([8, 21])", "CenterCrop((16, 5))", "Pad(2)", "Pad((1, 3), 7)", "Pad([1, 2, 3, 4])",
    "Pad((-1, 2))", "Pad(3, padding_mode='edge')", "Pad((2, 1), padding_mode='reflect')",
    "Pad((2, 1, 0, 3), padding_mode='symmetric')", "RandomCrop(8)", "RandomCrop((13, 9))", "RandomCrop((13, 18))",
    "RandomCrop(12, padding=(1, 2, 3, 4), fill=9)", "RandomCrop(20, 1, pad_if_needed=True)",
    "RandomCrop(9, 4, padding_mode='reflect')", "RandomCrop(30)", "RandomHorizontalFlip()", "RandomVerticalFlip(0.7)",
    "RandomApply([T.Pad(1), T.RandomHorizontalFlip()], 0.6)", "Compose([T.Pad(1), T.RandomCrop(5)])",
    "Lambda(lambda x: x)", "Grayscale()", "Grayscale(3)",
]  # fmt: skip
RESIZES = [
    "Resize(7)", "Resize(13)", "Resize((20, 9))", "Resize([10], max_size=11)", "Resize(8, antialias=False)",
    "Resize(31, T.InterpolationMode.NEAREST)", "Resize(5, T.InterpolationMode.NEAREST_EXACT)", "Resize((9, 25), 3)",
    "Resize((29, 7), T.InterpolationMode.BICUBIC, antialias=False)", "RandomResizedCrop(8)",
    "RandomResizedCrop((6, 7), (0.9, 1.0), (3.0, 4.0))",
]  # fmt: skip
FOR_PIL = [
    "ToTensor()", "PILToTensor()", "RandomRotation(30)", "Resize(6, T.InterpolationMode.LANCZOS)",
    "RandomRotation((10, 200), T.InterpolationMode.BILINEAR, expand=True, fill=9)", "RandomRotation(45, center=(2, 3))",
]  # fmt: skip
versions = pytest.mark.parametrize("version", ["v1", "v2"])


def make(library, tv, version, code):
    module = tv.transforms if version == "v1" else tv.transforms.v2
    with warnings.catch_warnings(action="ignore"):
        return eval(f"T.{code}", {"T": module, "torch": library})


def image(library, kind, device="cpu"):
    if kind in ("RGB", "L", "P", "1", "I", "F", "RGBA"):
        return PIL.fromarray(PIXELS).convert(kind)
    if kind == "array":
        return PIXELS
    levels = library.tensor(PIXELS.transpose(2, 0, 1).copy(), device=device if library is microtorch else "cpu")
    return {"bytes": levels, "floats": levels / 255, "batch": library.stack([levels, levels // 2]) / 255}[kind]


@pytest.fixture
def compare(torch, torchvision):
    def check(version, code, kind, device="cpu", atol=0.0):
        def run(library, tv):
            transform = make(library, tv, version, code)
            results = [transform(image(library, kind, device)) for _ in range(6)]
            shown = [(one.mode, np.array(one)) if isinstance(one, PIL.Image) else one for one in results]
            return shown, library.rand(1)

        got = outcome(microtorch, lambda: run(microtorch, vision))
        assert_same(got, outcome(torch, lambda: run(torch, torchvision)), 0, atol)

    return check


@versions
@pytest.mark.parametrize("kind", ["RGB", "L"])
@pytest.mark.parametrize("code", MOVES + RESIZES + FOR_PIL)
def test_pil_images(compare, version, code, kind):
    compare(version, code, kind)


@versions
@pytest.mark.parametrize("kind", ["bytes", "batch"])
@pytest.mark.parametrize("code", MOVES)
def test_tensors(compare, version, code, kind, device):
    compare(version, code, kind, device, atol=2e-7 * code.startswith("Grayscale"))


@pytest.mark.parametrize(("version", "kind"), [("v1", "floats"), ("v2", "batch")])
@pytest.mark.parametrize("code", RESIZES)
def test_resizing_floats(compare, version, code, kind, device):
    compare(version, code, kind, device, atol=1e-5)


@pytest.mark.parametrize("code", RESIZES)
def test_v2_resizes_bytes_exactly(compare, torch, code, device):
    if torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        pytest.skip("on this CPU, torchvision resizes bytes as floats")
    compare("v2", code, "bytes", device)


@pytest.mark.parametrize("code", RESIZES)
def test_v1_resizes_bytes_as_floats_and_rounds(code, device):
    levels, results = image(microtorch, "bytes", device), []
    for given in (levels, levels.float()):
        microtorch.manual_seed(0)
        results.append(make(microtorch, vision, "v1", code)(given))
    assert results[0].dtype is microtorch.uint8 and results[0].tolist() == results[1].clamp(0, 255).round().tolist()


@pytest.mark.parametrize(
    ("version", "code", "kind"),
    [
        *[("v1", "ToTensor()", kind) for kind in ("P", "1", "I", "F", "RGBA", "array", "bytes")],
        *[("v2", "ToImage()", kind) for kind in ("RGB", "L", "array", "bytes")],
        *[
            (version, "ToPILImage()", kind)
            for version in ("v1", "v2")
            for kind in ("bytes", "floats", "array", "batch")
        ],
        *[(version, "Pad(2, (1, 2, 3))", kind) for version, kind in (("v1", "RGB"), ("v1", "L"), ("v2", "bytes"))],
        *[("v1", code, "P") for code in ("Pad(2, 5)", "Pad(2, padding_mode='edge')")],
        *[
            (version, f"Normalize({arguments})", kind)
            for version in ("v1", "v2")
            for arguments in ("(0.5,), (0.3,)", "[.1, .2, .3], [.4, .5, .6], True", "[0, 1], [1, 1]", "[1], [0]")
            for kind in ("floats", "batch", "bytes", "RGB")
        ],
        *[
            (version, code.format(dtype), kind)
            for version, code in [
                ("v1", "ConvertImageDtype(torch.{})"),
                ("v2", "ToDtype(torch.{}, scale=True)"),
                ("v2", "ToDtype(torch.{})"),
            ]
            for dtype in ("float32", "float64", "uint8", "int8", "int16", "int32")
            for kind in ("bytes", "floats")
        ],
        ("v1", "Normalize(0.5, 2)", "floats"),
        ("v1", "Normalize(torch.ones(3), torch.full((3, 1, 1), 3))", "floats"),
        ("v1", "Compose([T.ToTensor(), T.Normalize([1, 2, 3], [1, 2, 3])])", "L"),
        ("v2", "Compose([T.ToTensor(), T.Normalize([1, 2, 3], [1, 2, 3])])", "L"),
        ("v1", "Compose([T.Grayscale(), T.ToPILImage('F')])", "floats"),
        ("v1", "ToPILImage('L')", "floats"),
        ("v2", "Resize(None, max_size=9)", "RGB"),
    ],
)
def test_conversions(compare, version, code, kind, device):
    compare(version, code, kind, device)


@pytest.mark.parametrize(
    ("version", "code"),
    [
        *[(version, code) for version in ("v1", "v2") for code in MOVES + RESIZES + FOR_PIL],
        *[(version, code) for version in ("v1", "v2") for code in ("Normalize((1,), (2,))", "ToPILImage('L')")],
        *[("v2", code) for code in ("ToImage()", "ToDtype(torch.float32, True)", "Compose([T.ToPureTensor()])")],
    ],
)
def test_repr(torch, torchvision, version, code):
    assert repr(make(microtorch, vision, version, code)) == repr(make(torch, torchvision, version, code))


def test_v2_treats_the_images_of_a_sample_alike_and_leaves_its_labels(torch, torchvision):
    Pair = collections.namedtuple("Pair", "image label")

    def run(library, tv):
        code = "Compose([T.ToImage(), T.RandomCrop(5), T.RandomHorizontalFlip(), T.ToDtype(torch.float32, True)])"
        transform, label = make(library, tv, "v2", code), library.tensor([3])
        picture, levels = image(library, "RGB"), image(library, "bytes")
        named = transform(Pair(levels, label))
        results = transform(label, picture, picture, 7), transform({"y": label, "x": [picture]}), named.label, named
        return results, type(results[0][1]).__name__, type(results[0][1] + 1).__name__

    got = outcome(microtorch, lambda: run(microtorch, vision))
    assert got[1:] == ["Image", "Tensor"]
    assert_same(got, outcome(torch, lambda: run(torch, torchvision)))


def test_a_v2_subclass_gets_its_params():
    class Shift(v2.Transform):
        def make_params(self, flat_inputs):
            return {"by": len(flat_inputs)}

        def transform(self, inpt, params):
            return inpt + params["by"]

    zeros = tv_tensors.Image(np.zeros((1, 1)))
    assert [one.tolist() for one in Shift()(zeros, zeros)] == [[[[2]]]] * 2


def test_gradients_pass_through(device):
    x = microtorch.rand(3, 4, 4, device=device, requires_grad=True)
    v2.Compose([v2.ToImage(), v2.Pad(1), v2.Normalize([0], [0.5]), v2.ToPureTensor()])(x).sum().backward()
    assert x.grad.unique().tolist() == [2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: transforms.Resize(4)(PIXELS), TypeError, "not a ndarray: put ToTensor"),
        (lambda: transforms.Resize(2.5), TypeError, "whole number"),
        (lambda: transforms.Resize((4, 4), max_size=9), ValueError, "max_size=9"),
        (lambda: transforms.Resize(4, 1)(microtorch.ones(1, 8, 8)), NotImplementedError, "lanczos"),
        (lambda: transforms.Pad((1, 2, 3)), ValueError, "1, 2 or 4"),
        (lambda: transforms.Pad(1, padding_mode="wrap"), ValueError, "wrap"),
        (lambda: transforms.RandomRotation(5)(microtorch.ones(1, 8, 8)), NotImplementedError, "before ToTensor"),
        (lambda: transforms.RandomRotation(-5), ValueError, "degrees"),
        (lambda: transforms.AutoAugment, AttributeError, "AutoAugment"),
        (lambda: v2.ToDtype({"others": None}), NotImplementedError, "dtype="),
        (lambda: v2.Pad(1, {"others": 0}), NotImplementedError, "fill="),
        (lambda: v2.RandomHorizontalFlip(2), ValueError, "probability"),
        (lambda: v2.Compose([]), ValueError, "at least one"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
