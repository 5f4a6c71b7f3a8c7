"""Gradients that add up lazily equal those of a recorded pass, which makes each an array at once."""

import pytest

import microtorch as torch
import microtorch.nn.functional as F


def assert_as_recorded(loss, *leaves):
    lazy = torch.autograd.grad(loss, leaves, retain_graph=True)
    torch.testing.assert_close(
        lazy, tuple(one.detach() for one in torch.autograd.grad(loss, leaves, create_graph=True))
    )


@pytest.mark.parametrize("other_use", ["0", "weight.sum()", "weight[3].sum()", "F.linear(many, weight).sum()"])
@pytest.mark.parametrize("when", [0, 2, 4])
def test_a_weight_that_is_used_row_by_row(other_use, when):
    weight = (torch.randn(70, 70, dtype=torch.float64) / 8).requires_grad_()
    scope, state, loss = (
        {"F": F, "weight": weight * 1, "many": torch.randn(9, 70).double()},
        torch.randn(1, 70).double(),
        0,
    )
    for step in range(5):
        loss = loss + (eval(other_use, scope) if step == when else 0)
        state = F.linear(state, scope["weight"]).tanh() if step < 4 else state
    assert_as_recorded(loss + state.sum(), weight)


def test_detect_anomaly_sees_a_nan_in_the_gradient_of_such_a_weight():
    weight, row = torch.ones(70, 70, requires_grad=True), torch.full((1, 70), torch.inf)
    with torch.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="derivative of linear"):
        F.linear(row, weight).backward(torch.zeros(1, 70))


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize(
    "use",
    [
        lambda out: F.nll_loss(out, torch.tensor([0, 299, 7])),
        lambda out: F.nll_loss(out, torch.tensor([0, 299, 7])) + out.mean(),
        lambda out: out[[0, 0, -1, 0], [5, 5, -2, 6]].exp().sum(),
        lambda out: out[[0, 2], 4].sum() + out[1].sum(),
        lambda out: out[:, [1, 2, 2]].sum(),
        lambda out: out[out > -5].sum(),
    ],
)
def test_a_few_elements_of_a_wide_log_softmax(use, dim):
    scores = torch.randn(3, 300, dtype=torch.float64, requires_grad=True)
    assert_as_recorded(use(scores.log_softmax(dim)), scores)
