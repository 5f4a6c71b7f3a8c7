"""Solve a damped oscillator with a physics-informed network, which sees the equation but never the solution.

The network maps time t to position x. Autograd gives x' and x'', and the loss is how far they are from obeying
x'' + 2 d x' + w^2 x = 0, with x(0) = 1 and x'(0) = 0. Training then differentiates that loss a third time.
"""

import math

import common
from matplotlib.figure import Figure
from tqdm import trange

import microtorch as torch
from microtorch import Tensor, nn

DAMPING = 2.0  # d
FREQUENCY = 20.0  # w: about three swings while t goes from 0 to 1
POINTS = 100  # the times at which training checks the equation


class Oscillator(nn.Module):
    """A guess at x(t) that starts at rest at 1, whatever its weights are."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))

    def forward(self, t: Tensor) -> Tensor:
        """Return x at each time in the column t."""
        release = torch.tanh(FREQUENCY * t) ** 2  # starts at 0 with no slope, and soon nears 1
        return 1 - release + release * self.network(10 * t - 5)  # wide, centred inputs make bends easy to learn


def derivative(y: Tensor, t: Tensor) -> Tensor:
    """Return dy/dt, itself differentiable. Each y depends on its own t alone, so one backward pass gives them all."""
    (slope,) = torch.autograd.grad(y.sum(), t, create_graph=True)
    assert slope is not None
    return slope


def residual(x: Tensor, t: Tensor) -> Tensor:
    """Return the left side of the equation, over w^2 so that it is about as large as x. A solution gives zero."""
    velocity = derivative(x, t)
    acceleration = derivative(velocity, t)
    return (acceleration + 2 * DAMPING * velocity) / FREQUENCY**2 + x


def exact_solution(t: Tensor) -> Tensor:
    """Return x(t) by the textbook formula, which only the report uses."""
    damped = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return torch.exp(-DAMPING * t) * (torch.cos(damped * t) + DAMPING / damped * torch.sin(damped * t))


def train(model: nn.Module, steps: int, device: str) -> list[float]:
    """Push the residual towards zero, and return its mean square at each step."""
    t = torch.linspace(0, 1, POINTS, device=device).unsqueeze(1).requires_grad_()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps)
    losses = []
    for _ in trange(steps, desc="training", leave=False, disable=None):
        loss = residual(model(t), t).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def draw(t: Tensor, x: Tensor, exact: Tensor, losses: list[float], title: str) -> Figure:
    """Draw the network's answer over the exact one, their difference, and the loss curve."""
    figure = Figure(figsize=(11, 5.2), dpi=130, layout="constrained")
    figure.suptitle(title)
    axes = figure.subplot_mosaic([["x", "loss"], ["error", "loss"]], width_ratios=[3, 2], height_ratios=[3, 1])
    axes["x"].plot(t, exact, color="#bbbbbb", linewidth=5, label="exact solution")
    axes["x"].plot(t, x, "--", color="#0072b2", linewidth=2, label="network")
    axes["x"].set(title=f"$x'' + {2 * DAMPING:g}x' + {FREQUENCY**2:g}x = 0$", ylabel="position x")
    axes["x"].legend(frameon=False)
    axes["error"].plot(t, x - exact, color="#d1495b")
    axes["error"].set(xlabel="time t", ylabel="network - exact")
    axes["loss"].semilogy(range(1, len(losses) + 1), losses, color="#0072b2", linewidth=0.8)
    axes["loss"].set(title="Training loss", xlabel="step", ylabel="mean squared residual")
    for panel in axes.values():
        panel.grid(alpha=0.3)
    return figure


def main(argv: list[str] | None = None) -> None:
    """Train, then compare with the exact solution on a grid ten times as fine."""
    parser = common.make_parser(__doc__, steps=5000, plot="pinn.png")
    parser.add_argument("--seed", type=int, default=0, help="picks the starting weights (default: 0)")
    options = common.parse_options(parser, argv)
    common.set_seed(options.seed)

    print(f"A damped oscillator, from its equation at {POINTS} times; {options.steps:,} steps on {options.device}.")
    model = Oscillator().to(options.device)
    losses = train(model, options.steps, options.device)

    t = torch.linspace(0, 1, 10 * POINTS).unsqueeze(1)
    with torch.no_grad():
        x, exact = model(t.to(options.device)).cpu(), exact_solution(t)
    relative, largest = (x - exact).norm() / exact.norm(), (x - exact).abs().max()
    result = f"Error against the exact solution: {relative:.2%} in L2 norm, and at most {largest:.4f} anywhere"
    print(result)

    common.save_picture(draw(t, x, exact, losses, result), options.plot)
    print(f"Saved the solution and the loss curve in {options.plot}")


if __name__ == "__main__":
    main()
