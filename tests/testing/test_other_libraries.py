"""`check_gradients` on PyTorch, JAX and NumPy code. It must never pass without running the derivative under test."""

import functools
import subprocess
import sys

import numpy as np
import pytest

import microtorch
from microtorch.autograd import GradcheckError
from microtorch.testing import check_gradients, tensors

check = functools.partial(check_gradients, examples=8)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def identity(library, backward):
    class Identity(library.autograd.Function):
        @staticmethod
        def forward(anything, x):
            return x * 1

        @staticmethod
        def backward(anything, grad):
            return backward(grad)

    return Identity


SPELLINGS = {
    "class": lambda f: f,
    "apply": lambda f: f.apply,
    "lambda": lambda f: lambda x: f.apply(x).sin(),
    "partial": lambda f: functools.partial(f.apply),
    "only for large inputs": lambda f: lambda x: f.apply(x) if x.abs().max() > 1 else x,
}


@pytest.mark.parametrize("library", ["microtorch", "torch"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_function_s_own_backward_runs(spelling, library):
    spell, library = SPELLINGS[spelling], pytest.importorskip(library)
    check(spell(identity(library, lambda grad: grad)))
    with pytest.raises(GradcheckError, match="first derivative"):
        check(spell(identity(library, lambda grad: grad * 0 + 42)))


def test_a_function_of_another_library_than_the_one_named_is_refused(torch):
    for library, other in ((torch, microtorch), (microtorch, torch)):
        with pytest.raises(TypeError, match="would not run"):
            check(identity(other, lambda grad: grad * 42).apply, library=library)


def test_library_settles_a_plain_function(torch):
    check(lambda a, b: torch.atan2(a, b) + torch.randn(()) * a, library="torch")
    check(torch.nn.functional.cross_entropy, (3, 4), torch.tensor([0, 3, 1]))
    check(lambda x: torch.special.erfc(x), torch.randn(3))
    with pytest.raises(TypeError, match='library="torch"'):
        check(lambda x: torch.sin(x))
    with pytest.raises(ValueError, match="must be one of"):
        check(torch.sin, library="keras")


def test_a_forward_with_no_context(torch):
    class Product(torch.autograd.Function):
        forward = staticmethod(lambda a, b: a * b)
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
        backward = staticmethod(lambda ctx, grad: (grad * ctx.saved_tensors[1], grad * ctx.saved_tensors[0]))

    check(Product)


def test_a_module_is_checked_on_a_copy_and_settings_are_kept(torch):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(4, 1))
    stream = torch.get_rng_state()
    with torch.no_grad():
        check_gradients(model, (5, 3), examples=3)
    assert torch.equal(stream, torch.get_rng_state()) and torch.get_default_dtype() is torch.float32
    assert model[0].weight.dtype is torch.float32 and model[0].weight.grad is None and not model[1].num_batches_tracked

    class Scale(nn.Linear):
        def forward(self, x):
            return x * self.weight.detach() + self.bias

    with pytest.raises(GradcheckError, match="parameter weight"):
        check(Scale(1, 1), (2,))


def test_a_backward_in_numpy_needs_order_1(torch):
    function = identity(torch, lambda grad: torch.from_numpy(grad.numpy()))
    check(function, order=1)
    with pytest.raises(RuntimeError, match="order=1"):
        check(function)


def jax_sine(jax, kind, factor):
    sine = getattr(jax, kind)(lambda x: jax.numpy.sin(x))
    if kind == "custom_vjp":
        sine.defvjp(lambda x: (jax.numpy.sin(x), x), lambda x, grad: (factor * grad * jax.numpy.cos(x),))
    else:
        sine.defjvps(lambda tangent, out, x: factor * tangent * jax.numpy.cos(x))
    return sine


@pytest.mark.parametrize("kind", ["custom_vjp", "custom_jvp"])
def test_jax_rules_are_checked_in_float64(jax, kind):
    check(jax_sine(jax, kind, 1), (2,))
    wrong = jax_sine(jax, kind, 1.001)
    for spelling in (wrong, jax.jit(wrong), lambda x: wrong(x)):
        with pytest.raises(GradcheckError, match=r"factor of 1\.001"):
            check(spelling, (2,))
    assert jax.numpy.ones(1).dtype == np.float32


def test_jax_takes_trees_of_arrays(jax):
    wrong, params = jax_sine(jax, "custom_vjp", -1), {"w": jax.numpy.ones(2), "at": jax.numpy.array([1, 1])}
    check(lambda params, x: {"y": params["w"][params["at"]] * x}, params, (2,))
    with pytest.raises(GradcheckError, match=r"(?s)input 0\[0\].*sign is flipped"):
        check(lambda params, x: wrong(params["w"]) * x, params, (2,), library=jax)


def affine(x, w, b):
    return x @ w + b, (x, w)


def affine_backward(grad, cache, total=lambda grad: grad.sum(0)):
    return grad @ cache[1].T, cache[0].T @ grad, total(grad)


def test_a_numpy_pair():
    check((affine, affine_backward), (2, 3), (3, 4), (4,))
    check((lambda x: (float((x * x).sum()), x), lambda grad, x: 2 * grad * x))
    check((lambda x: ((x + 1, x * x), x), lambda grads, x: grads[0] + 2 * x * grads[1]))
    with pytest.raises(GradcheckError, match="averaged"):
        check((affine, functools.partial(affine_backward, total=lambda grad: grad.mean(0))), (2, 3), (3, 4), np.ones(4))


@pytest.mark.parametrize("total", [lambda grad: grad, lambda grad: grad.sum(0, keepdims=True), np.sum])
def test_nothing_mends_the_shape_of_a_numpy_gradient(total):
    with pytest.raises(GradcheckError, match=r"input 2 has shape .* but that input has shape \(4,\)"):
        check((affine, functools.partial(affine_backward, total=total)), (2, 3), (3, 4), (4,))


def test_a_numpy_pair_with_labels_settings_randomness_and_writes():
    def forward(x, labels, settings):
        settings["calls"] = settings["calls"] + 1
        mask = np.random.rand(*x.shape) < 0.8
        x *= mask
        return x[np.arange(2), labels], (mask, labels)

    def backward(grad, cache):
        return np.eye(3)[cache[1]] * grad[:, None] * cache[0]

    settings, stream = {"calls": np.zeros(1)}, np.random.get_state()[1].copy()
    check((forward, backward), (2, 3), np.array([2, 0]), settings)
    assert settings["calls"] == 0 and (np.random.get_state()[1] == stream).all()
    check((affine, affine_backward), tensors((2, 3), requires_grad=False), (3, 4), (4,))


def test_a_malformed_pair_is_named():
    with pytest.raises(TypeError, match=r"\(out, cache\)"):
        check((np.exp, lambda grad, out: grad * out), (2,))
    with pytest.raises(GradcheckError, match="each of 3 inputs, not 2"):
        check((affine, lambda grad, cache: affine_backward(grad, cache)[:2]), (2, 3), (3, 4), (4,))
    with pytest.raises(GradcheckError, match="no gradient arrives"):
        check((lambda x: (x, None), lambda grad, cache: None), (2,))
    with pytest.raises(ValueError, match="order must be 1"):
        check((affine, affine_backward), order=2)
    with pytest.raises(TypeError, match="pair"):
        check(np.exp, library=np)


def test_no_library_is_imported_for_the_caller():
    code = """
import sys, pytest
from microtorch.testing import check_gradients
check_gradients(lambda x: x.sin(), examples=2)
with pytest.raises(ValueError, match="imported first"):
    check_gradients(lambda x: x, library="jax")
assert not {"torch", "jax"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
