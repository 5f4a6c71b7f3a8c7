"""torchvision as the reference, and tiny data sets in the real formats."""

import functools
import gzip
import hashlib
import http.server
import importlib
import importlib.util
import io
import pickle
import struct
import sys
import tarfile
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from microtorch import vision
from microtorch.vision import datasets


@pytest.fixture(scope="session")
def torchvision(torch):
    if importlib.util.find_spec("torchvision") is None:
        pytest.skip("torchvision is not installed: run `make reference`")
    try:
        importlib.import_module("torchvision")
    except RuntimeError:  # beside a CPU build of PyTorch its compiled part does not load, and it asks for these
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou) -> Tensor")
        for name in [name for name in sys.modules if name.startswith("torchvision.")]:
            del sys.modules[name]
    importlib.import_module("torchvision.transforms.v2")
    return importlib.import_module("torchvision")


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    """Serves the files of `folder` at `url`, notes what is `asked` for, and breaks off those in `cut`."""
    pytest.importorskip("pooch")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = SimpleNamespace(folder=tmp_path_factory.mktemp("site"), asked=[], cut=set())

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, outputfile):
            name = self.path.lstrip("/")
            site.asked.append(name)
            outputfile.write(source.read(20 if name in site.cut else -1))

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=site.folder)) as listener:
        site.url = f"http://127.0.0.1:{listener.server_port}/"
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        listener.shutdown()


def md5(content):
    return hashlib.md5(content).hexdigest()


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


@pytest.fixture
def mnist_files():
    rng, files = np.random.default_rng(0), {}
    for part, count in (("train", 23), ("t10k", 5)):
        files[f"{part}-images-idx3-ubyte"] = idx(rng.integers(256, size=(count, 28, 28), dtype=np.uint8))
        files[f"{part}-labels-idx1-ubyte"] = idx(rng.integers(10, size=count, dtype=np.uint8))
    return files


@pytest.fixture
def mnist_root(tmp_path, mnist_files):
    for name in ("MNIST", "FashionMNIST", "KMNIST"):
        (tmp_path / name / "raw").mkdir(parents=True)
        for file, content in mnist_files.items():
            (tmp_path / name / "raw" / file).write_bytes(content)
    return tmp_path


@pytest.fixture
def served_mnist(server, mnist_files, monkeypatch):
    packed = {f"{name}.gz": gzip.compress(content) for name, content in mnist_files.items()}
    for name, content in packed.items():
        (server.folder / name).write_bytes(content)
    monkeypatch.setattr(datasets.MNIST, "mirrors", [server.url])
    monkeypatch.setattr(datasets.MNIST, "resources", [(name, md5(content)) for name, content in packed.items()])
    return server


class Python2Pickler(pickle._Pickler):
    """Writes text and bytes as one kind of string, as in CIFAR's files."""

    def save_string(self, value):
        raw = value.encode() if isinstance(value, str) else value
        self.write(pickle.BINSTRING + struct.pack("<i", len(raw)) + raw)

    dispatch = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}


def python2_pickle(value):
    Python2Pickler(file := io.BytesIO(), 2).dump(value)
    return file.getvalue()


@pytest.fixture
def make_cifar():
    """`make(root, name, *libraries)` writes the files, and gives each library's class with their hashes."""

    def make(root, name, *libraries):
        real, rng = getattr(datasets, name), np.random.default_rng(1)
        folder, key = root / real.base_folder, "labels" if name == "CIFAR10" else "fine_labels"
        folder.mkdir(parents=True)

        def written(file, value):
            (folder / file).write_bytes(content := python2_pickle(value))
            return [file, md5(content)]

        def part(file):
            pixels = rng.integers(256, size=(4, 3072), dtype=np.uint8)
            return written(file, {"data": pixels, key: rng.integers(3, size=4).tolist()})

        hashes = {
            "train_list": [part(file) for file, _ in real.train_list],
            "test_list": [part(file) for file, _ in real.test_list],
            "meta": real.meta | {"md5": written(real.meta["filename"], {real.meta["key"]: ["a", "b", "c"]})[1]},
            "url": None,
        }
        return [type(name, (getattr(library.datasets, name),), hashes) for library in libraries]

    return make


@pytest.fixture
def served_cifar(server, make_cifar):
    """CIFAR10 from our server, in an archive that also tries to write outside its folder."""
    [cifar] = make_cifar(server.folder, "CIFAR10", vision)
    with tarfile.open(archive := server.folder / cifar.filename, "w:gz") as tar:
        link = tarfile.TarInfo(cifar.base_folder)
        link.type, link.linkname = tarfile.SYMTYPE, ".."
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("../escaped"))
        tar.addfile(tarfile.TarInfo(f"{cifar.base_folder}/../../escaped"))
        tar.add(server.folder / cifar.base_folder, cifar.base_folder)
    cifar.url, cifar.tgz_md5 = server.url + cifar.filename, md5(archive.read_bytes())
    return cifar
