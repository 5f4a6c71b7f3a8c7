"""`DataLoader(num_workers=n)` gives the batches of PyTorch's worker processes."""

import enum
import functools
import itertools
import multiprocessing
import random
import tempfile
import threading
import types

import numpy as np
import pytest
from both import Raised, assert_same, outcome

import microtorch
from microtorch.utils.data import DataLoader, Dataset, get_worker_info

Mode = enum.Enum("Mode", "TRAIN TEST")


def names(library):
    """What the expressions below can use."""
    data = library.utils.data

    def draws():
        # An odd number of normals leaves a spare one in each stream.
        return library.randn(1), random.gauss(0, 1), np.random.randn()

    class Noisy(data.Dataset):
        def __len__(self):
            return 11

        def __getitem__(self, index):
            info = data.get_worker_info()
            assert info.dataset is self
            return index, *draws(), info.id, info.num_workers, info.seed, library.initial_seed()

    class Jitter:
        __slots__ = ("streams",)

        def __init__(self):
            self.streams = np.random.default_rng(1), random.Random(2), library.Generator().manual_seed(3), np.random

        def __call__(self, samples=()):
            first, second, third, fourth = self.streams
            return samples, first.random(), second.random(), library.rand(1, generator=third), fourth.rand()

    class Stateful(Noisy):
        def __init__(self):
            self.options = types.SimpleNamespace(count=0, mode=Mode.TRAIN, dtype=library.float64, owner=self)
            self.transforms, self.lock = [Jitter()], threading.Lock()
            self.own, self.shared = functools.partial(np.random.RandomState(4).normal, 1), np.random.normal
            self.x, self.records = library.ones(11), [{"value": 1} for _ in range(11)]

        def setup(self, id):
            self.options.count = 100 * id

        def __getitem__(self, index):
            assert self.options.mode is Mode.TRAIN and self.options.dtype is library.float64
            self.options.owner.options.count += 1
            self.records[index]["value"] *= 2
            changed = self.options.count, self.x[index].mul_(2), self.records[index]
            return *changed, self.transforms[0]()[1:], self.own(), self.shared()

    class Stream(data.IterableDataset):
        def __init__(self, *lengths):
            self.lengths, self.items = lengths, np.arange(20)

        def __iter__(self):
            np.random.shuffle(self.items)
            for item in self.items[: self.lengths[data.get_worker_info().id]]:
                yield item, *draws()

    class Eager(data.Sampler):
        def __iter__(self):
            return iter(library.randperm(11).tolist())

    def shard(id):
        dataset = data.get_worker_info().dataset
        dataset.items = dataset.items[id::2]

    def reseed(id):
        np.random.seed(library.initial_seed() % 2**32)
        random.seed(id)

    def negate(id):
        dataset = data.get_worker_info().dataset
        dataset.tensors = (dataset.tensors[0] * (-1) ** id,)

    # PyTorch can hand these local classes only to forked workers.
    loader = functools.partial(data.DataLoader, num_workers=2, multiprocessing_context="fork")
    values = {"rows": data.TensorDataset(library.arange(11)), "g": library.Generator().manual_seed(3)}
    return vars(data) | locals() | values | {"torch": library}


LOADERS = [
    "loader(Noisy(), 2, True)",
    "loader(Noisy(), 2, True, generator=g, num_workers=3, prefetch_factor=1, drop_last=True)",
    "loader(Noisy(), 2, True, persistent_workers=True, worker_init_fn=reseed)",
    "loader(Noisy(), None, sampler=Eager(), persistent_workers=True)",
    "loader(rows, 8, sampler=RandomSampler(rows, True, 100, g), generator=g)",
    "loader(rows, 2, True, generator=torch.default_generator, persistent_workers=True)",
    "loader(rows, 2, worker_init_fn=negate)",
    "loader(range(7), 2, collate_fn=Jitter())",
    "loader(dataset := Stateful(), 3, worker_init_fn=dataset.setup)",
    "loader(Subset(Stateful(), [3, 1, 3, 1, 3]), 1, persistent_workers=True)",
    "loader(Stream(7, 0, 2), 2, num_workers=3)",
    "loader(Stream(5, 10), 3, drop_last=True, worker_init_fn=shard)",
    "loader(Stream(8, 5), None, persistent_workers=True)",
]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="PyTorch's workers must be forked")
@pytest.mark.parametrize("code", LOADERS)
def test_batches_and_the_main_streams_follow_pytorch(code, torch):
    def run(library):
        random.seed(1)
        np.random.seed(2)
        scope = names(library)
        loader, other = eval(code, scope), eval("loader(Noisy(), 4, True, num_workers=1)", scope)
        seen = []
        for batches in (itertools.islice(loader, 1), None):  # an epoch that is cut short, then a whole one
            for batch in batches or itertools.zip_longest(loader, other):
                seen.append([batch, scope["draws"](), library.rand(1, generator=scope["g"])])
        return seen, library.utils.data.get_worker_info()

    want = outcome(torch, lambda: run(torch))
    assert not isinstance(want, Raised), want
    assert_same(outcome(microtorch, lambda: run(microtorch)), want)


class Calling(Dataset):
    def __init__(self, function, **attributes):
        self.function = function
        vars(self).update(attributes)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.function(self, index)


def test_an_error_costs_one_batch_and_leaves_the_main_stream_alone():
    seed = microtorch.initial_seed()
    batches = iter(DataLoader(Calling(lambda self, index: 6 // index), num_workers=2))
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert (microtorch.initial_seed(), get_worker_info()) == (seed, None)
    assert [batch.item() for batch in batches] == [6, 3, 2]


def test_large_data_is_shared():
    big, records = np.zeros((4, 2**20), np.float32), [{}] * 100_000

    def shares(self, index):
        arrays = self.array, self.tensor.numpy(), self.rows[index]
        return all(np.shares_memory(array, big) for array in arrays) and self.records[index] is records[index]

    dataset = Calling(shares, array=big, tensor=microtorch.from_numpy(big), rows=list(big), records=records)
    assert next(iter(DataLoader(dataset, 4, num_workers=2))).all()


@pytest.mark.parametrize("convert", [np.asarray, microtorch.from_numpy])
def test_neither_a_worker_nor_the_loop_can_spoil_shared_data(convert):
    big = convert(np.zeros((4, 2**20), np.float32))
    with pytest.raises((ValueError, RuntimeError), match="copy a sample before changing it"):
        list(DataLoader(Calling(lambda self, index: self.big[index].__iadd__(1), big=big), num_workers=1))
    for batch in DataLoader(big, None, num_workers=1):
        batch += 1
    assert not big.any()


def test_a_data_set_may_hold_a_model_a_pipe_and_a_long_chain_of_objects():
    class Link:
        def __init__(self, rest):
            self.rest = rest

    chain, model, queue = None, microtorch.nn.Linear(1, 1), multiprocessing.SimpleQueue()
    for _ in range(5000):
        chain = Link(chain)

    def sample(self, index):
        self.queue.put(index)
        return self.model(microtorch.ones(1)).detach()

    dataset = Calling(sample, chain=chain, model=model, queue=queue)
    assert (next(iter(DataLoader(dataset, 2, num_workers=2))) == model(microtorch.ones(1))).all()
    assert [queue.get(), queue.get()] == [0, 1]


def test_a_workers_copy_does_not_close_the_data_sets_files():
    class Closing(Calling):
        def __del__(self):
            self.file.close()

    with tempfile.NamedTemporaryFile() as file:
        dataset = Closing(lambda self, index: self.file.tell(), file=file)
        for _ in range(2):
            assert len(list(DataLoader(dataset, num_workers=2))) == 4
        assert not file.closed
