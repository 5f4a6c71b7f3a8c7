"""`testing.check_gradients` on other people's code: no false alarm, no false pass, and a useful report."""

import numpy as np
import pytest
from hypothesis import given

import microtorch as torch
from microtorch import nn, testing
from microtorch.autograd import Function, GradcheckError
from microtorch.autograd.function import once_differentiable
from microtorch.testing import check_gradients, tensors


def custom(value, *slopes):
    """A Function with the given forward, and one `slope(grad, *inputs)` for each input."""

    class Custom(Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return value(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return tuple(slope(grad, *ctx.saved_tensors) for slope in slopes)

    return Custom


RIGHT = {
    "kinks": lambda a, b: a.relu() + (a - b).abs() + torch.maximum(a, b) + a.clamp(-1, 1),
    "ties": lambda x: x.flatten().sort().values,
    "hidden kink": lambda x: x.relu() - (-x).relu(),
    "steps": lambda x: x.sign() + x.round() * x,
    "singular point": lambda a, b: torch.atan2(a, b),
    "cone": lambda x: x.norm(),
    "tiny": lambda x: 1e-20 * x.sin(),
    "huge": lambda x: 1e15 * x.exp(),
    "large offset": lambda x: (x.sin() + 1e7) - 1e7,
    "cancels": lambda x: x.exp() / x.exp() - 1,
    "steep": lambda x: (300 * x).sin(),
    "swings at large inputs": lambda x: x.exp().sin(),
    "poles": lambda x: x.digamma() + x.abs() ** x,
    "saturated": lambda x: (60 * x).sigmoid(),
    "partly undefined": lambda a, b: a.log() / b + a.sqrt(),
    "float32 inside": lambda x: x.float().tanh().double(),
    "in place": lambda x: x.mul_(2).tanh_(),
    "random": lambda x: nn.functional.dropout(x) + torch.randn_like(x) * x,
    "several outputs": lambda x: {"a": x.sin(), "b": [x.argmax(), x * x]},
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_gradients_pass(name):
    check_gradients(RIGHT[name], order=1 if name == "float32 inside" else 2)


WRONG = {
    "sign is flipped": (custom(torch.cos, lambda g, x: g * x.sin()), (3,)),
    "constant factor of 0.5": (custom(torch.square, lambda g, x: g * x), (3,)),
    "constant factor of 1.001": (custom(torch.exp, lambda g, x: 1.001 * g * x.exp()), ()),
    "constant factor of 2": (custom(lambda x: 1e-18 * x.sin(), lambda g, x: 2e-18 * g * x.cos()), (3,)),
    "sum over a broadcast": (custom(torch.add, lambda g, a, b: g, lambda g, a, b: g[0]), (2, 3), (3,)),
    "averaged instead of summed": (custom(torch.add, lambda g, a, b: g, lambda g, a, b: g.mean(0)), (2, 3), (3,)),
    "transposed": (custom(lambda x: x.roll(1), lambda g, x: g.roll(1)), (3,)),
    "incoming gradient ignored": (custom(torch.exp, lambda g, x: x.exp()), (3,)),
    "no gradient arrives": (lambda x: x.detach().exp(), (3,)),
    "not finite": (lambda x: torch.where(x > 1, (x - 1).sqrt(), x), (3,)),
    "second derivative is wrong": (custom(torch.sin, lambda g, x: g * x.detach().cos()), (3,)),
    "first derivative is wrong": (custom(torch.relu, lambda g, x: g * (x > 0.5)), (3,)),
}


@pytest.mark.parametrize("words", WRONG)
def test_wrong_gradients_fail_with_a_hint(words):
    with pytest.raises(GradcheckError, match=words):
        check_gradients(*WRONG[words])


def test_a_failure_shrinks_and_names_input_element_and_both_values():
    product = custom(torch.mul, lambda g, a, b: g * b, lambda g, a, b: g * b)
    with pytest.raises(GradcheckError) as caught:
        check_gradients(product, testing.broadcastable_tensors(2))
    message = str(caught.value)
    assert "with respect to input 1\n" in message and "analytic" in message and "numeric" in message
    assert "input 0 = tensor(0., " in message or "input 1 = tensor(0., " in message


def test_one_wrong_element_among_thousands_is_found():
    def slope(grad, x):
        result = grad * x.cos()
        result[37, 11] *= 1.05
        return result

    with pytest.raises(GradcheckError, match=r"input 0 at \[37, 11\]"):
        check_gradients(custom(torch.sin, slope), torch.rand(60, 50), order=1)


def test_a_float32_module_is_checked_on_a_copy(device):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(), nn.Linear(4, 1)).to(device)
    torch.manual_seed(5)
    check_gradients(model, (5, 3), examples=4)
    drawn = torch.rand(1)
    torch.manual_seed(5)
    assert drawn == torch.rand(1)
    assert model[0].weight.dtype is torch.float32 and model[0].weight.grad is None and model[1].num_batches_tracked == 0


def test_a_wrong_parameter_gradient_is_named():
    class Scale(nn.Linear):
        def forward(self, x):
            return x * self.weight.detach() + self.bias

    with pytest.raises(GradcheckError, match="parameter weight"):
        check_gradients(Scale(1, 1), (2,))


def test_fixed_arguments_and_float32_values():
    check_gradients(nn.functional.cross_entropy, (3, 4), torch.tensor([0, 3, 1]), examples=5)
    check_gradients(torch.softmax, torch.randn(2, 3), 1)
    check_gradients(nn.BCELoss(), tensors((2,), 0.1, 0.9), tensors((2,), 0, 1))  # a nudge past 1 is refused
    check_gradients(torch.log, tensors(low=0.1, dtype=torch.float32), examples=5)


def test_what_cannot_be_checked_is_said_rather_than_passed_or_failed():
    with pytest.raises(ValueError, match="float32"):
        check_gradients(lambda x: x.float())
    with pytest.raises(ValueError, match="nothing was checked"):
        check_gradients(torch.log, tensors((2,), high=-1))
    with pytest.raises(ValueError, match="two results"):
        check_gradients(lambda x: x + np.random.rand())
    with pytest.raises(TypeError, match="shape of each input"):
        check_gradients(nn.Linear(2, 2))


def test_a_once_differentiable_function_passes_to_first_order_only():
    function = custom(torch.sin, lambda g, x: g * torch.as_tensor(np.cos(x.numpy())))
    function.backward = staticmethod(once_differentiable(function.backward))
    check_gradients(function, (2,), order=1)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        check_gradients(function, (2,))


@given(testing.broadcastable_shapes(3), tensors(low=1, high=3))
def test_strategies_keep_their_promises(shapes, tensor):
    assert len(np.broadcast_shapes(*shapes)) <= 3
    assert tensor.is_leaf and tensor.requires_grad and ((tensor >= 1) & (tensor <= 3)).all()


@pytest.mark.parametrize(
    "arguments",
    """t([1.0]), t([1.000001]); t([1.0]), t([1.001]); t([1.0]), t([1.0]).double(); t([1]), t([[1]]); t([1]), t([2])
    {"a": [t(1.0), 2]}, {"a": [t(1.0), 2]}; {"a": 1}, {"b": 1}; [1, 2], [1]; 1.0, 1; t(nan), t(nan); t(1.0), "a"
    t(nan), t(nan), equal_nan=True; t(1.0), t(1.1), rtol=0.2, atol=0; t(1.0), t(1.0), rtol=0.2; None, None
    t(1.0), t(1), check_dtype=False; np.ones(2), np.ones(2); t(1e999), t(1e999)""".replace("\n", ";").split(";"),
)
def test_assert_close_judges_as_pytorch_does(arguments):
    from both import outcome

    def verdict(library):
        scope = {"check": library.testing.assert_close, "t": library.tensor, "nan": float("nan"), "np": np}
        return outcome(library, lambda: eval(f"check({arguments})", scope))

    assert verdict(torch) == verdict(pytest.importorskip("torch"))
