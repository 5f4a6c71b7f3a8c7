"""Data sets, samplers and loaders give PyTorch's batches, and leave the random stream where PyTorch does."""

import collections
import sys

import numpy as np
import pytest
from both import Raised, assert_same, outcome

import microtorch
from microtorch.utils.data import TensorDataset, random_split
from microtorch.utils.data.dataloader import DataLoader
from microtorch.utils.data.dataset import Subset

Point = collections.namedtuple("Point", "x y")


def names(library, device="cpu"):
    """What the expressions below can use."""
    data = library.utils.data

    class Doubled(data.TensorDataset):
        def __getitem__(self, index):
            return [2 * field for field in super().__getitem__(index)]

    class Bulk(data.TensorDataset):
        def __getitems__(self, indices):
            return [-self.tensors[1][index] for index in indices]

    class Noisy(data.Dataset):
        def __len__(self):
            return 5

        def __getitem__(self, index):
            return library.rand(2), index

    class Stream(data.IterableDataset):
        def __len__(self):
            return 7

        def __iter__(self):
            return iter(library.rand(7, 2))

    x, y = library.randn(10, 3).to(device), library.arange(10).to(device)
    own = {"Doubled": Doubled, "Bulk": Bulk, "Noisy": Noisy, "Stream": Stream, "Point": Point, "np": np}
    values = {"x": x, "y": y, "rows": data.TensorDataset(x, y), "g": library.Generator().manual_seed(3)}
    return vars(data) | own | values | {"torch": library}


LOADERS = [
    "DataLoader(rows)",
    "DataLoader(rows, 4, shuffle=True)",
    "DataLoader(rows, 4, shuffle=True, drop_last=True)",
    "DataLoader(rows, 4, shuffle=True, generator=g)",
    "DataLoader(rows, 5, shuffle=True, generator=g)",
    "DataLoader(rows, 5, shuffle=True, generator=torch.default_generator, drop_last=True)",
    "DataLoader(rows, 4, shuffle=True, collate_fn=lambda samples: samples[::-1])",
    "DataLoader(rows, None, shuffle=True)",
    "DataLoader(rows, batch_sampler=[[0, -1], (3, 3, 2), np.array([1])])",
    "DataLoader(rows, None, sampler=BatchSampler(RandomSampler(rows), 3, False))",
    "DataLoader(rows, sampler=BatchSampler(SequentialSampler(rows), 5, True))",
    "DataLoader(rows, 16, sampler=RandomSampler(rows, True, 70))",
    "DataLoader(rows, 16, sampler=RandomSampler(rows, True, 70, g))",
    "DataLoader(rows, 4, sampler=RandomSampler(rows, num_samples=23, generator=g))",
    "DataLoader(rows, 2, sampler=SubsetRandomSampler(np.array([1, 4, 7])))",
    "DataLoader(rows, 2, sampler=SubsetRandomSampler(y[3:], g))",
    "DataLoader(rows, 4, sampler=WeightedRandomSampler(range(10), 9))",
    "DataLoader(rows, 4, sampler=WeightedRandomSampler(x[:, 0].abs(), 6, False, g))",
    "DataLoader(random_split(rows, [7, 3])[0], 3, shuffle=True)",
    "DataLoader(random_split(random_split(rows, [0.25, 0.75], g)[1], [0.34, 0.33, 0.33])[0], 2)",
    "DataLoader(Subset(rows, y[2:8]), 4, shuffle=True)",
    "DataLoader(Subset(rows, range(1, 9, 2)), 3)",
    "DataLoader(ConcatDataset([rows, Subset(rows, [])]) + Doubled(x, y), 8, shuffle=True)",
    "DataLoader(Doubled(x, y), 4)",
    "DataLoader(Subset(Doubled(x, y), [3, 1]), 4)",
    "DataLoader(Subset(Bulk(x, y), [3, 1]), 4)",
    "DataLoader(TensorDataset(x[:, 1:], x.T.contiguous().T, y > 3), 4, shuffle=True)",
    "DataLoader(TensorDataset(x.requires_grad_(), y), 4)",
    "DataLoader(x, 4, shuffle=True)",
    "DataLoader(Noisy(), 2, shuffle=True)",
    "DataLoader(Stream(), 3)",
    "DataLoader(Stream(), 3, drop_last=True)",
    "DataLoader(Stream(), None)",
    "DataLoader([(1, 0.5, True, 'a', np.float32(2), np.ones(2), [1, 2])] * 3, 2)",
    "DataLoader([{'at': Point(1, np.int32(2)), 'name': 'a'}] * 3, 2)",
    "DataLoader([{'at': Point(1, np.ones(2)), 'more': ('a', np.int32(2))}] * 2, None)",
]


@pytest.mark.parametrize("code", LOADERS)
def test_two_epochs_follow_pytorch(code, torch, device):
    def run(library, device):
        scope = names(library, device)
        loader = eval(code, scope)
        seen = [len(loader), loader.batch_size, next(iter(loader))]
        for _ in range(2):
            for batch in loader:
                seen.append([batch, type(batch).__name__, library.rand(1), library.rand(1, generator=scope["g"])])
        return seen

    want = outcome(torch, lambda: run(torch, "cpu"))
    assert not isinstance(want, Raised), want
    assert_same(outcome(microtorch, lambda: run(microtorch, device)), want)


MISUSE = [
    "Dataset()[0]",
    "IterableDataset()",
    "TensorDataset(x, y[1:])",
    "TensorDataset(np.ones(3))",
    "ConcatDataset([])",
    "(rows + rows)[20]",
    "(rows + rows)[-21]",
    "random_split(rows, [5, 4])",
    "random_split(rows, [1.5, -0.5])",
    "RandomSampler(rows, 1)",
    "RandomSampler(rows, num_samples=0)",
    "WeightedRandomSampler(x, 2)",
    "DataLoader(rows, 0)",
    "DataLoader(rows, 2.0)",
    "DataLoader([], shuffle=True)",
    "DataLoader(rows, num_workers=-1)",
    "DataLoader(rows, num_workers=1, prefetch_factor=-1)",
    "DataLoader(rows, multiprocessing_context='spawn')",
    "setattr(DataLoader(rows), 'persistent_workers', True)",
    "DataLoader(rows, shuffle=True, sampler=[0])",
    "DataLoader(rows, 2, batch_sampler=[[0]])",
    "DataLoader(rows, None, drop_last=True)",
    "DataLoader(Stream(), shuffle=True)",
    "setattr(DataLoader(rows), 'batch_size', 2)",
    "list(DataLoader(rows, sampler=[10]))",
    "list(DataLoader(rows, sampler=[1.5]))",
    "list(DataLoader(Subset(rows, [-11])))",
    "default_collate([None])",
    "default_collate([[1], [1, 2]])",
    "default_collate([x, x[0]])",
    "default_collate([np.array(['a'])])",
]


@pytest.mark.parametrize("code", MISUSE)
def test_misuse_raises_as_in_pytorch(code, torch, device):
    want = outcome(torch, lambda: eval(code, names(torch)))
    assert isinstance(want, Raised)
    assert outcome(microtorch, lambda: eval(code, names(microtorch, device))) == want


def test_batches_are_contiguous_copies_and_pass_gradients_back(device):
    x, strided = microtorch.ones(6, 2, device=device), microtorch.ones(3, 6, device=device).T
    leaf = microtorch.ones(6, device=device, requires_grad=True)
    for *fields, recorded in DataLoader(TensorDataset(x, strided, leaf), 3):
        for field in fields:
            assert field.zero_().is_contiguous()
        recorded.sum().backward()
    assert (x == 1).all() and (strided == 1).all() and (leaf.grad == 1).all()


def test_a_subclass_of_subset_is_not_bypassed():
    class Labels(Subset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] + 100

    labels = Labels(TensorDataset(microtorch.arange(5)), [4, 2])
    for dataset in (labels, Subset(labels, [0, 1])):
        assert next(iter(DataLoader(dataset, 2))).tolist() == [104, 102]


@pytest.mark.parametrize("num_workers", [0, 2])
def test_tensor_data_costs_no_python_call_for_each_sample(num_workers):
    def calls(batch_size):
        rows = TensorDataset(microtorch.ones(8 * batch_size, 3), microtorch.ones(8 * batch_size))
        loader, events = DataLoader(random_split(rows, [0.5, 0.5])[0], batch_size, True, num_workers=num_workers), []
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            list(loader)
        finally:
            sys.setprofile(None)
        return events.count("call")

    assert calls(200) < 2 * calls(2)
