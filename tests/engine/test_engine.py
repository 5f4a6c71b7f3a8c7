"""What the engine promises beyond single ops: depth, memory, threads, and never a wrong gradient."""

import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import microtorch as torch
from microtorch import nn
from microtorch.engine.graph import Node


@pytest.fixture
def no_cycle_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def live_nodes():
    return sum(issubclass(type(item), Node) for item in gc.get_objects())


def leaf(values, device="cpu"):
    return torch.tensor(values, requires_grad=True, device=device)


def test_a_chain_of_a_million_ops_differentiates_and_is_freed(no_cycle_collector):
    before = live_nodes()
    x = y = leaf(1.0)
    for _ in range(1_000_000):
        y = y + x
    y.backward()
    assert x.grad.item() == 1_000_001
    del x, y
    assert live_nodes() == before


@pytest.mark.parametrize("link", [torch.sin, lambda y: y[...], lambda y: torch.stack([y, y])[0], lambda y: y.mul_(1)])
def test_long_chains_of_each_kind_of_node_are_freed_without_a_backward_pass(link, no_cycle_collector):
    before = live_nodes()
    y = leaf([1.0]) * 1
    for _ in range(40_000):
        y = link(y)
    del y
    assert live_nodes() == before


def test_keeping_every_loss_costs_no_more_than_the_losses(no_cycle_collector):
    model = nn.Sequential(*[layer for _ in range(10) for layer in (nn.Linear(32, 32), nn.Tanh())])
    optimizer, x, losses = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), torch.randn(64, 32), []

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            losses.append(nn.MSELoss()(model(x), x) + model(x).pow(2).mean())
            losses[-1].backward()
            optimizer.step()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        start = train(20)
        growth = train(200) - start
    finally:
        tracemalloc.stop()
    assert growth / 200 < 3000  # bytes a step; one activation alone is 8,192


def test_recorded_gradients_and_hooks_leave_no_cycles(no_cycle_collector):
    x = leaf([1.0, 2.0])
    hidden = x.exp()
    hidden.retain_grad()
    hidden.register_hook(lambda grad: grad)
    (hidden * x).sum().backward(create_graph=True)
    model = nn.Sequential(nn.Linear(2, 2))
    references = [weakref.ref(item) for item in (x, hidden, model, model[0].weight)]
    del x, hidden, model
    assert [reference() for reference in references] == [None] * 4


def test_only_what_the_rules_name_is_saved():
    constant, hidden = torch.ones(100), leaf([1.0] * 100) * 2
    reference = weakref.ref(hidden._array)
    product = hidden * constant  # the rule for `hidden` needs only `constant`
    del hidden
    assert reference() is None and product.requires_grad


def test_no_grad_belongs_to_its_thread():
    x, seen = leaf([1.0]), []
    with torch.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((x * 2).requires_grad)
    assert seen == [True, False]


def test_threads_differentiate_at_the_same_time():
    results = {}

    def work(scale):
        x = leaf(np.ones(20_000))
        for _ in range(100):
            (x * scale).log().exp().sum().backward()
        results[scale] = x.grad[0].item()

    threads = [threading.Thread(target=work, args=(scale,)) for scale in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == pytest.approx({1: 100, 2: 200, 3: 300})


def test_gradient_modes_as_calls_blocks_and_decorators():
    @torch.no_grad
    def items():
        yield torch.is_grad_enabled()
        yield torch.is_grad_enabled()

    assert [(inside, torch.is_grad_enabled()) for inside in items()] == [(False, True)] * 2
    assert torch.set_grad_enabled(False)(torch.is_grad_enabled)() is False
    assert torch.is_grad_enabled()
    with torch.set_grad_enabled(False):
        assert not torch.is_grad_enabled()
    torch.set_grad_enabled(False)
    assert not torch.is_grad_enabled()
    torch.set_grad_enabled(True)


CHANGES = {
    "operator": lambda t: t.__iadd__(1),
    "item": lambda t: t.__setitem__(0, 5.0),
    "view": lambda t: t[1:].zero_(),
    "detached": lambda t: t.detach().mul_(2),
    "random": lambda t: t.detach().normal_(),
    "unrecorded": torch.no_grad()(lambda t: t.copy_(torch.ones(2))),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("use", [torch.sin, lambda t: t @ t, torch.exp, nn.GELU(), torch.Tensor.relu_])
def test_changing_a_saved_value_makes_backward_raise(use, change, device):
    x = leaf([1.0, 2.0], device)
    hidden = x + 1
    result = use(hidden)
    loss = result.sum()
    CHANGES[change](result if use is torch.exp else hidden)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert x.grad is None


def test_an_optimizer_step_or_a_load_invalidates_an_old_graph():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for change in (optimizer.step, lambda: model.load_state_dict(model.state_dict())):
        loss = model(torch.ones(2))
        loss.backward(retain_graph=True)
        change()
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_changing_an_index_cannot_misroute_a_gradient(device):
    x, index = leaf([1.0, 2.0], device), torch.tensor([0], device=device)
    picked = x[index]
    index += 1
    picked.backward()
    assert x.grad.tolist() == [1, 0]


def test_a_failed_pass_stores_no_gradient():
    old = leaf([1.0])
    broken = old.exp()
    broken += 1
    new = leaf([1.0])
    with pytest.raises(RuntimeError):
        (broken + new).backward()
    assert new.grad is None and old.grad is None


def test_grad_through_a_freed_graph_raises_rather_than_dropping_a_term():
    x = leaf([2.0])
    square = x * x
    square.backward()
    with pytest.raises(RuntimeError, match="second time"):
        torch.autograd.grad(square + x, x)


def test_grad_runs_and_frees_only_what_lies_between_output_and_input():
    x = leaf([2.0])
    hidden = x.exp()
    torch.autograd.grad(hidden * hidden, hidden)
    hidden.backward()
    assert x.grad.item() == pytest.approx(np.exp(2))


def test_backward_into_chosen_inputs():
    a, b = leaf([2.0]), leaf([3.0])
    (a * b).backward(inputs=[a])
    assert a.grad.item() == 3 and b.grad is None


def test_freezing_and_thawing_a_leaf_keeps_its_graph_and_hooks():
    x = leaf([1.0])
    x.register_hook(lambda grad: grad * 10)
    y = x * 2
    x.requires_grad_(False).requires_grad_(True)
    y.backward()
    assert x.grad.item() == 20


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_hook_may_change_its_gradient_in_place(create_graph):
    a, b = leaf([1.0]), leaf([1.0])
    b.register_hook(lambda grad: grad.mul_(5))
    (a + b).backward(create_graph=create_graph)
    assert (a.grad.item(), b.grad.item()) == (1, 5)


def test_reading_and_writing_row_by_row_allocates_in_proportion(monkeypatch):
    from microtorch.arrays import kernels

    allocated, full = [], kernels.full
    monkeypatch.setattr(kernels, "full", lambda *args: (allocated.append((result := full(*args)).size), result)[1])
    x, out = leaf(np.ones((300, 10))), torch.zeros(300, 10, dtype=torch.float64)
    for row in range(300):
        out[row] = x[row] * row
        out[row] += x[row]
    out.sum().backward()
    assert x.grad[:, 0].tolist() == list(range(1, 301))
    assert sum(allocated) < 10 * x.numel()


def test_read_only_arrays_can_be_read_but_not_written():
    array = np.ones(2, np.float32)
    array.flags.writeable = False
    x = torch.FloatTensor(array)
    assert (x * leaf([2.0])).sum().item() == 4
    with pytest.raises(RuntimeError, match="read-only"):
        x += 1


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: torch.ones(2, 3) + torch.ones(2), r"\[2, 3\] and \[2\].*unsqueeze"),
        (lambda: torch.ones(2, 3) @ torch.ones(2, 3), r"\[2, 3\] and \[2, 3\].*\.T"),
        (lambda: nn.Linear(2, 1)(torch.ones(4, 3)), r"\[4, 3\].*in_features"),
        (lambda: nn.Linear(2, 1)(torch.ones(2).double()), r"float64 and float32.*\.float\(\)"),
        (lambda: nn.Linear(2, 1)(np.ones(2)), r"ndarray.*with torch\.tensor"),
        (lambda: (leaf([1.0, 2.0]) * 2).backward(), r"\[2\].*\.sum\(\)"),
        (lambda: leaf([1.0]).add_(1), r"leaf.*no_grad"),
        (lambda: nn.BCELoss()(torch.ones(3, 1), torch.ones(3)), r"\[3\].*\[3, 1\].*squeeze"),
    ],
)
def test_messages_name_the_cause_and_a_remedy(misuse, words):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=words):
        misuse()
