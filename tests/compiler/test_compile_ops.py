"""Compiled against eager: every row of the op table, and random programs."""

import numpy as np
import pytest
from both import assert_same, plain
from compiling import noting_paths
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from op_table import ROWS
from program_lines import OPS, VIEWS, WRITES, one_of
from table_tools import TOLERANCES, Draw, convert, tensors_in

import microtorch as torch

pytest.importorskip("numba")
# Each example compiles kernels, so there are few, and they are not shrunk.
few = settings(max_examples=max(2, settings().max_examples // 6), phases=[Phase.generate])
# Their shapes depend on values or change in place, or they hand values to NumPy or Python.
NOT_COMPILED = "nonzero unique bincount histogram masked_select packed counts device one_hot squeeze_".split()  # noqa: SIM905
NOT_COMPILED += ["a[a >", "erf", "gelu", "GELU", "Transformer"]  # erf does in float64
NOT_COMPILED += ["argwhere", "scatter_reduce"]


def assert_replay_is_eager(step, tensors, label, **tolerances):
    """Trace on one set of values, and replay on another, so that a value frozen into the program shows."""
    compiled = torch.compile(step)
    with noting_paths() as ends:
        for _ in range(3):
            compiled()
        ends.clear()
        compiled()
    reason = compiled._mt_policy().reason
    assert all(ends) or any(part in label for part in NOT_COMPILED) or "from outside the step" in reason, reason
    with torch.no_grad():
        for tensor in tensors:
            if tensor.is_floating_point():
                tensor.mul_(0.97)
    before = [tensor.detach().clone() for tensor in tensors]
    torch.manual_seed(2)
    got = plain([compiled(), tensors])
    for tensor, values in zip(tensors, before):
        tensor.detach().copy_(values)
    torch.manual_seed(2)
    assert_same(got, plain([step(), tensors]), **tolerances)


def with_gradients(result, leaves):
    outputs = tensors_in(result)
    wanted, roots = ([one for one in some if one.requires_grad] for some in (leaves, outputs))
    weights = [torch.arange(root.numel()).view(root.shape).to(root.dtype).cos() for root in roots]
    gradients = torch.autograd.grad(roots, wanted, weights, materialize_grads=True) if wanted and roots else ()
    return [output.detach().clone() for output in outputs], gradients


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
@few
@given(data=st.data())
def test_each_op(row, data):
    dtype = data.draw(st.sampled_from(["float32", "float32", "float64"]))
    arguments, make = row.draw(Draw(data.draw, "cpu", getattr(torch, dtype)))
    function, arguments = make(torch), convert(arguments, torch)
    state = [*function.parameters(), *function.buffers()] if row.is_layer else []
    leaves = list({id(one): one for one in [*tensors_in(arguments), *state]}.values())
    assert_replay_is_eager(lambda: with_gradients(function(*arguments), leaves), leaves, row.id, **TOLERANCES[dtype])


@settings(few, max_examples=4 * settings().max_examples)
@given(
    st.lists(
        st.tuples(one_of(OPS) | one_of(VIEWS) | one_of(WRITES), st.integers(0, 4), st.integers(0, 9)),
        min_size=8,
        max_size=16,
    )
)
def test_random_programs(lines):
    rng = np.random.default_rng(0)
    leaves = [
        torch.tensor(rng.normal(size=shape), requires_grad=at > 0)
        for at, shape in enumerate([(9, 9), (9,), (9, 9), (2, 9, 9)])
    ]

    def run(lines):
        pool = [leaf * 1 for leaf in leaves]
        for code, a, b in lines:
            scope = {"a": pool[-1 - a % len(pool)], "b": pool[-1 - b % len(pool)].clone(), "pool": pool}
            scope |= {"torch": torch, "F": torch.nn.functional}
            exec(code if code in WRITES and code not in OPS + VIEWS else f"pool.append({code})", scope)
        return with_gradients(pool, leaves)

    valid = []
    for line in lines:
        try:
            run([*valid, line])
            valid += [line] * (line[0] != "a[a > 0.01]" and "a[a > 0.01] =" not in line[0])
        except (RuntimeError, IndexError):
            pass
    assert_replay_is_eager(lambda: run(valid), leaves, "", rtol=1e-8, atol=1e-9)
