"""Tell apples from pears by yellowness and symmetry: first with gradients derived by hand, then with autograd.

This retrains the classifier of an introductory article on stochastic gradient descent. On the article's own data
(--data article), it prints the article's figures beside ours.
"""

from dataclasses import dataclass

import common
import fruit_data
import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import microtorch as torch
from microtorch import nn

# Weights are always in the order (w1, w2, bias), for the score z = w1 * yellowness + w2 * symmetry + bias.
HAND_START = np.array([0.49671415, -0.1382643, 0.64768854])
HAND_END = np.array([0.87991625, -1.14098372, 0.22355905])
MODEL_START = [-0.4148, -0.5838, 0.5448]

# What the article's file gives after 10,000 steps: source, weights, last loss, accuracy.
REFERENCE = {
    "by hand": ("article", HAND_END, None, 0.925),
    "MSELoss": ("article", np.array([5.4915, -8.2156, -1.1130]), 0.0393013, 0.957),
    "BCELoss": ("PyTorch 2.13", np.array([8.8824, -13.3242, -1.9972]), 0.1076886, 0.962),
}


@dataclass
class Run:
    """The weights that training ended at, and the loss at each step."""

    weights: np.ndarray
    losses: list[float]


def score(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return z for one row, or for each of many."""
    return x @ weights[:2] + weights[2]


def accuracy(weights: np.ndarray, x: np.ndarray, y: np.ndarray) -> float:
    """Return the share of rows that the rule sigmoid(z) > 0.5, which is z > 0, gets right."""
    return float(np.mean((score(weights, x) > 0) == y))


# Part 1: one row at a time, by hand


def log_loss(weights: np.ndarray, x: np.ndarray, y: np.ndarray) -> float:
    """Return the mean of -y log(p) - (1 - y) log(1 - p). With p = sigmoid(z), that is log(1 + e^z) - y z."""
    z = score(weights, x)
    return float(np.mean(np.logaddexp(0, z) - y * z))


def gradient_by_hand(weights: np.ndarray, row: np.ndarray, label: float) -> np.ndarray:
    """Differentiate one row's log loss: dloss/dz = sigmoid(z) - y, and dz/dweights = (x1, x2, 1)."""
    sigmoid = (1 + np.tanh(score(weights, row) / 2)) / 2  # 1 / (1 + e^-z), in a form that cannot overflow
    return (sigmoid - label) * np.append(row, 1)


def gradient_by_autograd(weights: np.ndarray, row: np.ndarray, label: float, device: str) -> np.ndarray:
    """Get the same gradient with no calculus: compute the loss, and call backward."""
    w = torch.tensor(weights, device=device, requires_grad=True)
    z = torch.tensor(row, device=device) @ w[:2] + w[2]
    loss = nn.functional.binary_cross_entropy_with_logits(z, torch.tensor(label, dtype=z.dtype, device=device))
    loss.backward()
    assert w.grad is not None
    return w.grad.cpu().numpy()


def train_by_hand(x: np.ndarray, y: np.ndarray, steps: int, device: str) -> tuple[Run, float]:
    """Step downhill on one random row at a time. Also return the most that autograd's gradient ever differed by."""
    random = np.random.RandomState(0)
    weights, losses, largest_gap = HAND_START, [], 0.0
    for _ in trange(steps, desc="by hand", leave=False, disable=None):
        i = random.randint(len(x))
        gradient = gradient_by_hand(weights, x[i], y[i])
        gap = np.abs(gradient - gradient_by_autograd(weights, x[i], y[i], device)).max()
        largest_gap = np.maximum(largest_gap, gap)
        losses.append(log_loss(weights, x, y))
        weights = weights - 0.001 * gradient
    return Run(weights, losses), largest_gap


# Part 2: every row at once, as in PyTorch


def train_model(
    x: np.ndarray, y: np.ndarray, loss_function: nn.Module, steps: int, device: str, compiled: bool = False
) -> Run:
    """Train a one-neuron network from the article's starting weights."""
    inputs = torch.tensor(x, dtype=torch.float32, device=device)
    targets = torch.tensor(y, dtype=torch.float32, device=device).reshape(-1, 1)

    model = nn.Sequential(nn.Linear(2, out_features=1), nn.Sigmoid())
    model.load_state_dict({"0.weight": torch.tensor([MODEL_START[:2]]), "0.bias": torch.tensor(MODEL_START[2:])})
    model.to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def train_step() -> float:
        loss = loss_function(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    step = torch.compile(train_step) if compiled else train_step
    losses = [step() for _ in trange(steps, desc=type(loss_function).__name__, leave=False, disable=None)]

    weight, bias = (parameter.detach().cpu().numpy() for parameter in model.parameters())
    return Run(np.append(weight, bias), losses)


def held_out_accuracy(
    x: np.ndarray, y: np.ndarray, loss_function: nn.Module, steps: int, device: str, compiled: bool = False
) -> float:
    """Train afresh on four fifths of the rows, and test on the fifth that training never saw."""
    test, train = np.split(np.random.RandomState(0).permutation(len(x)), [len(x) // 5])
    run = train_model(x[train], y[train], loss_function, steps, device, compiled)
    return accuracy(run.weights, x[test], y[test])


# The report


def print_comparison(name: str, run: Run, x: np.ndarray, y: np.ndarray, with_reference: bool) -> None:
    """Print a run's figures, and perhaps the reference's below them."""
    print(f"  {name:<14}{'w1':>10}{'w2':>10}{'bias':>10}{'loss':>10}{'accuracy':>10}")
    ours = ("this run", run.weights, run.losses[-1], accuracy(run.weights, x, y))
    for source, (w1, w2, bias), loss, right in [ours, REFERENCE[name]] if with_reference else [ours]:
        loss_text = "-" if loss is None else f"{loss:.5f}"
        print(f"    {source:<12} {w1:9.4f} {w2:9.4f} {bias:9.4f} {loss_text:>9} {right:9.1%}")


def print_errata(x: np.ndarray, y: np.ndarray) -> None:
    """Explain the article's three slips."""
    rounded, real = np.mean(score(HAND_END, x).round() == y), accuracy(HAND_END, x, y)
    print("\nErrata in the article")
    print("  1. It seeds NumPy with 62, but its starting weights are those of seed 42.")
    print(
        f"  2. Its 92.5% rounds z itself. On these rows that gets {rounded:.1%}, but sigmoid(z) > 0.5 gets {real:.1%}."
    )
    print('  3. Its "test loss" is the training loss: it holds out no rows.')


def draw(runs: dict[str, Run], x: np.ndarray, y: np.ndarray, title: str) -> Figure:
    """Draw each run's decision boundary over the fruit, and its loss curve."""
    figure = Figure(figsize=(11, 5.2), dpi=130, layout="constrained")
    figure.suptitle(title, parse_math=False)
    plane, curves = figure.subplots(1, 2)
    plane.scatter(*x[y == 0].T, s=12, color="#d1495b", alpha=0.6, linewidths=0, label="class 0")
    plane.scatter(
        *x[y == 1].T, s=14, color="#d9a400", alpha=0.7, linewidths=0, marker="^", label="class 1 (likely pears)"
    )
    corners = np.stack(np.meshgrid(plane.get_xlim(), plane.get_ylim()), axis=-1)
    for (name, run), color, style in zip(runs.items(), ["#666666", "#0072b2", "#009e73"], [":", "-", "--"]):
        z = score(run.weights, corners)
        plane.contour(corners[..., 0], corners[..., 1], z, levels=[0], colors=color, linestyles=style, linewidths=2)
        label = f"{name}: {accuracy(run.weights, x, y):.1%} right"
        curves.plot(range(1, len(run.losses) + 1), run.losses, style, color=color, linewidth=2, label=label)
    plane.set(title="Decision boundaries, where sigmoid(z) = 0.5", xlabel="yellowness", ylabel="symmetry")
    curves.set(title="Training loss", xlabel="step", ylabel="log loss, or squared error for MSELoss", ylim=(0, None))
    curves.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=5, frameon=False, markerscale=2)
    return figure


def main(argv: list[str] | None = None) -> None:
    """Run the whole lesson."""
    parser = common.make_parser(__doc__, steps=10_000, plot="apples_pears.png")
    parser.add_argument(
        "--data",
        default="generated",
        help='"generated" (the default), "article" (a download), or a CSV file with yellowness, symmetry and target',
    )
    parser.add_argument("--compile", action="store_true", help="compile the training step (needs Numba)")
    options = common.parse_options(parser, argv)
    steps, device = options.steps, options.device
    try:
        x, y = fruit_data.load(options.data)
    except fruit_data.DataError as error:
        common.refuse(f"--data {options.data}", error)

    is_articles = fruit_data.is_articles(x, y)
    title = f"{len(x):,} generated fruit" if options.data == "generated" else f"{len(x):,} rows from {options.data}"
    print("Retraining a beginners' tutorial's classifier: one neuron that tells apples from pears by two measurements.")
    print(f"{title}; {steps:,} steps a run on {device}.")
    if is_articles:
        print("This is the data of that tutorial article. The figures under ours are for its 10,000 steps.")

    print("\nPart 1: log loss, one random row a step, gradients by hand")
    by_hand, largest_gap = train_by_hand(x, y, steps, device)
    print_comparison("by hand", by_hand, x, y, is_articles)
    print(f"  At every step, autograd's gradient was within {largest_gap:.1e} of the one by hand.")
    if is_articles:
        print("  The article picks rows with no seed, so reruns differ by a few hundredths. On 92.5%, see erratum 2.")

    print("\nPart 2: Linear and Sigmoid, every row at each step, gradients by autograd")
    runs = {"by hand": by_hand}
    loss_functions = {"MSELoss": nn.MSELoss(), "BCELoss": nn.BCELoss()}
    for name, loss_function in loss_functions.items():
        runs[name] = train_model(x, y, loss_function, steps, device, options.compile)
        print_comparison(name, runs[name], x, y, is_articles)

    print(f"\nHeld-out accuracy: trained afresh without {len(x) // 5:,} of the rows, then tested on those")
    for name, loss_function in loss_functions.items():
        print(f"  {name}: {held_out_accuracy(x, y, loss_function, steps, device, options.compile):.1%}")
    if is_articles:
        print_errata(x, y)

    common.save_picture(draw(runs, x, y, title), options.plot)
    print(f"\nSaved the decision boundaries and loss curves in {options.plot}")
    print("Next: docs/tour.md shows how backward() works, and docs/checking-gradients.md tests your own derivatives.")


if __name__ == "__main__":
    main()
