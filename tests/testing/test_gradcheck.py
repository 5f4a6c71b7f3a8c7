"""`autograd.gradcheck` and `gradgradcheck` pass right derivatives and catch wrong ones."""

import numpy as np
import pytest

import microtorch as torch
from microtorch.autograd import GradcheckError, gradcheck, gradgradcheck, op
from microtorch.engine.backward import BackwardPass
from microtorch.extensions.outputs import OUTPUT
from microtorch.testing.point import check_at


def point(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


def test_right_derivatives_pass_and_the_inputs_are_left_alone(device):
    inputs = point(2, 3, device=device), point(3, device=device), 2
    before = inputs[0].tolist()
    for check in (gradcheck, gradgradcheck):
        assert check(lambda a, b, n: ((a @ b).sin() ** n, a.T), inputs)
    assert inputs[0].tolist() == before and inputs[0].grad is None


def test_a_wrong_derivative_is_caught_and_located(device):
    @op(input=lambda grad, input: grad * torch.sin(input))
    def cosine(input):
        return np.cos(input)

    x = point(2, 2, device=device)
    assert not gradcheck(cosine, x, raise_exception=False)
    with pytest.raises(GradcheckError, match=r"output 0 at \[0, 0\] with respect to input 0 at \[0, 0\](?s:.*)sign"):
        gradcheck(cosine, x)


def test_a_wrong_second_derivative_is_caught():
    @op(input=lambda grad: grad * 0)
    def frozen(input):
        return input.copy()

    @op(input=lambda grad, input: grad * 2 * frozen(input))
    def square(input):
        return input * input

    assert gradcheck(square, point(3))
    with pytest.raises(GradcheckError, match="the gradient of input 0"):
        gradgradcheck(square, point(3))


def test_parameters_are_checked_where_they_are():
    layer, x = torch.nn.Linear(2, 2).double(), point(2)
    assert gradcheck(lambda *_: layer(x).tanh(), tuple(layer.parameters()))


def test_float32_gets_an_explanation_instead_of_a_verdict():
    with pytest.raises(GradcheckError, match=r"cannot tell.*\.double\(\)"):
        gradcheck(torch.exp, torch.randn(3, requires_grad=True))


def test_a_check_of_nothing_is_refused():
    with pytest.raises(ValueError, match="requires_grad"):
        gradcheck(torch.exp, torch.ones(2).double())
    with pytest.raises(ValueError, match="floating-point"):
        gradcheck(torch.argmax, point(2))


class Inverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(result := 1 / x)
        return result

    @staticmethod
    def backward(ctx, grad):
        return -grad * ctx.saved_tensors[0] ** 2


def test_second_order_checks_see_a_term_that_is_lost_where_two_paths_meet(monkeypatch):
    x = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)
    assert gradgradcheck(Inverse.apply, x) and check_at(Inverse, [x])

    accumulate = BackwardPass.accumulate

    def overwrite(self, node, grad):
        if node.op is OUTPUT and node in self.grads:
            self.grads[node] = self.grads[node] * 0
        accumulate(self, node, grad)

    monkeypatch.setattr(BackwardPass, "accumulate", overwrite)
    assert not gradgradcheck(Inverse.apply, x, raise_exception=False)
    with pytest.raises(GradcheckError, match="term is lost"):
        check_at(Inverse, [x])
