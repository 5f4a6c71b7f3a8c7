"""Data sets read torchvision's files, and get them safely."""

import gzip
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from both import assert_same, plain

import microtorch
from microtorch import vision
from microtorch.vision import datasets

PIL = pytest.importorskip("PIL.Image")
IMAGES = "train-images-idx3-ubyte"


def contents(dataset, *names):
    samples = [(image.mode, np.array(image), target) for image, target in dataset]
    return plain([repr(dataset), samples, [getattr(dataset, name) for name in names]])


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if not path.is_dir())


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST", "KMNIST"])
def test_mnist_is_torchvisions(torchvision, mnist_root, name, train):
    def read(tv):
        transform = tv.transforms.Compose([tv.transforms.Pad(1)])
        dataset = getattr(tv.datasets, name)(mnist_root, train, transform, abs)
        return contents(dataset, "data", "targets", "classes", "class_to_idx", "raw_folder", "mirrors", "resources")

    assert_same(read(vision), read(torchvision))


def test_old_names_warn(mnist_root):
    dataset = datasets.MNIST(mnist_root)
    with pytest.warns(UserWarning, match="old name"):
        assert dataset.train_data is dataset.test_data is dataset.data
        assert dataset.train_labels is dataset.test_labels is dataset.targets


@pytest.mark.filterwarnings("ignore:dtype.*align")
@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("name", ["CIFAR10", "CIFAR100"])
def test_cifar_is_torchvisions(torchvision, make_cifar, tmp_path, name, train):
    classes = make_cifar(tmp_path, name, vision, torchvision)
    assert_same(*(contents(cls(tmp_path, train), "data", "targets", "classes", "class_to_idx") for cls in classes))
    for fact in ("base_folder", "url", "filename", "tgz_md5", "train_list", "test_list", "meta"):
        assert getattr(getattr(datasets, name), fact) == getattr(getattr(torchvision.datasets, name), fact)


def test_fake_data_is_torchvisions_and_leaves_the_stream(torchvision):
    state = microtorch.get_rng_state()
    assert_same(*(contents(tv.datasets.FakeData(4, (3, 5, 6), 7, random_offset=2)) for tv in (vision, torchvision)))
    assert microtorch.equal(microtorch.get_rng_state(), state)


@pytest.fixture
def pictures(tmp_path):
    for number, name in enumerate(["dog/b.png", "dog/a.JPG", "cat/deep/c.bmp", "cat/z.png"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.effect_noise((40, 30), 60).convert("L" if number else "RGBA").save(tmp_path / name)
    (tmp_path / "cat" / "notes.txt").write_text("not a picture")
    return tmp_path


@pytest.mark.parametrize("options", [{}, {"is_valid_file": lambda path: path.endswith("bmp"), "allow_empty": True}])
def test_image_folder_is_torchvisions(torchvision, pictures, options):
    names = "classes", "class_to_idx", "samples", "imgs", "targets", "extensions"
    assert_same(*(contents(tv.datasets.ImageFolder(pictures, **options), *names) for tv in (vision, torchvision)))


def test_image_folder_names_what_is_wrong(pictures):
    path = pictures / "cat" / "z.png"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(OSError, match=r"z\.png is damaged"):
        datasets.ImageFolder(pictures)[0]
    with pytest.raises(FileNotFoundError, match="dog has no folders"):
        datasets.ImageFolder(pictures / "dog")
    (pictures / "eel").mkdir()
    with pytest.raises(FileNotFoundError, match="eel ends in"):
        datasets.ImageFolder(pictures)


@pytest.mark.parametrize("spoil", [lambda raw: raw[:-1], lambda raw: raw[:9], lambda raw: b"<html>" * 9, None])
def test_a_bad_mnist_file_is_named_and_a_download_replaces_it(mnist_root, served_mnist, spoil):
    path = mnist_root / "MNIST" / "raw" / IMAGES
    good = path.read_bytes()
    if spoil:
        path.write_bytes(spoil(good))
    else:
        path.unlink()
    with pytest.raises(RuntimeError, match=f"{IMAGES}.*download=True"):
        datasets.MNIST(mnist_root)
    datasets.MNIST(mnist_root, download=True)
    assert path.read_bytes() == good and served_mnist.asked == [f"{IMAGES}.gz"]


def test_mnist_reads_packed_files_and_checks_the_counts(mnist_root, mnist_files):
    raw = mnist_root / "MNIST" / "raw"
    (raw / IMAGES).unlink()
    (raw / f"{IMAGES}.gz").write_bytes(packed := gzip.compress(mnist_files[IMAGES]))
    assert len(datasets.MNIST(mnist_root)) == 23
    (raw / f"{IMAGES}.gz").write_bytes(packed[:99])
    with pytest.raises(RuntimeError, match=f"{IMAGES}.gz is damaged"):
        datasets.MNIST(mnist_root)
    (raw / IMAGES).write_bytes(mnist_files["t10k-images-idx3-ubyte"])
    with pytest.raises(RuntimeError, match=r"5 images, but .*labels-idx1-ubyte has 23"):
        datasets.MNIST(mnist_root)


def test_mnist_downloads_once_with_progress_from_a_mirror_that_works(served_mnist, mnist_files, tmp_path, capsys):
    datasets.MNIST.mirrors.insert(0, served_mnist.url + "gone/")
    for train, count in ((True, 23), (False, 5)):
        assert len(datasets.MNIST(tmp_path, train, download=True)) == count
    assert "100%" in capsys.readouterr().err
    assert files_in(tmp_path) == sorted([*mnist_files, *served_mnist.asked]) and len(served_mnist.asked) == 4


@pytest.mark.parametrize("fault", ["broken off", "wrong hash", "gone"])
def test_a_failed_download_leaves_nothing(served_mnist, tmp_path, fault):
    served = served_mnist.folder / f"{IMAGES}.gz"
    if fault == "broken off":
        served_mnist.cut.add(served.name)
    elif fault == "wrong hash":
        served.write_bytes(gzip.compress(b"other"))
    else:
        served.unlink()
    with pytest.raises(RuntimeError, match=f"could not download .*{IMAGES}"):
        datasets.MNIST(tmp_path, download=True)
    assert files_in(tmp_path) == []


def test_cifar_unpacks_only_its_own_files_and_repairs_them(served_cifar, server, tmp_path):
    root = tmp_path / "data"
    with pytest.raises(RuntimeError, match=r"no .*data_batch_1"):
        served_cifar(root)
    assert len(served_cifar(root, download=True)) == 20
    folder = root / served_cifar.base_folder
    assert files_in(tmp_path) == sorted([*files_in(server.folder / folder.name), served_cifar.filename])
    assert not folder.is_symlink()
    (folder / "data_batch_3").write_bytes(b"cut")
    with pytest.raises(RuntimeError, match="data_batch_3 is damaged"):
        served_cifar(root)
    assert len(served_cifar(root, download=True)) == 20 and server.asked == [served_cifar.filename]


def test_an_interrupted_unpacking_leaves_no_partial_file(served_cifar, tmp_path, monkeypatch):
    def interrupted(source, target):
        target.write(source.read(10))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("shutil.copyfileobj", interrupted)
        served_cifar(tmp_path, download=True)
    assert files_in(tmp_path) == [served_cifar.filename]


def test_cifars_pickles_run_no_code(make_cifar, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    [cifar] = make_cifar(tmp_path, "CIFAR100", vision)
    cifar.train_list = [["train", None]]
    (tmp_path / cifar.base_folder / "train").write_bytes(pickle.dumps(MakesFolder()))
    with pytest.raises(RuntimeError, match=r"train is damaged or foreign: it asks to run \w+\.mkdir"):
        cifar(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("package", "use"), [("PIL", "FakeData()[0]"), ("pooch", "MNIST('.', download=True)")])
def test_a_missing_package_names_the_extra(tmp_path, package, use):
    code = (
        f"import sys; sys.modules[{package!r}] = None; from microtorch.vision.datasets import *; MNIST.mirrors = []; "
    )
    result = subprocess.run([sys.executable, "-c", code + use], capture_output=True, text=True, cwd=tmp_path)
    assert 'pip install ".[vision]"' in result.stderr.splitlines()[-1]
