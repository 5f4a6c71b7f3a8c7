"""The generic tests that every row of the op table gets."""

import inspect
import warnings

import cupy
import numpy as np
import pytest
from both import assert_same, plain
from hypothesis import given
from hypothesis import strategies as st
from op_table import ROWS
from public_api import offered
from table_tools import TOLERANCES, Draw, convert, tensors_in

import microtorch
from microtorch.testing.point import check_at

each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)


@each_row
@given(data=st.data())
def test_first_and_second_derivatives_match_finite_differences(row, device, data):
    arguments, make = row.draw(Draw(data.draw, device))
    function = make(microtorch)
    for parameter in list(function.parameters())[1:] if row.is_composed else ():
        parameter.requires_grad_(False)
    check_at(function, arguments)


def values_and_gradients(library, make, arguments):
    function, arguments = make(library), convert(arguments, library)
    library.manual_seed(2)
    result = function(*arguments)
    outputs = [out for out in tensors_in(result) if out.requires_grad]
    weights = [np.random.default_rng(0).normal(size=tuple(out.shape)) for out in outputs]
    library.autograd.backward(outputs, [out.new_tensor(weight) for out, weight in zip(outputs, weights)])
    leaves = [*tensors_in(arguments), *(function.parameters() if hasattr(function, "parameters") else ())]
    gradients = [library.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
    state = (function.state_dict(), repr(function)) if hasattr(function, "state_dict") else None
    return result, plain({"result": result, "gradients": gradients, "state": state})


@each_row
@given(data=st.data())
def test_values_dtypes_layouts_and_gradients_match_pytorch(row, device, torch, data):
    dtype = data.draw(st.sampled_from(list(TOLERANCES)))
    arguments, make = row.draw(Draw(data.draw, device, getattr(microtorch, dtype)))
    with warnings.catch_warnings(action="ignore"):
        theirs, want = values_and_gradients(torch, make, arguments)
    ours, got = values_and_gradients(microtorch, make, arguments)
    assert_same(got, want, **TOLERANCES[dtype])
    for our, their in zip(tensors_in(ours), tensors_in(theirs)):
        assert our.device.type == device
        # Writing to a view drops its hooks, so only what PyTorch makes a view may be one.
        assert our._base is None or their._is_view() or not (our.requires_grad and our.numel())
        # Whatever a program can view() under PyTorch, it must be able to here.
        if len(tensors_in(arguments)) == 1 or all(one.is_contiguous() for one in tensors_in(arguments)):
            assert our.is_contiguous() or not their.is_contiguous()


# The ops that may make the host wait for the GPU, by their reason. No derivative may, but that of a transfer.
WAITING = {
    "return a value": "allclose equal histogram Tensor.to",
    "find the result's shape": "nonzero argwhere bincount unique masked_select repeat_interleave one_hot",
    "check indices": """__getitem__ __setitem__ gather scatter scatter_ scatter_add scatter_add_ index_select index_add
        index_add_ embedding Embedding nll_loss NLLLoss cross_entropy CrossEntropyLoss LSTM-packed take
        take_along_dim index_fill index_fill_ index_put index_put_ scatter_reduce scatter_reduce_ quantile""",
    "report a failure": """inverse inv pinverse pinv svd svdvals matrix_rank matrix_power matrix_norm cholesky eigh
        eigvalsh solve lstsq""",
    "check probabilities": "binary_cross_entropy BCELoss",
}


@pytest.mark.skipif(not hasattr(cupy, "IS_FAKE"), reason="only the fake CuPy counts transfers")
@each_row
@given(data=st.data())
def test_the_host_waits_for_the_gpu_only_with_a_reason(row, data):
    arguments, make = row.draw(Draw(data.draw, "cuda"))
    function = make(microtorch)
    cupy.transfers.reset()
    outputs = [out for out in tensors_in(function(*arguments)) if out.requires_grad]
    names = {row.name, row.name.split(".")[-1], row.id.split(".")[-1]}
    assert not cupy.transfers.to_host or names & set(" ".join(WAITING.values()).split())
    cupy.transfers.reset()
    microtorch.autograd.backward(outputs, [microtorch.ones_like(out) for out in outputs])
    assert not cupy.transfers.to_host or row.name == "Tensor.to"


def public_names():
    ops = [name for name, value in vars(microtorch.ops).items() if inspect.isfunction(value)]
    functions = [name for name, value in offered(microtorch.nn.functional).items() if inspect.isfunction(value)]
    layers = [
        name
        for name, value in vars(microtorch.nn).items()
        if isinstance(value, type) and getattr(value, "forward", None) not in (None, microtorch.nn.Module.forward)
    ]
    layers.remove("DataParallel")  # which only calls its module
    not_ops = {"requires_grad_", "detach_", "clip_", "uniform_", "normal_", "bernoulli_", "exponential_", "random_"}
    in_place = [name for name in vars(microtorch.Tensor) if name[-1] == "_" and name[0] != "_" and name not in not_ops]
    return {
        *ops,
        *(f"nn.functional.{name}" for name in functions),
        *(f"nn.{name}" for name in layers),
        *(f"Tensor.{name}" for name in in_place),
    }


def test_every_op_layer_and_loss_has_a_row():
    assert public_names() - {row.name for row in ROWS} == set()


def test_an_op_without_a_row_is_noticed(monkeypatch):
    monkeypatch.setattr(microtorch.ops, "brand_new", lambda input: input, raising=False)
    assert public_names() - {row.name for row in ROWS} == {"brand_new"}
