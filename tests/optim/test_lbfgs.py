"""L-BFGS takes PyTorch's steps and keeps PyTorch's state."""

import pytest
from both import assert_same, outcome, plain

import microtorch
from microtorch.optim.lbfgs import LBFGS


def problem(library, device="cpu", **settings):
    """An optimizer on a smooth convex loss, its closure and its parameters. One parameter gets no gradient."""
    library.manual_seed(0)
    shapes = [(20, 3), (20, 2), (3, 2), (), (2,)]
    x, y, *params = (library.randn(shape, dtype=library.float64).to(device) for shape in shapes)
    weight, bias, _ = (param.requires_grad_() for param in params)
    optimizer = (LBFGS if library is microtorch else library.optim.LBFGS)(params, **settings)

    def closure():
        optimizer.zero_grad()
        loss = (x @ weight + bias - y).square().add(1).sqrt().mean() + 0.1 * weight.square().sum()
        loss.backward()
        return loss

    return optimizer, closure, params


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"lr": 0.3, "max_iter": 4, "history_size": 2},
        {"max_iter": 1},
        {"max_eval": 3},
        {"tolerance_grad": 1e-2},
        {"tolerance_change": 1e-3},
    ],
    ids=str,
)
def test_steps_and_state_follow_pytorch(settings, torch, device):
    def run(library, device):
        optimizer, closure, params = problem(library, device, **settings)
        losses = [optimizer.step(closure) for _ in range(3)]
        saved = optimizer.state_dict()
        return losses, params, dict(sorted(saved["state"][0].items())), saved["param_groups"]

    got, want = outcome(microtorch, lambda: run(microtorch, device)), outcome(torch, lambda: run(torch, "cpu"))
    assert_same(got, want, rtol=1e-6, atol=1e-9)


def converted(value, library):
    if isinstance(value, dict):
        return {key: converted(item, library) for key, item in value.items()}
    if isinstance(value, list):
        return [converted(item, library) for item in value]
    return library.tensor(value.numpy()) if hasattr(value, "numpy") else value


def test_either_library_resumes_the_other(torch):
    for source, target in ((microtorch, torch), (torch, microtorch)):
        first, first_closure, first_params = problem(source, max_iter=3)
        second, second_closure, second_params = problem(target)
        first.step(first_closure)
        second.load_state_dict(converted(first.state_dict(), target))
        for new, old in zip(second_params, first_params):
            new.data.copy_(converted(old.detach(), target))
        first.step(first_closure)
        second.step(second_closure)
        assert_same(plain(second_params), plain(first_params), rtol=1e-9, atol=1e-12)


def test_refusals():
    a, b = (microtorch.ones(1, requires_grad=True) for _ in range(2))
    with pytest.raises(RuntimeError, match="strong_wolfe"):
        LBFGS([a], line_search_fn="armijo")
    with pytest.raises(ValueError, match="one parameter group"):
        LBFGS([{"params": a}, {"params": b}])
    with pytest.raises(ValueError, match="history_size"):
        LBFGS([a], history_size=0)
    with pytest.raises(TypeError, match="return the loss"):
        LBFGS([a]).step(lambda: a.sum().backward())
