"""Tensors print as they do in PyTorch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microtorch

OPTIONS = [{}, {}, {"precision": 2}, {"sci_mode": False}, {"sci_mode": True}, {"linewidth": 40}, {"profile": "short"}]


@settings(max_examples=400)
@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 7, 12, 30, 0]), max_size=3),
    dtype=st.sampled_from(["float32", "float32", "float64", "float16", "int64", "int32", "bool"]),
    scale=st.sampled_from([1, 1e-6, 100, 1e4, 1e9]),
    kind=st.sampled_from(["plain", "whole", "special", "zeros", "narrow"]),
    requires_grad=st.booleans(),
    options=st.sampled_from(OPTIONS),
)
def test_repr_of_any_tensor(torch, shape, dtype, scale, kind, requires_grad, options):
    values = np.asarray(np.random.default_rng(0).normal(size=shape) * scale)
    values = {"whole": values.round(), "zeros": values * 0, "narrow": values / 9 + scale}.get(kind, values)
    with np.errstate(all="ignore"):
        values = np.array(values).astype(dtype)
    if kind == "special" and values.dtype.kind == "f":
        values.flat[:3] = [np.nan, -np.inf, 0]
    texts = []
    for library in (microtorch, torch):
        library.set_printoptions(**options)
        texts.append(repr(library.tensor(values, requires_grad=requires_grad and values.dtype.kind == "f")))
        library.set_printoptions(profile="default")
    assert texts[0] == texts[1]


@pytest.mark.parametrize(
    "expression",
    """x * 2; x + x; x - 1; x / 2; -x; x ** 2; x.sum(); x.sum(0); x.mean(); x.mean(1); x @ x; x[0]; x[:1]; x[[0]]
    x.tanh(); x.sigmoid(); x[0] @ x[0]
    x.relu(); x.exp(); x.view(4); x.softmax(0); x.log_softmax(0); x.clone(); x.double(); x.max()
    x.clamp(0, 1); x.unsqueeze(0); x.transpose(0, 1); torch.cat([x]); torch.stack([x]); F.linear(x, x, x[0])
    F.mse_loss(x, x); F.cross_entropy(x, torch.tensor([0, 1])); F.binary_cross_entropy(x / 9, x.detach() / 9); x.T
    F.binary_cross_entropy_with_logits(x, x); F.gelu(x); F.leaky_relu(x); F.embedding(torch.tensor([0]), x); x.t()
    x.permute(1, 0); x.masked_fill(x > 1, 0); x.abs(); x.sqrt(); x.log()""".replace("\n", ";").split(";"),
)
def test_common_nodes_have_pytorchs_names(torch, exact_torch, expression):
    def text(library):
        x = library.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
        return repr(eval(expression.strip(), {"x": x, "torch": library, "F": library.nn.functional})).split("grad_fn=")[
            1
        ]

    assert text(microtorch) == text(torch)
