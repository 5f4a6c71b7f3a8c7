"""Import paths that PyTorch programs and old pickles rely on."""

import importlib
import pickle

import pytest
from paths import FIXTURES

import microtorch as torch


@pytest.mark.parametrize("suffix", ["pt", "pkl"])
def test_a_module_of_format_1_opens_with_all_that_it_holds(suffix):
    with (FIXTURES / f"holder-0.1.1.{suffix}").open("rb") as file:
        layer = pickle.load(file) if suffix == "pkl" else torch.load(file, weights_only=False)
    layer.handle.remove()
    with layer.mode:
        assert not layer.activation(layer(layer.kind([1, 2]))).requires_grad
    assert (layer.make, layer.differentiate, layer.wrap) == (torch.zeros, torch.autograd.grad, torch.autograd.Variable)
    assert layer.row.tolist() == layer.best.values.tolist() == [3, 4, 5]


def test_an_old_path_offers_only_what_a_pickle_can_name():
    assert not hasattr(importlib.import_module("microtorch.engine.hooks"), "run_hooks")


def test_a_shim_is_one_module_by_either_route():
    assert importlib.import_module("microtorch.backends.cudnn") is torch.backends.cudnn
    assert importlib.import_module("microtorch.accelerator") is torch.accelerator
    with pytest.raises(ModuleNotFoundError, match=r"microtorch\.backends\.mkl"):
        importlib.import_module("microtorch.backends.mkl")
