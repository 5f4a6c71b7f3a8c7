"""Fit the four rates of a predator-prey model to noisy counts, and say how well the counts pin them down.

The solver is a plain Python loop, and autograd differentiates through it. L-BFGS finds the likeliest rates, the
inverse of the Hessian gives their error bars, and the Jacobian carries those over to the curves.
"""

import common
from matplotlib.figure import Figure

import microtorch as torch
from microtorch import Tensor

NAMES = ("prey births", "prey eaten", "predator deaths", "predator births")
TRUTH = (1.1, 0.5, 0.8, 0.25)
START = (5.0, 1.5)  # prey and predators, in thousands
STEP, STEPS = 0.25, 40  # years, and how many of them the solver takes
NOISE = 0.1  # the standard deviation of a count's logarithm


def solve(rates: Tensor) -> Tensor:
    """Return the logarithms of both populations after each step of the classical Runge-Kutta method."""
    growth, meeting = torch.stack([rates[0], -rates[2]]), torch.stack([-rates[1], rates[3]])

    def slope(logs: Tensor) -> Tensor:
        return growth + meeting * logs.exp().flip(0)  # Lotka and Volterra's equations

    state, path = rates.new_tensor(START).log(), []
    for _ in range(STEPS):
        k1 = slope(state)
        k2 = slope(state + STEP / 2 * k1)
        k3 = slope(state + STEP / 2 * k2)
        k4 = slope(state + STEP * k3)
        state = state + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path.append(state)
    return torch.stack(path)


def misfit(rates: Tensor, observed: Tensor) -> Tensor:
    """Return the negative log-likelihood, but for a constant."""
    return ((solve(rates) - observed) / NOISE).square().sum() / 2


def fit(observed: Tensor, steps: int) -> Tensor:
    """Return the likeliest rates. Searching among their logarithms keeps them positive."""
    logs = observed.new_tensor([1.0, 0.4, 1.0, 0.4]).log().requires_grad_()
    optimizer = torch.optim.LBFGS([logs], max_iter=steps, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = misfit(logs.exp(), observed)
        loss.backward()
        return loss

    optimizer.step(closure)
    return logs.detach().exp()


def draw(observed: Tensor, path: Tensor, spread: Tensor, rates: Tensor, errors: Tensor) -> Figure:
    """Draw the counts with the fitted curves, and the rates beside the true ones."""
    figure = Figure(figsize=(11, 4.4), dpi=130, layout="constrained")
    figure.suptitle("A predator-prey model, fitted through its solver. Bands and bars span two standard errors")
    curves, bars = figure.subplots(1, 2, width_ratios=[5, 2])
    years = STEP * torch.arange(1, STEPS + 1)
    for at, (name, colour) in enumerate([("prey", "#0072b2"), ("predators", "#d1495b")]):
        low, high = ((path[:, at] + side * spread[:, at]).exp() for side in (-2, 2))
        curves.fill_between(years, low, high, color=colour, alpha=0.25, linewidth=0)
        curves.plot(years, path[:, at].exp(), color=colour, label=name)
        curves.plot(years, observed[:, at].exp(), ".", color=colour)
    curves.set(xlabel="years", ylabel="thousands")
    curves.legend(frameon=False)
    truth = torch.tensor(TRUTH)
    bars.axvline(0, color="#888888")
    bars.errorbar(100 * (rates / truth - 1), NAMES, xerr=200 * errors / truth, fmt="o", color="#333333", capsize=4)
    bars.set(xlabel="fitted rate, in % above the true one", ylim=(3.5, -0.5))
    return figure


def main(argv: list[str] | None = None) -> None:
    """Make up counts from known rates, and recover those."""
    parser = common.make_parser(__doc__, steps=50, plot="fit_ode.png")
    parser.add_argument("--seed", type=int, default=0, help="picks the noise (default: 0)")
    options = common.parse_options(parser, argv)
    common.set_seed(options.seed)

    exact = solve(torch.tensor(TRUTH, dtype=torch.float64, device=options.device))
    observed = exact + NOISE * torch.randn_like(exact)
    rates = fit(observed, options.steps)
    hessian = torch.func.hessian(misfit)(rates, observed)
    if not torch.linalg.eigvalsh(hessian)[0] > 0:
        common.refuse(f"--steps {options.steps}", "the fit has not reached a minimum, so it has no error bars")
    covariance = torch.linalg.inv(hessian)
    errors = covariance.diagonal().sqrt()
    for name, rate, error, truth in zip(NAMES, rates.tolist(), errors.tolist(), TRUTH):
        print(f"{name:16} {rate:.3f} +- {error:.3f}   (truly {truth})")

    jacobian = torch.func.jacfwd(solve)(rates)
    spread = ((jacobian @ covariance) * jacobian).sum(-1).sqrt()
    common.save_picture(draw(*(one.cpu() for one in (observed, solve(rates), spread, rates, errors))), options.plot)
    print(f"Saved the curves and the error bars in {options.plot}")


if __name__ == "__main__":
    main()
