"""The GPU's own random stream, its events, and running out of its memory."""

import copy
import pickle

import cupy
import numpy as np
import pytest

import microtorch as torch
from microtorch import cuda, distributions, nn

N = 40_001
only_fake = pytest.mark.skipif(not hasattr(cupy, "IS_FAKE"), reason="only the fake CuPy counts transfers")


def ones():
    return torch.ones(N, device="cuda")


# Each with its mean and its standard deviation.
ON_THE_DEVICE = {
    "rand": (lambda: torch.rand(N, device="cuda"), 0.5, 12**-0.5),
    "rand of halves": (lambda: torch.rand(N, device="cuda", dtype=torch.float16), 0.5, 12**-0.5),
    "randn": (lambda: torch.randn(N, device="cuda", dtype=torch.float64), 0, 1),
    "randn_like": (lambda: torch.randn_like(ones()), 0, 1),
    "normal": (lambda: torch.normal(3, 2, (N,), device="cuda"), 3, 2),
    "randint": (lambda: torch.randint(-1, 2, (N,), device="cuda"), 0, (2 / 3) ** 0.5),
    "wide randint": (lambda: torch.randint(2**40, (N,), device="cuda"), 2**39, 2**40 * 12**-0.5),
    "randperm": (lambda: torch.randperm(N, device="cuda"), N / 2, N * 12**-0.5),
    "uniform_": (lambda: ones().uniform_(-1, 1), 0, 3**-0.5),
    "random_": (lambda: ones().byte().random_(), 127.5, 256 * 12**-0.5),
    "exponential_": (lambda: ones().exponential_(2), 0.5, 0.5),
    "bernoulli_": (lambda: ones().bernoulli_(0.1), 0.1, 0.3),
    "dropout": (lambda: nn.functional.dropout(ones(), 0.2), 1, 0.5),
}
CHECKING_THEIR_INPUT = {
    "bernoulli": (lambda: torch.bernoulli(ones() / 10), 0.1, 0.3),
    "multinomial": (lambda: torch.multinomial(ones()[:2], N, True), 0.5, 0.5),
    "Poisson": (lambda: distributions.Poisson(ones() * 4).sample(), 4, 2),
    "Gamma": (lambda: distributions.Gamma(ones() * 4, ones()).sample(), 4, 2),
}
DRAWS = ON_THE_DEVICE | CHECKING_THEIR_INPUT


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_has_its_distribution_repeats_and_leaves_the_cpu_alone(name):
    draw, mean, std = DRAWS[name]
    on_cpu, first, second = torch.get_rng_state(), draw(), draw()
    assert first.is_cuda and torch.get_rng_state().equal(on_cpu)
    assert first.double().mean().item() == pytest.approx(mean, abs=0.03 * std)
    assert first.double().std().item() == pytest.approx(std, rel=0.04)
    assert abs(np.corrcoef(first.tolist(), second.tolist())[0, 1]) < 0.03
    cuda.manual_seed(0)
    torch.rand(5)
    assert draw().equal(first)
    torch.manual_seed(1)
    assert not draw().equal(first)


@only_fake
@pytest.mark.parametrize("name", ON_THE_DEVICE)
def test_nothing_travels_for_a_draw(name):
    cupy.transfers.reset()
    ON_THE_DEVICE[name][0]()
    assert cupy.transfers.to_host == cupy.transfers.to_device == 0


def test_states_are_saved_restored_and_forked():
    def draw(**options):
        return torch.rand(3, device="cuda", **options).tolist()

    draw()
    state, want = cuda.get_rng_state(), draw()
    cuda.set_rng_state(state)
    with torch.random.fork_rng():
        assert draw() == want
    assert draw() == want != draw()
    own = torch.Generator("cuda").manual_seed(cuda.initial_seed())
    draw(generator=own)
    for same in (own.clone_state(), copy.deepcopy(own), pickle.loads(pickle.dumps(own)), own):
        assert draw(generator=same) == want
    cuda.set_rng_state(torch.get_rng_state())  # which is what older checkpoints hold for the GPU
    resumed = draw()
    cuda.set_rng_state(torch.get_rng_state())
    assert draw() == resumed
    with pytest.raises(RuntimeError, match="16 bytes"):
        cuda.set_rng_state(state[:3])
    assert torch.randn(0, 2, device="cuda").shape == (0, 2)


def test_vmap_and_the_checker_know_of_the_stream():
    x = torch.ones(2, 50, device="cuda")
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(nn.functional.dropout)(x)
    assert torch.equal(*torch.vmap(nn.functional.dropout, randomness="same")(x))
    state = cuda.get_rng_state()
    torch.testing.check_gradients(nn.functional.dropout, x[:, :3], examples=1)
    assert cuda.get_rng_state().equal(state)


def test_running_out_of_memory_is_a_runtime_error(monkeypatch):
    column = torch.ones(2**21, 1, device="cuda")
    if hasattr(cupy, "IS_FAKE"):
        monkeypatch.setattr(cupy.cuda, "CAPACITY", 2**22)
    size = 2**21 if hasattr(cupy, "IS_FAKE") else 2**42
    for too_large in (lambda: torch.empty(size, device="cuda"), lambda: column + column[: size // 2**21].T):
        with pytest.raises(cuda.OutOfMemoryError, match="CUDA out of memory") as caught:
            too_large()
        assert isinstance(caught.value, RuntimeError) and isinstance(caught.value, cupy.cuda.memory.OutOfMemoryError)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), torch.OutOfMemoryError)
    assert column[:5].sum() == 5


def test_events_time_the_work_between_them():
    start, end, untimed = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True), cuda.Event()
    start.record()
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(end)
    ones().exp()
    end.record()
    end.synchronize()
    assert end.query() and untimed.query() and start.elapsed_time(end) > 0
    untimed.record()
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(untimed)


@only_fake
@pytest.mark.parametrize("shape", [(100, 7), (100_003, 3), (40, 50, 6)])
def test_a_sum_over_leading_dimensions_is_an_accurate_product(shape, monkeypatch):
    x, dims = torch.rand(shape, device="cuda"), tuple(range(len(shape) - 1))
    want = x.cpu().double().sum(dims)
    monkeypatch.delattr(cupy.ndarray, "sum")
    torch.testing.assert_close(x.sum(dims).cpu().double(), want, rtol=1e-6, atol=0)
