"""Classic mistakes in a derivative, each beside its correction. The docs say how many each checker catches."""

from typing import Any, NamedTuple

import pytest
from paths import ROOT

import microtorch
from microtorch.autograd import GradcheckError
from microtorch.testing import check_gradients


class Mistake(NamedTuple):
    forward: Any
    wrong: Any
    right: Any
    hint: str = ""
    shapes: tuple = ((2, 3),)


def softmax_rule(g, x):
    return (y := x.softmax(-1)) * (g - (g * y).sum(-1, True))


def normalize(x, eps=1e-8):
    return x / (x.square().sum(-1, True) + eps).sqrt()


def normalize_rule(g, x, eps=1e-8):
    return (g - normalize(x) * (g * normalize(x)).sum(-1, True)) / (x.square().sum(-1, True) + eps).sqrt()


def gelu_rule(x):
    return (1 + (x / 2**0.5).erf()) / 2 + x * (-x * x / 2).exp() / (2 * microtorch.pi) ** 0.5


def tanh_gelu_rule(x):
    t = (0.7978845608 * (x + 0.044715 * x**3)).tanh()
    return (1 + t) / 2 + x * (1 - t * t) * 0.7978845608 * (1 + 0.134145 * x * x) / 2


M, PAIR, ROW, SQUARE = Mistake, ((3,), (3,)), ((2, 3), (3,)), ((2, 2), (2, 2))
GALLERY = {
    "cos without its minus": M(lambda x: x.cos(), lambda g, x: g * x.sin(), lambda g, x: -g * x.sin(), "sign"),
    "square without its 2": M(lambda x: x * x, lambda g, x: g * x, lambda g, x: 2 * g * x, "factor of 0.5"),
    "mean as a sum": M(lambda x: x.mean(), lambda g, x: g.expand(2, 3), lambda g, x: g.expand(2, 3) / 6, "factor of 6"),
    "no chain rule": M(lambda x: x.exp(), lambda g, x: x.exp(), lambda g, x: g * x.exp(), "incoming gradient"),
    "sigmoid of the input": M(
        lambda x: x.sigmoid(), lambda g, x: g * x * (1 - x), lambda g, x: g * x.sigmoid() * (-x).sigmoid()
    ),
    "tanh not squared": M(lambda x: x.tanh(), lambda g, x: g * (1 - x.tanh()), lambda g, x: g * (1 - x.tanh() ** 2)),
    "relu masked by the gradient": M(lambda x: x.relu(), lambda g, x: g * (g > 0), lambda g, x: g * (x > 0)),
    "leaky relu without its leak": M(
        lambda x: x.maximum(x / 100), lambda g, x: g * (x > 0), lambda g, x: g * (x > 0) + g * (x <= 0) / 100
    ),
    "product with its factors swapped": M(
        lambda a, b: a * b, lambda g, a, b: (g * a, g * b), lambda g, a, b: (g * b, g * a), "", PAIR
    ),
    "a forgotten input": M(lambda a, b: a + b, lambda g, a, b: (g, None), lambda g, a, b: (g, g), "no gradient", PAIR),
    "bias not summed": M(
        lambda a, b: a + b, lambda g, a, b: (g, g[0]), lambda g, a, b: (g, g.sum(0)), "only some outputs", ROW
    ),
    "bias averaged": M(
        lambda a, b: a + b, lambda g, a, b: (g, g.mean(0)), lambda g, a, b: (g, g.sum(0)), "averaged", ROW
    ),
    "matmul without a transpose": M(
        lambda a, b: a @ b, lambda g, a, b: (g @ b, a.T @ g), lambda g, a, b: (g @ b.T, a.T @ g), "transposed", SQUARE
    ),
    "a shift not undone": M(lambda x: x.roll(1), lambda g, x: g.roll(1), lambda g, x: g.roll(-1), "transposed"),
    "cumsum not reversed": M(
        lambda x: x.cumsum(1), lambda g, x: g.cumsum(1), lambda g, x: g.flip(1).cumsum(1).flip(1), "transposed"
    ),
    "softmax's diagonal alone": M(
        lambda x: x.softmax(-1), lambda g, x: g * x.softmax(-1) * (1 - x.softmax(-1)), softmax_rule
    ),
    "a repeated index overwritten": M(
        lambda x: x[[0, 0, 1]], lambda g, x: g[1:], lambda g, x: g[1:] + g[:1] * x.new_tensor([[1], [0]]), "only some"
    ),
    "a norm taken as constant": M(normalize, lambda g, x: g / (x.square().sum(-1, True) + 1e-8).sqrt(), normalize_rule),
    "a backward that is cut from the graph": M(
        lambda x: x.sin(), lambda g, x: g * x.detach().cos(), lambda g, x: g * x.cos(), "no gradient"
    ),
    "relu6 open at the top": M(
        lambda x: x.clamp(0, 6), lambda g, x: g * (x > 0), lambda g, x: g * (x > 0) * (x < 6)
    ),
    "softplus flat above its threshold": M(
        lambda x: x.logaddexp(x * 0), lambda g, x: g * x.sigmoid() * (x < 20), lambda g, x: g * x.sigmoid()
    ),
    "a clipped exponent": M(
        lambda x: x.clamp(max=10).exp(),
        lambda g, x: g * x.clamp(max=10).exp(),
        lambda g, x: g * x.clamp(max=10).exp() * (x < 10),
    ),
    "an eps left out": M(normalize, lambda g, x: normalize_rule(g, x, 0), normalize_rule, "not finite"),
    "gelu's other formula": M(
        lambda x: x * (1 + (x / 2**0.5).erf()) / 2, lambda g, x: g * tanh_gelu_rule(x), lambda g, x: g * gelu_rule(x)
    ),
    "a rounded constant": M(
        lambda x: x.exp().log2(), lambda g, x: g * 1.443, lambda g, x: g * 1.442695040889, "factor of 1.00021"
    ),
    "a small penalty without its 2": M(
        lambda x: 1e-7 * x * x, lambda g, x: 1e-7 * g * x, lambda g, x: 2e-7 * g * x, "factor of 0.5"
    ),
    "0 / 0 at the origin": M(
        lambda x: x.abs() ** 3, lambda g, x: 3 * g * x.abs() ** 3 / x, lambda g, x: 3 * g * x * x.abs(), "not finite"
    ),
}  # fmt: skip


def function(library, forward, backward):
    class Custom(library.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    return Custom


@pytest.mark.parametrize("library", ["microtorch", "torch"])
@pytest.mark.parametrize("name", GALLERY)
def test_each_mistake_is_caught_with_no_false_hint(name, library):
    mistake = GALLERY[name]
    with pytest.raises(GradcheckError) as caught:
        check_gradients(function(pytest.importorskip(library), mistake.forward, mistake.wrong), *mistake.shapes)
    hint = str(caught.value).partition("hint: ")[2].partition("\n")[0]
    assert mistake.hint in hint if mistake.hint else not hint


@pytest.mark.parametrize("name", GALLERY)
def test_each_correction_passes(name):
    mistake = GALLERY[name]
    check_gradients(function(microtorch, mistake.forward, mistake.right), *mistake.shapes)


def test_the_docs_give_both_counts(exact_torch):
    torch = exact_torch

    def passes(mistake):
        torch.manual_seed(0)
        inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in mistake.shapes]
        apply = function(torch, mistake.forward, mistake.wrong).apply
        checks = torch.autograd.gradcheck, torch.autograd.gradgradcheck
        return all(check(apply, inputs, raise_exception=False) for check in checks)

    missed = [name for name, mistake in GALLERY.items() if passes(mistake)]
    page = (ROOT / "docs" / "checking-gradients.md").read_text()
    assert f"| {len(GALLERY)} of {len(GALLERY)} |" in page
    assert f"| {len(GALLERY) - len(missed)} of {len(GALLERY)} |" in page, missed
