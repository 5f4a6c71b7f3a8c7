"""Long sums of large numbers, in every layout, against the same computation in a wider dtype."""

import math

import numpy as np
import pytest

import microtorch as torch
import microtorch.nn.functional as F

# At least a million elements each, made from a flat array
LAYOUTS = {
    "tall": lambda flat: flat[:1_200_000].reshape(-1, 3),
    "tall, prime": lambda flat: flat[: 3 * 400_009].reshape(-1, 3),
    "wide": lambda flat: flat[:1_200_000].reshape(3, -1),
    "transposed": lambda flat: flat[:1_200_000].reshape(-1, 3).T,
    "with gaps": lambda flat: flat[:2_400_000].reshape(-1, 6)[:, ::2],
    "images": lambda flat: flat[:1_200_000].reshape(-1, 3, 5, 4),
    "channels last": lambda flat: flat[:1_200_000].reshape(-1, 5, 4, 3).permute(0, 3, 1, 2),
    "expanded": lambda flat: flat[:3].expand(400_000, 3),
}
# Each takes a tensor, and all its dimensions but the one of size 3
REDUCTIONS = {
    "sum": lambda x, dims: x.sum(dims),
    "sum of all": lambda x, dims: x.sum(),
    "mean": lambda x, dims: x.mean(dims),
    "var": lambda x, dims: x.var(dims),
    "std": lambda x, dims: x.std(dims),
    "norm": lambda x, dims: x.norm(2, dims),
    "1-norm": lambda x, dims: x.norm(1, dims),
    "logsumexp": lambda x, dims: (x - 2000).logsumexp(dims),
    "softmax": lambda x, dims: ((x - 2000) / 16).softmax(dims[0]),
    "log_softmax": lambda x, dims: (x - 2000).log_softmax(dims[0]),
    "cumsum": lambda x, dims: x.cumsum(dims[0]),
    "einsum": lambda x, dims: torch.einsum("a...->...", x.movedim(dims[0], 0)),
    "mse_loss": lambda x, dims: F.mse_loss(x, torch.zeros_like(x)),
    "l1_loss": lambda x, dims: F.l1_loss(x, torch.zeros_like(x)),
    "broadcast gradient": lambda x, dims: gradient(lambda row: x * row, x.sum(dims, keepdim=True), x),
    "expand's gradient": lambda x, dims: gradient(lambda row: row.expand(x.shape), x.sum(dims, keepdim=True), x),
}


def years(device="cpu", dtype=torch.float32):
    return torch.from_numpy(np.random.default_rng(0).random(2_400_000, "f4") * 20 + 2000).to(device, dtype)


def gradient(function, like, incoming):
    leaf = torch.ones_like(like, requires_grad=True)
    return torch.autograd.grad(function(leaf), leaf, incoming)[0]


def long_dims(x):
    return tuple(dim for dim, size in enumerate(x.shape) if size != 3)


def assert_accurate(got, exact, rtol=1e-6, atol=0):
    np.testing.assert_allclose(got.numpy(force=True), exact.numpy(force=True), rtol, atol)


def compiled(function):
    pytest.importorskip("numba")

    def call(x):
        step = torch.compile(function)
        results = [step(x) for _ in range(5)]
        assert torch.compiler.source(step)
        return results[-1]

    return call


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_in_float32(name, layout, device):
    x, exact = (LAYOUTS[layout](years(device, dtype)) for dtype in (torch.float32, torch.float64))
    assert_accurate(REDUCTIONS[name](x, long_dims(x)), REDUCTIONS[name](exact, long_dims(x)))


@pytest.mark.parametrize("layout", ["tall, prime", "wide", "channels last"])
@pytest.mark.parametrize("name", ["sum", "sum of all", "std", "softmax", "mse_loss", "broadcast gradient"])
def test_compiled_reductions(name, layout):
    x, exact = (LAYOUTS[layout](years("cpu", dtype)) for dtype in (torch.float32, torch.float64))
    reduce, dims = REDUCTIONS[name], long_dims(x)
    assert_accurate(compiled(lambda x: reduce(x, dims))(x), reduce(exact, dims))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums_in_float64_against_exact_ones(layout, device):
    x = LAYOUTS[layout](years(device, torch.float64) / 3)
    columns = x.movedim(x.shape.index(3), 0).reshape(3, -1).tolist()
    np.testing.assert_allclose(x.sum(long_dims(x)).tolist(), list(map(math.fsum, columns)), 2e-15)


@pytest.mark.parametrize("length", [1, 31, 128, 129, 256, 257, 1000, 1024, 1025, 4099, 70_001])
@pytest.mark.parametrize("shape", ["n", "n 1", "1 n", "n 3", "3 n", "2 n 3", "n 2 3", "n 3 2 2"])
def test_each_way_to_sum_counts_every_term_once(length, shape, device):
    sizes = [length if size == "n" else int(size) for size in shape.split()]
    whole = np.random.default_rng(0).integers(-9, 9, sizes)
    for dims in [(shape.split().index("n"),), tuple(dim for dim in range(len(sizes)) if dim != 1)]:
        for keepdim in (False, True):
            x = torch.tensor(whole, dtype=torch.float32, device=device)
            for laid_out in (x, x.permute(*reversed(range(x.ndim))).contiguous().permute(*reversed(range(x.ndim)))):
                assert laid_out.sum(dims, keepdim).tolist() == whole.sum(dims, keepdims=keepdim).tolist()


@pytest.mark.parametrize("layout", ["tall", "wide", "transposed"])
def test_running_products(layout, device):
    x = LAYOUTS[layout](1 + (years(device) - 2010) * 1e-5)
    (dim,) = long_dims(x)
    assert_accurate(x.cumprod(dim), x.double().cumprod(dim))
    assert_accurate(x.prod(dim), x.double().prod(dim))


def with_gradients(layer, x):
    x = x.detach().requires_grad_()
    out = layer.to(x.device, x.dtype)(x)
    out.backward((x.detach() - 2000) ** 2 / 64)
    return [out, x.grad, *(parameter.grad for parameter in layer.parameters()), *layer.buffers()]


@pytest.mark.parametrize(
    ("make", "layout"),
    [
        (lambda: torch.nn.BatchNorm1d(3), "tall"),
        (lambda: torch.nn.BatchNorm2d(3), "images"),
        (lambda: torch.nn.BatchNorm2d(3), "channels last"),
        (lambda: torch.nn.LayerNorm(400_000), "wide"),
        (lambda: torch.nn.LayerNorm(400_000), "transposed"),
    ],
)
def test_normalisation_and_its_gradients(make, layout, device):
    got, exact = (with_gradients(make(), LAYOUTS[layout](years(device, dtype))) for dtype in (torch.float32, float))
    for one, wide in zip(got, exact):
        assert_accurate(one, wide, rtol=0, atol=3e-6 * wide.abs().max().item())


@pytest.mark.parametrize("make", [lambda: torch.nn.Conv2d(3, 3, 1), lambda: torch.nn.ConvTranspose2d(3, 3, 1)])
def test_a_convolutions_gradients_over_many_images(make, device):
    got, exact = (with_gradients(make(), LAYOUTS["images"](years(device, dtype))) for dtype in (torch.float32, float))
    assert_accurate(got[2], exact[2], rtol=2e-6)
    assert_accurate(got[3], exact[3])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("length", [3, 300, 1000, 100_003])
def test_equal_values_have_no_spread_at_all(length, dtype, device):
    rows = torch.tensor([[1234.567], [40000.1], [0.3]], dtype=dtype, device=device).repeat(1, length)
    assert not rows.std(1).any() and not rows.T.contiguous().var(0).any()
    assert not F.layer_norm(rows, (length,)).any() and not F.batch_norm(rows.T, None, None, training=True).any()


@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_the_spread_of_values_whose_squares_do_not_fit(scale, device):
    assert torch.tensor([scale, 3 * scale], device=device).std().item() == pytest.approx(
        2**0.5 * scale, rel=1e-6, abs=0
    )


@pytest.mark.parametrize(
    "expression",
    [
        "x.mean()", "x.mean(0)", "x.std(0)", "x.var()", "(x / 1024).sum(0)", "x.norm()", "x.log_softmax(0)",
        "x.softmax(0)", "x.logsumexp(0)", "(x / 1024).cumsum(0)", "(x * 1024) / 100_000", "(x / 1024) * 1e6",
        "(x / 1024).T @ x", "torch.addcmul(x, x * 256, x * 256, value=1e-4)", "F.mse_loss(x, -x)", "F.l1_loss(x, -x)",
        "F.huber_loss(x, -x)", "F.binary_cross_entropy(x / 4, x / 4)", "F.binary_cross_entropy_with_logits(x, x / 4)",
        "F.cross_entropy(x, zeros)", "F.cross_entropy(x, zeros, x[0])", "F.nll_loss(x, zeros)",
        "F.cross_entropy(x.T, zeros[:3])", "F.avg_pool2d(x.view(1, 300, -1), (300, 1000))",
        "F.adaptive_avg_pool2d(x.view(1, 300, -1), 1)", "F.batch_norm(x, None, None, training=True)",
        "F.scaled_dot_product_attention(x[:4] * 256, x * 256, x)", "x[:1].index_add(0, zeros, x / 1024)",
        "gradient(lambda w: F.embedding(zeros, w), x[:2], x / 1024)",
        "gradient(lambda w: (x * w).mean(), x, x.new_tensor(1024))",
        "gradient(lambda w: F.conv1d(x[..., None] / 1024, w), x[:3, :, None], x[..., None])",
        "gradient(lambda q: F.scaled_dot_product_attention(q, x[:64], x[:64] * 8), x[:4], x[:4])",
    ],
)  # fmt: skip
def test_float16_accumulates_in_float32(expression, device):
    x = (torch.rand(100_000, 3, device=device) + 1).half()
    scope = {"torch": torch, "F": F, "gradient": gradient, "zeros": torch.zeros(len(x), device=device).long()}
    got, exact = (eval(expression, scope | {"x": x.to(dtype)}) for dtype in (torch.float16, torch.float64))
    assert got.dtype is torch.float16
    assert_accurate(got, exact, rtol=2e-3, atol=1e-7)
