"""Limited-memory BFGS: steps that use the curvature seen in recent gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from microtorch.extensions.grad_mode import enable_grad, no_grad
from microtorch.ops import cat
from microtorch.optim.line_search import Trial, strong_wolfe
from microtorch.optim.optimizer import Group, Optimizer, Params, require_nonnegative
from microtorch.tensors import Tensor

State = dict[str, Any]


class LBFGS(Optimizer):
    """A quasi-Newton method for small, full-batch problems. It takes all parameters as one vector."""

    _mt_needs = ("lr", "max_iter", "history_size")
    _mt_ignored_hooks: ClassVar = {"_numel": "step", "_gather_flat_grad": "step", "_add_grad": "step"}

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        require_nonnegative(lr=lr)
        settings = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, settings)
        self._mt_only_group()

    def _mt_only_group(self) -> Group:
        group, *others = self.param_groups
        if others:
            raise ValueError("LBFGS takes all parameters as one vector, so give it one parameter group")
        if group["history_size"] < 1:
            raise ValueError(f"history_size must be at least 1, not {group['history_size']}")
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f'line_search_fn must be None or "strong_wolfe", not {group["line_search_fn"]!r}')
        return group

    @no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:
        """Make up to `max_iter` moves. `closure` must clear the gradients, call `backward()` and return the loss."""
        group = self._mt_only_group()
        params, tolerance = group["params"], group["tolerance_change"]
        state = self.state[params[0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)

        evaluations_end = state["func_evals"] + group["max_eval"]
        first_loss, grad = _evaluate(closure, params, state)
        loss = float(first_loss)
        for iteration in range(1, group["max_iter"] + 1):
            if grad.abs().max() <= group["tolerance_grad"]:
                break
            direction, length = _plan_move(state, group, grad, loss)
            if grad.dot(direction) > -tolerance:  # no longer downhill
                break
            before = loss
            if group["line_search_fn"] is None:
                _add(params, direction * length)
                if iteration == group["max_iter"]:
                    break
                new_loss, grad = _evaluate(closure, params, state)
                loss = float(new_loss)
            else:
                here = Trial(0, loss, grad, grad.dot(direction))
                state["t"], loss, grad, _ = _search(closure, params, state, here, evaluations_end - state["func_evals"])
            is_stalled = (direction * state["t"]).abs().max() <= tolerance or abs(loss - before) < tolerance
            if state["func_evals"] >= evaluations_end or is_stalled:
                break
        return first_loss


def _add(params: list[Tensor], move: Tensor) -> None:
    for param, part in zip(params, move.split([param.numel() for param in params])):
        param.add_(part.view_as(param))


def _search(closure: Callable[[], Any], params: list[Tensor], state: State, here: Trial, budget: int) -> Trial:
    """Move along the planned direction as far as a line search says."""
    direction, start = state["d"], [param.clone() for param in params]

    def attempt(length: Any) -> Trial:
        _add(params, direction * length)
        loss, grad = _evaluate(closure, params, state)
        for param, values in zip(params, start):
            param.copy_(values)
        return Trial(length, float(loss), grad, grad.dot(direction))

    best = strong_wolfe(attempt, here, state["t"], direction.abs().max(), budget)
    _add(params, direction * best.length)
    return best


def _evaluate(closure: Callable[[], Any], params: list[Tensor], state: State) -> tuple[Any, Tensor]:
    """The loss, and all gradients as one vector."""
    with enable_grad():
        loss = closure()
    if loss is None:
        raise TypeError("the closure of LBFGS must return the loss")
    state["func_evals"] += 1
    return loss, cat(
        [param.new_zeros(param.numel()) if param.grad is None else param.grad.flatten() for param in params]
    )


def _plan_move(state: State, group: Group, grad: Tensor, loss: float) -> tuple[Tensor, Any]:
    """The direction and length of the next move. `state` keeps them under PyTorch's names, so checkpoints fit both."""
    if state["n_iter"] == 0:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        direction, length = -grad, min(1.0, 1 / grad.abs().sum()) * group["lr"]
    else:
        _remember(state, state["d"] * state["t"], grad - state["prev_flat_grad"], group["history_size"])
        direction, length = _times_inverse_hessian(state, -grad, group["history_size"]), group["lr"]
    state.update(n_iter=state["n_iter"] + 1, d=direction, t=length, prev_flat_grad=grad, prev_loss=loss)
    return direction, length


def _remember(state: State, move: Tensor, grad_change: Tensor, history_size: int) -> None:
    """Add the last move to the history, if the loss curved upwards along it."""
    curvature = grad_change.dot(move)
    if curvature > 1e-10:
        for name, newest in (("old_stps", move), ("old_dirs", grad_change), ("ro", 1 / curvature)):
            state[name] = [*state[name], newest][-history_size:]
        state["H_diag"] = curvature / grad_change.dot(grad_change)


def _times_inverse_hessian(state: State, vector: Tensor, history_size: int) -> Tensor:
    """The two-loop recursion: algorithm 7.4 in Nocedal and Wright's Numerical Optimization."""
    history = list(zip(state["old_stps"], state["old_dirs"], state["ro"]))
    alphas: list[Any] = []
    for move, grad_change, rho in reversed(history):
        alphas.insert(0, move.dot(vector) * rho)
        vector = vector - grad_change * alphas[0]
    vector = vector * state["H_diag"]
    for (move, grad_change, rho), alpha in zip(history, alphas):
        vector = vector + move * (alpha - grad_change.dot(vector) * rho)
    state["al"] = alphas + [None] * (history_size - len(alphas))
    return vector
