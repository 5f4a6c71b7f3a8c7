"""`autograd.op` keeps its promise: a rule may use any function or layer of microtorch."""

import numpy as np
import pytest
from both import assert_same, plain
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import ROWS
from table_tools import Draw, tensors_in

import microtorch as torch
from microtorch.autograd import op
from microtorch.testing import check_gradients


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
@settings(max_examples=3)
@given(data=st.data())
def test_each_row_of_the_op_table_works_on_what_a_rule_is_given(row, data):
    arguments, make = row.draw(Draw(data.draw))
    function, seen = make(torch), []
    given = next((at for at, one in enumerate(arguments) if torch.is_tensor(one)), None)

    def call(first):
        torch.manual_seed(0)
        return tensors_in(function(*(first if at == given else one for at, one in enumerate(arguments))))

    @op(input=lambda grad, first: seen.append(call(first)) or grad, first=None)
    def carrier(input, first):
        return input.copy()

    first = None if given is None else arguments[given].detach()
    carrier(torch.ones((), requires_grad=True), first).backward()
    with torch.no_grad():
        assert_same(plain(seen), plain([call(first)]))


def test_rules_with_methods_numbers_first_and_new_tensors():
    def rule(grad, input):
        slope = torch.add(torch.ones_like(input), 2 * input.square(), alpha=0.5) + 0 * input.max() * input.norm()
        return (grad * 2 ** -slope.log2()).reshape(input.shape)

    @op(input=rule)
    def arctangent(input):
        return np.arctan(input)

    check_gradients(arctangent, (2, 3))


def test_a_rule_may_change_its_gradient_and_return_what_it_keeps():
    kept = torch.ones(2)
    doubling, constant = (
        op(input=rule)(lambda input: input + 0) for rule in (lambda grad: grad.mul_(2), lambda _: kept)
    )
    x, y, z = (torch.ones(2, requires_grad=True) for _ in range(3))
    (y + doubling(x) + constant(z)).sum().backward()
    z.grad.zero_()
    assert (x.grad.tolist(), y.grad.tolist(), kept.tolist()) == ([2, 2], [1, 1], [1, 1])
