"""A loader's short cut gives exactly what reading sample by sample does."""

import pytest
from both import assert_same, outcome, plain

import microtorch
from microtorch import vision
from microtorch.utils.data import DataLoader, Subset, default_collate, random_split
from microtorch.vision import datasets
from microtorch.vision import transforms as T
from microtorch.vision.datasets import in_memory
from microtorch.vision.transforms import v2

pytest.importorskip("PIL")
AT_ONCE = [
    T.ToTensor(),
    T.Compose([T.ToTensor(), T.Normalize((0.13,), (0.31,), inplace=True)]),
    T.Compose([T.PILToTensor(), T.ConvertImageDtype(microtorch.float64), T.Grayscale(3)]),
    T.Compose([T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(0.5, 0.5)]),
    T.Compose([T.Pad((1, 2), 7), T.RandomVerticalFlip(0.3), T.Compose([T.CenterCrop(33), T.ToTensor()])]),
    T.Compose([T.ToTensor(), T.RandomCrop(20, (1, 2, 3, 4), padding_mode="reflect"), T.RandomCrop((20, 9))]),
    T.Compose([T.CenterCrop(9), T.RandomCrop(9), T.ToTensor()]),
    v2.Compose([v2.ToImage(), v2.ToDtype(microtorch.float32, scale=True), v2.Normalize([0.2], [0.4])]),
    v2.Compose([v2.RandomCrop(40, 1, True), v2.RandomCrop((40, 9)), v2.RandomHorizontalFlip(), v2.ToTensor()]),
    v2.Compose([v2.ToImage(), v2.Pad(2, padding_mode="edge"), v2.RandomVerticalFlip(), v2.ToPureTensor()]),
]


class Inverting(T.ToTensor):
    def __call__(self, pic):
        return 1 - super().__call__(pic)


def hooked():
    transform = T.Normalize(0, 1)
    transform.register_forward_hook(lambda module, args, result: result - result.mean())
    return transform


ONE_BY_ONE = [
    Inverting(),
    T.Compose([T.RandomHorizontalFlip(), T.ToTensor(), T.Lambda(lambda x: x.flatten())]),
    T.Compose([T.RandomCrop(9), T.Resize(12), T.ToTensor()]),
    T.Compose([T.Grayscale(), T.ToTensor()]),
    T.Compose([T.RandomCrop(40, pad_if_needed=True), T.ToTensor()]),
    T.Compose([T.Pad(1, 0.5), T.ToTensor()]),
    T.Compose([T.ToTensor(), hooked()]),
]


@pytest.fixture(params=["MNIST", "CIFAR10"])
def dataset(request, mnist_root, make_cifar):
    return (datasets.MNIST if request.param == "MNIST" else make_cifar(mnist_root, "CIFAR10", vision)[0])(mnist_root)


@pytest.fixture
def samples_read(monkeypatch):
    read, transformed = [], in_memory.transformed
    monkeypatch.setattr(in_memory, "transformed", lambda *args: read.append(1) or transformed(*args))
    return read


def epoch(dataset, **options):
    microtorch.manual_seed(3)
    return plain([list(DataLoader(dataset, 6, shuffle=True, **options)), microtorch.rand(2)])


def slow_epoch(dataset, **options):
    return epoch(dataset, collate_fn=lambda samples: default_collate(samples), **options)


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("transform", AT_ONCE + ONE_BY_ONE)
def test_batches_and_the_stream_are_the_same(dataset, samples_read, transform, num_workers):
    dataset.transform = transform
    before = plain(dataset.data)
    part = Subset(random_split(dataset, [0.8, 0.2])[0], microtorch.arange(-3, 10))
    got = epoch(part, num_workers=num_workers)
    assert len(samples_read) == (0 if transform in AT_ONCE else 13)
    assert_same(got, slow_epoch(part, num_workers=num_workers), 0, 0)
    assert_same(plain(dataset.data), before)


def test_batches_are_contiguous_and_share_nothing_with_the_data_set(dataset):
    dataset.transform, before = T.PILToTensor(), plain(dataset.data)
    images, _ = next(iter(DataLoader(dataset, 4)))
    images.view(4, -1).zero_()
    assert_same(plain(dataset.data), before)


def test_a_programs_changes_are_seen(dataset):
    dataset.transform = T.ToTensor()
    dataset.data, dataset.targets = dataset.data[:7], microtorch.arange(7)
    assert_same(epoch(dataset), slow_epoch(dataset), 0, 0)
    dataset.target_transform = lambda target: target + 100
    assert next(iter(DataLoader(dataset, 2)))[1].tolist() == [100, 101]


def test_a_subclass_keeps_its_getitem(mnist_root):
    class WithIndex(datasets.MNIST):
        def __getitem__(self, index):
            return *super().__getitem__(index), index

    mnist_root.joinpath("MNIST").rename(mnist_root / "WithIndex")
    assert next(iter(DataLoader(WithIndex(mnist_root, transform=T.ToTensor()), 3)))[2].tolist() == [0, 1, 2]


def test_untransformed_images_cannot_be_collated(dataset):
    with pytest.raises(TypeError, match="not a Image"):
        epoch(dataset)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_an_augmented_epoch_is_pytorchs(torch, torchvision, mnist_root, num_workers):
    def run(library, tv):
        parts = tv.transforms
        chain = [parts.RandomCrop(28, 4), parts.RandomHorizontalFlip(), parts.ToTensor(), parts.Normalize([0.3], [0.4])]
        dataset = tv.datasets.FashionMNIST(mnist_root, transform=parts.Compose(chain))
        return list(library.utils.data.DataLoader(dataset, 5, True, num_workers=num_workers)), library.rand(1)

    got, want = outcome(microtorch, lambda: run(microtorch, vision)), outcome(torch, lambda: run(torch, torchvision))
    assert len(got[0]) == 5
    assert_same(got, want, 0, 0)
