"""`detect_anomaly` names the op that made a nan, and the line that called it."""

import pytest

import microtorch as torch
from microtorch.autograd import detect_anomaly, set_detect_anomaly


def leaf(values, device="cpu"):
    return torch.tensor(values, requires_grad=True, device=device)


def test_a_nan_made_going_forward(device):
    with (
        pytest.raises(RuntimeError, match=r"(?s)^log made a nan.*test_anomaly.py.*\(x - 2\).log\(\)"),
        detect_anomaly(),
    ):
        x = leaf([1.0], device)
        (x - 2).log().exp().backward()


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_nan_made_going_backward(create_graph, device):
    with detect_anomaly():
        x = leaf([0.0], device)
        root = (x + 0).sqrt()
        loss = root * 0
    with pytest.raises(RuntimeError, match=r"(?s)derivative of sqrt.*root = \(x \+ 0\).sqrt\(\)"):
        loss.backward(create_graph=create_graph)
    assert x.grad is None


def test_the_line_is_the_users_even_for_an_op_deep_in_a_layer():
    with pytest.raises(RuntimeError, match=r"(?s)layer_norm.*LayerNorm\(2, eps=0\)"), detect_anomaly():
        torch.nn.LayerNorm(2, eps=0)(torch.ones(2))


def test_a_custom_function_is_named():
    class Broken(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * float("nan")

    with pytest.raises(RuntimeError, match=r"(?s)derivative of Broken.*Broken.apply"), detect_anomaly():
        Broken.apply(leaf([1.0])).backward()


def test_healthy_code_gets_the_same_gradients():
    def second_derivative():
        torch.manual_seed(0)
        x = leaf([[0.5, -1.0]])
        hidden = torch.nn.GRU(2, 2)(torch.cat([x, x.sin().relu_()]))[0]
        return torch.autograd.grad(torch.autograd.grad(hidden[1].sum(), x, create_graph=True)[0].sum(), x)[0]

    with detect_anomaly():
        watched = second_derivative()
        assert torch.tensor([float("nan")]).mul(2).nan_to_num().item() == 0  # passed on, not made
    assert torch.equal(watched, second_derivative())


def test_it_is_off_afterwards_and_can_be_switched():
    with pytest.raises(RuntimeError), set_detect_anomaly(True):
        with set_detect_anomaly(False):
            torch.tensor(-1.0).log()
        torch.tensor(-1.0).log()
    assert torch.tensor(-1.0).log().isnan()
