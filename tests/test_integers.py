"""Integers are int64, as in PyTorch, also where NumPy's own are int32, as in Pyodide."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from op_table import ROWS
from table_tools import Draw, tensors_in

import microtorch as torch


@pytest.mark.skipif(np.intp(0).itemsize == 8, reason="the comparisons with PyTorch cover this here")
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
@given(data=st.data())
def test_each_op_runs_both_ways_and_gives_no_int32_unasked(row, data):
    arguments, make = row.draw(Draw(data.draw, "cpu"))
    outputs = tensors_in(make(torch)(*arguments))
    assert "int32" in repr(arguments) or row.name == "Tensor.int" or torch.int32 not in [one.dtype for one in outputs]
    outputs = [out for out in outputs if out.requires_grad]
    torch.autograd.backward(outputs, [torch.ones_like(out) for out in outputs])


@pytest.mark.parametrize(
    "expression",
    """torch.tensor([1, 2]); torch.tensor(2**40); torch.ones(2, dtype=int); torch.full((2,), 3)
    torch.as_tensor(range(2)); torch.tensor([True]) + 1
    torch.where(x > 0, 1, 0); (x > 0).sum(); (x > 0).cumsum(0); torch.randperm(3)
    torch.randint(5, (2,)); torch.arange(3); x.abs().multinomial(1); x.abs().multinomial(2)
    x.abs().multinomial(2, True)
    x.unique(return_counts=True, return_inverse=True)[1:]; torch.randn(200).topk(3).indices; x[0].argsort()
    torch.bincount(torch.arange(3)); torch.arange(3).repeat_interleave(torch.arange(3)); x.median(0).indices
    torch.distributions.Categorical(logits=x).sample(); next(iter(torch.utils.data.DataLoader([1, 2], 2)))
    rnn.pack_sequence([x, x[:1]], False)[1:]; rnn.pad_packed_sequence(rnn.pack_sequence([x]))[1]
    torch.nn.BatchNorm1d(1).num_batches_tracked; torch.nn.functional.one_hot(x.argmax())""".replace("\n", ";").split(
        ";"
    ),
)
def test_integers_are_int64(expression):
    results = tensors_in(eval(expression, {"torch": torch, "x": torch.randn(4), "rnn": torch.nn.utils.rnn}))
    assert {one.dtype for one in results} == {torch.int64}


def test_counting_goes_past_32_bits():
    assert torch.arange(0, 2**34, 2**33).tolist() == torch.range(0, 2**33, 2**33).tolist() == [0, 2**33]
    assert torch.arange(2**31 - 1, 2**31 + 1).tolist() == [2**31 - 1, 2**31]
    assert (torch.tensor([2**20]) ** 2).item() == 2**40
