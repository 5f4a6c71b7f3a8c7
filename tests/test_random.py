"""One seed gives PyTorch's numbers, through any mix of calls."""

import copy
import io
import pickle

import pytest
from both import assert_same, outcome
from hypothesis import given, settings
from hypothesis import strategies as st

import microtorch

DRAWS = [
    "torch.rand(n, **on)",
    "torch.rand(n, dtype=torch.float64, **on)",
    "torch.rand(n, dtype=torch.float16, **on)",
    "torch.randn(n, **on)",
    "torch.randn(2, n, dtype=torch.float64, **on)",
    "torch.randint(-3, n, (n,), **on)",
    "torch.randint(2**40, (n,), **on)",
    "torch.randperm(n, **on)",
    "torch.empty(n, 2, **on).uniform_(-0.3, 2)",
    "torch.empty(n, 3, **on).T.uniform_()",
    "torch.empty(n, 3, **on).T.normal_(1, 2)",
    "torch.empty(n, 3, **on)[:, 1].normal_()",
    "torch.empty(n, **on).exponential_(2)",
    "torch.empty(n, **on).bernoulli_(0.3)",
    "torch.empty(n, dtype=torch.long, **on).random_()",
    "torch.empty(n, **on).random_(5)",
    "torch.bernoulli(torch.rand(n, 2, **on))",
    "torch.rand_like(torch.empty(n, 2, **on).T)",
    "torch.randn_like(torch.empty(n, 2, **on))",
    "torch.randn_like(torch.empty(n, 2, **on).T)",
    "torch.randint_like(torch.empty(n, **on), 7)",
    "torch.normal(1.0, 2.0, (n,), **on)",
    "torch.normal(torch.arange(n * 1.0, **on), 0.5)",
    "torch.normal(2, torch.ones(n, 2, **on))",
    "torch.normal(torch.ones(n, 2, **on), torch.ones(2, **on) * 3)",
    "torch.multinomial(torch.rand(n + 1, **on), 1)",
    "torch.multinomial(torch.rand(n + 2, 4, **on).T, 1)",
    "torch.multinomial(torch.rand(2, n + 3, **on), 3)",
    "torch.multinomial(torch.rand(2, n + 1, **on), 5, replacement=True)",
    "torch.rand(n, generator=torch.Generator().manual_seed(n), **on)",
    "torch.randn(3, generator=torch.Generator(), **on)",
    "torch.nn.Linear(n + 1, 3, **on).state_dict()",
]
SEEDS = st.sampled_from([0, 1, 42, -7, 2**32 + 5, 2**63 + 1])
SIZES = st.sampled_from([1, 2, 3, 5, 15, 16, 17, 33, 100, 0])


def assert_same_stream(torch, device, seed, calls):
    def run(library, **on):
        library.manual_seed(seed)
        return [eval(code, {"torch": library, "n": n, "on": on}) for code, n in calls], library.rand(2)

    want = outcome(torch, lambda: run(torch))
    assert isinstance(want, list), want
    assert_same(outcome(microtorch, lambda: run(microtorch, device=device)), want, rtol=1e-5, atol=5e-6)


@pytest.mark.parametrize("code", DRAWS)
def test_each_kind_of_draw(code, torch, device):
    assert_same_stream(torch, device, 3, [(code, n) for n in (3, 16, 0, 21, 1)])


@settings(max_examples=100)
@given(SEEDS, st.lists(st.tuples(st.sampled_from(DRAWS), SIZES), max_size=8))
def test_mixed_calls_stay_aligned(torch, seed, calls):
    assert_same_stream(torch, "cpu", seed, calls)


def test_known_values_without_pytorch():
    microtorch.manual_seed(0)
    assert microtorch.rand(2).tolist() == pytest.approx([0.4963, 0.7682], abs=1e-4)
    microtorch.manual_seed(0)
    assert microtorch.randn(2).tolist() == pytest.approx([1.5410, -0.2934], abs=1e-4)


# Saving and restoring the stream


def draws(library, **options):
    return [library.randn(3, dtype=library.float64, **options).tolist(), library.rand(700, **options).tolist()]


@pytest.mark.parametrize(("words", "normals"), [(0, 0), (1, 0), (623, 0), (624, 0), (625, 0), (5, 1), (5, 2)])
def test_states_are_pytorchs(torch, words, normals):
    for library in (torch, microtorch):
        library.manual_seed(2**63 + 5)
        library.rand(words), library.randn(normals)
    ours, theirs = microtorch.get_rng_state(), torch.get_rng_state()
    assert ours.dtype is microtorch.uint8 and ours.tolist() == theirs.tolist()
    want = draws(torch)
    microtorch.manual_seed(1)
    microtorch.set_rng_state(microtorch.from_numpy(theirs.numpy()))
    assert_same(draws(microtorch), want, rtol=1e-12, atol=0)
    assert microtorch.initial_seed() == 2**63 + 5


def test_a_resumed_run_repeats_exactly(device):
    def epoch():
        loader = microtorch.utils.data.DataLoader(microtorch.arange(8.0), 4, shuffle=True, generator=shuffler)
        return [microtorch.nn.functional.dropout(batch.to(device)).tolist() for batch in loader], draws(microtorch)

    shuffler, file = microtorch.Generator().manual_seed(3), io.BytesIO()
    epoch()
    microtorch.save(
        [microtorch.random.get_rng_state(), microtorch.cuda.get_rng_state_all(), shuffler.get_state()], file
    )
    want = epoch()
    cpu, gpus, own = microtorch.load(io.BytesIO(file.getvalue()), map_location=device)
    microtorch.random.set_rng_state(cpu)
    microtorch.cuda.set_rng_state_all(gpus)
    assert shuffler.set_state(own) is shuffler and epoch() == want


def test_the_gpus_state_alone_restores_the_stream():
    state, want = microtorch.cuda.get_rng_state(), draws(microtorch, device="cuda")
    microtorch.cuda.set_rng_state(state)
    assert draws(microtorch, device="cuda") == want


def test_copies_of_a_generator_go_on_alone(torch):
    generator, file = microtorch.Generator().manual_seed(4), io.BytesIO()
    microtorch.randn(1, generator=generator)
    microtorch.save(generator, file)
    copies = [generator.clone_state(), copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    copies.append(microtorch.load(io.BytesIO(file.getvalue()), weights_only=False))
    want = draws(microtorch, generator=generator)
    assert [draws(microtorch, generator=one) for one in copies] == [want] * 4
    theirs = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_same(draws(torch, generator=theirs), want, rtol=1e-12, atol=0)


@pytest.mark.parametrize("enabled", [True, False])
def test_fork_rng(enabled):
    with pytest.raises(KeyError), microtorch.random.fork_rng(devices=[], enabled=enabled):
        inside = draws(microtorch)
        raise KeyError
    assert (draws(microtorch) == inside) is enabled


def test_a_bad_state_changes_nothing():
    state = microtorch.get_rng_state()
    for bad, error in [
        (state.numpy(), TypeError),
        (state.float(), TypeError),
        (state[:16], RuntimeError),
        (state * 0, RuntimeError),
    ]:
        with pytest.raises(error, match="random state"):
            microtorch.set_rng_state(bad)
    assert microtorch.equal(microtorch.get_rng_state(), state)


@pytest.mark.filterwarnings("ignore")
def test_a_compiled_function_reads_and_sets_the_state_at_each_call():
    @microtorch.compile
    def twice():
        state, first = microtorch.get_rng_state(), microtorch.rand(2)
        microtorch.set_rng_state(state)
        return first, microtorch.rand(2)

    results = [[part.tolist() for part in twice()] for _ in range(6)]
    microtorch.manual_seed(0)
    assert results == [[microtorch.rand(2).tolist()] * 2 for _ in range(6)]
