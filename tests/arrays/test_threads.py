"""The gradient mode belongs to a thread, as in PyTorch, and the number of BLAS threads is what we say it is."""

import asyncio
import contextvars
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import microtorch
from microtorch.arrays import threads


@pytest.fixture(params=["microtorch", "torch"])
def library(request):
    return pytest.importorskip(request.param)


def records(library):
    return (library.ones(1, requires_grad=True) * 2).requires_grad


def in_a_thread_that_inherits(function):
    """Free-threaded Python, and `-X thread_inherit_context=1`, start every thread like this."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, function).result()


def in_a_pool(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def through_asyncio(function):
    return asyncio.run(asyncio.to_thread(function))


each_way = pytest.mark.parametrize("elsewhere", [in_a_thread_that_inherits, in_a_pool, through_asyncio])


@each_way
@pytest.mark.parametrize("switch", ["no_grad", "inference_mode"])
def test_a_new_thread_records(library, switch, elsewhere):
    with getattr(library, switch)():
        assert elsewhere(lambda: records(library))
        assert not records(library)


@each_way
def test_a_thread_started_by_a_hook_records_and_works_on_tensors(library, elsewhere):
    x, seen = library.ones(1, requires_grad=True), []

    def work():
        with pytest.raises(TypeError):
            library.tanh(np.ones(1))  # only a derivative rule may give an op an array
        return records(library)

    x.register_hook(lambda grad: seen.extend([elsewhere(work), records(library)]))
    x.sum().backward()
    assert seen == [True, False]


def test_another_thread_cannot_switch_this_one(library):
    thread = threading.Thread(target=library.set_grad_enabled, args=(False,))
    thread.start()
    thread.join()
    assert records(library)


def test_a_task_made_under_no_grad_and_run_after_it_records(library):
    async def task():
        return records(library)

    async def main():
        with library.no_grad():
            later = asyncio.create_task(task())
        return await later

    assert asyncio.run(main())


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("mode", [False, True])
def test_a_hook_that_switches_and_raises_leaves_the_mode_as_it_was(library, mode, create_graph):
    def hook(grad):
        assert library.is_grad_enabled() == create_graph
        library.set_grad_enabled(not mode)
        raise KeyError("from the hook")

    x = library.ones(1, requires_grad=True)
    x.register_hook(hook)
    loss = (x * x).sum()
    with library.set_grad_enabled(mode):
        with pytest.raises(KeyError):
            library.autograd.grad(loss, x, create_graph=create_graph)
        assert library.is_grad_enabled() == mode


@pytest.mark.filterwarnings("ignore:.*runs eagerly")
def test_tracing_a_function_that_leaves_a_block_open_does_not_open_another():
    pytest.importorskip("numba")
    block = microtorch.no_grad()

    @microtorch.compile
    def step(x):
        result = x * 2
        block.__enter__()
        return result

    for _ in range(6):
        assert step(microtorch.ones(1, requires_grad=True)).requires_grad
        assert not microtorch.is_grad_enabled()
        block.__exit__()
        assert microtorch.is_grad_enabled()


def test_a_mean_keeps_its_dtype_in_another_thread():
    x = microtorch.ones(8)
    assert in_a_pool(lambda: microtorch.nn.functional.mse_loss(x, 2 * x)).dtype is microtorch.float32


@pytest.fixture
def reachable_blas():
    if not threadpoolctl.ThreadpoolController().select(user_api="blas").info():
        pytest.skip("threadpoolctl cannot reach this BLAS")


@pytest.mark.filterwarnings("error")
def test_the_number_of_threads_is_set_and_read(reachable_blas):
    with threadpoolctl.threadpool_limits(1):
        microtorch.set_num_threads(np.int64(2))
        assert microtorch.get_num_threads() == 2
        assert 2 in [library["num_threads"] for library in threadpoolctl.threadpool_info()]
    assert microtorch.get_num_threads() == 1


def test_the_threads_of_scipys_blas_are_not_counted(reachable_blas):
    pytest.importorskip("scipy")
    code = "import microtorch as t; t.set_num_threads(1); import scipy.linalg; print(t.get_num_threads())"
    settings = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=settings) == "1\n"


@pytest.mark.parametrize("cause", ["Accelerate", "no BLAS"])
def test_a_blas_out_of_reach_gives_a_warning_and_our_threads_still_obey(cause, monkeypatch):
    name = "accelerate" if cause == "Accelerate" else "blas"
    monkeypatch.setattr(np, "show_config", lambda mode: {"Build Dependencies": {"blas": {"name": name}}})
    monkeypatch.setattr(threads, "_numpy_blas", threads._numpy_blas.__wrapped__)
    monkeypatch.setattr(threads, "cores", threads._Cores())
    if cause == "no BLAS":
        monkeypatch.setattr(threadpoolctl.ThreadpoolController, "_load_libraries", lambda self: None)
    with pytest.warns(UserWarning, match="cannot reach NumPy's matrix products") as warned:
        microtorch.set_num_threads(2)
    assert warned[0].filename == __file__ and microtorch.get_num_threads() == 2
