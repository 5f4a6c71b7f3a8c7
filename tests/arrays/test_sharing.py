"""Work that is cut into pieces and shared among threads gives what it gives whole, whatever the threads do."""

import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import threadpoolctl
from both import assert_same, outcome
from compiling import both_ways, in_new_thread

import microtorch
from microtorch.arrays import threads

EXPRESSIONS = """x.softmax(1); x.log_softmax(-1); x.softmax(0)
F.gelu(x); F.gelu(x, approximate="tanh"); F.silu(x); x.relu()
F.leaky_relu(x); F.layer_norm(x, (9, 11), x[0, 0], x[0, 1]); F.batch_norm(x, None, None, x[0, :, 0, 0], None, True)
F.batch_norm(m, None, None, None, m[0], True); F.cross_entropy(m, torch.arange(40) % 7); F.max_pool2d(x, 3, 2, 1)
F.max_pool1d(m[None].mT, 40); m.T @ m; m @ m.T; m @ m[0]; m[:, 0] @ m; x @ x.mT; x[:1] @ x[:, :1].mT; m[:3, :9] @ x
x @ m[:11]; x.sum((0, 2, 3)); m.sum(0); m.mean(); F.conv2d(x, x[:4, :, :3, :2], x[0, 0, 0, :4], 2, 1)
F.group_norm(x, 5, x[0, :, 0, 0], x[1, :, 0, 0]); F.group_norm(x[:1], 5, x[0, :, 0, 0]); F.elu(x); F.softplus(x)
F.interpolate(x, (13, 7), mode="bilinear"); F.interpolate(x, scale_factor=2); x.permute(0, 3, 1, 2).log_softmax(1)
F.conv2d(x, x[:4, :, :1, :1]); F.scaled_dot_product_attention(x, x, x)""".replace("\n", "; ").split("; ")


def value_and_gradients(library, expression):
    x, m = (library.randn(shape, dtype=library.float64, requires_grad=True) for shape in [(6, 5, 9, 11), (40, 12)])
    out = eval(expression, {"torch": library, "F": library.nn.functional, "x": x, "m": m})
    loss = (out * library.randn(out.shape, dtype=out.dtype)).sum()
    return out.detach(), library.autograd.grad(loss, [x, m], materialize_grads=True, allow_unused=True)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_ops_in_pieces(expression, torch, many_threads):
    got, want = (outcome(one, lambda one=one: value_and_gradients(one, expression)) for one in (microtorch, torch))
    assert isinstance(want, list)
    assert_same(got, want, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop", "Adadelta", "SGD"])
def test_updates_in_pieces(name, torch, many_threads, monkeypatch):
    monkeypatch.setattr("microtorch.optim.packing._LARGEST_PACKED", 0)

    def train(library):
        params = [library.randn(30, 7, requires_grad=True), library.randn(7, 30).T.requires_grad_()]
        optimizer = getattr(library.optim, name)(
            params, 0.1, weight_decay=0.1, **{"momentum": 0.5} if name == "SGD" else {}
        )
        for _ in range(3):
            optimizer.zero_grad()
            (params[0] * params[1]).square().sum().backward()
            optimizer.step()
        return [param.detach() for param in params]

    assert_same(*(outcome(one, lambda one=one: train(one)) for one in (microtorch, torch)), rtol=1e-4, atol=1e-5)


def training(wrap):
    nn = microtorch.nn
    model = nn.Sequential(
        *(nn.Conv2d(2, 6, 3, padding=1, bias=False), nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(120, 40), nn.LayerNorm(40), nn.GELU(), nn.Linear(40, 5)),
    )
    optimizer = microtorch.optim.SGD(model.parameters(), 0.05, momentum=0.9)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return [step(microtorch.randn(12, 2, 8, 10), microtorch.randint(5, (12,))) for _ in range(12)]


def test_a_compiled_step_is_shared_recomputed_and_repeats_exactly(many_threads, monkeypatch):
    from microtorch.compiler.codegen import recomputing, team

    monkeypatch.setattr(recomputing, "LARGE", 100)
    rounds = team.team().board[team._ROUND]
    assert both_ways(training).share > 0.5
    assert team.team().board[team._ROUND] > rounds + 100 and team.team().size == 3
    runs = [in_new_thread(lambda: (microtorch.manual_seed(1), training(microtorch.compile))[1]) for _ in range(3)]
    assert runs[0] == runs[1] == runs[2]


def test_pieces_come_back_in_order_from_several_threads(many_threads):
    def slow(piece):
        time.sleep(0.02 if piece % 3 else 0.04)
        return piece, threading.get_ident()

    found = threads.each(slow, range(9))
    assert [piece for piece, _ in found] == list(range(9)) and len({thread for _, thread in found}) == 3
    microtorch.set_num_threads(1)
    assert {thread for _, thread in threads.each(slow, range(3))} == {threading.get_ident()}


def test_an_error_in_a_piece_is_raised_and_blas_gets_its_threads_back(many_threads):
    before = threadpoolctl.threadpool_info()
    with pytest.raises(ZeroDivisionError):
        threads.each(lambda piece: 1 / (piece - 5), range(9))
    assert threadpoolctl.threadpool_info() == before and microtorch.get_num_threads() == 3


def test_users_threads_share_the_helpers(many_threads):
    x, found = microtorch.randn(60, 60), []
    workers = [threading.Thread(target=lambda: found.extend((x @ x).softmax(1) for _ in range(20))) for _ in range(4)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    assert len(found) == 80 and all(one.equal(found[0]) for one in found) and microtorch.get_num_threads() == 3


FORKING = """
import os, microtorch as torch
from microtorch.arrays import threads
threads.CORES = 2
threads.take_over_products()
torch.set_num_threads(2)
x = torch.randn(700, 700)
work = lambda: (x @ x).softmax(1).amax().item()
compiled = torch.compile(work)
wanted = [(work(), compiled()) for _ in range(6)][-1]
if os.fork() == 0:
    same = all((work(), compiled()) == wanted for _ in range(5))
    os._exit(0 if same and len(__import__("threading").enumerate()) == 3 else 1)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_starts_helpers_of_its_own():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=120)


def test_processes_on_one_machine_divide_its_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(threads, "CORES", 8)
    monkeypatch.setattr(threads, "_numpy_blas", list)
    monkeypatch.setattr(threads, "cores", threads._Cores())
    threads.share_among(3)
    assert microtorch.get_num_threads() == 2
    with pytest.warns(UserWarning, match="cannot reach"):
        microtorch.set_num_threads(5)
    threads.share_among(3)
    assert microtorch.get_num_threads() == 5


@pytest.mark.parametrize("dtype, top", [("int64", 9), ("int64", 2**40), ("int32", 2**15), ("float16", 3)])
def test_large_products_that_blas_lacks_are_exact(dtype, top):
    a, b = (np.random.default_rng(0).integers(-top, top, shape).astype(dtype) for shape in [(600, 90), (90, 520)])
    np.testing.assert_array_equal((microtorch.tensor(a) @ microtorch.tensor(b)).numpy(), a @ b, strict=True)
