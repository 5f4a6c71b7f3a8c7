"""Read handwritten digits with a small convolutional network, and test it on images that it never saw.

The 1,797 images ship with scikit-learn. They are from "Optical Recognition of Handwritten Digits",
by E. Alpaydin and C. Kaynak (1998), in the UCI Machine Learning Repository.
"""

import common
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import microtorch as torch
from microtorch import Tensor, nn

BATCH_SIZE = 64


def load_images(device: str) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """Return (images, labels) to train on, and a random fifth to hold out. The same people wrote both parts."""
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32, device=device).unsqueeze(1)  # (n, 1, 8, 8)
    labels = torch.tensor(digits.target, device=device)
    order = torch.randperm(len(images)).to(device)
    held_out, training = order[: len(order) // 5], order[len(order) // 5 :]
    return (images[training], labels[training]), (images[held_out], labels[held_out])


def make_model() -> nn.Module:
    """Return a network from images to ten scores, one for each digit."""
    return nn.Sequential(
        nn.Conv2d(1, 16, kernel_size=3, padding=1, bias=False),  # 16 channels of 8 x 8
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, padding=1, bias=False),  # 32 channels of 8 x 8
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),  # 32 channels of 4 x 4
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(32 * 4 * 4, 10),
    )


def train(model: nn.Module, images: Tensor, labels: Tensor, steps: int) -> list[float]:
    """Train on random batches, and return the loss at each step."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps)
    losses = []
    for _ in trange(steps, desc="training", leave=False, disable=None):
        batch = torch.randint(len(images), (BATCH_SIZE,)).to(images.device)
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def draw(losses: list[float], images: Tensor, labels: Tensor, probabilities: Tensor, title: str) -> Figure:
    """Draw the loss curve, and the held-out images whose right answer got the least probability."""
    figure = Figure(figsize=(11, 5), dpi=130, layout="constrained")
    figure.suptitle(title)
    grid = figure.add_gridspec(1, 5)
    left, right = figure.add_subfigure(grid[:2]), figure.add_subfigure(grid[2:])
    left.suptitle("Training loss")
    curve = left.subplots()
    curve.semilogy(range(1, len(losses) + 1), losses, color="#0072b2", linewidth=0.8)
    curve.set(xlabel="step", ylabel="cross entropy of the batch")
    curve.grid(alpha=0.3)

    right.suptitle("The hardest held-out images, with mistakes in red")
    hardest_first = probabilities[torch.arange(len(labels)), labels].sort().indices
    for cell, i in zip(right.subplots(3, 5).flat, hardest_first):
        label, guess = int(labels[i]), int(probabilities[i].argmax())
        cell.imshow(images[i, 0].numpy(), cmap="Greys" if guess == label else "Reds")
        cell.set(xticks=[], yticks=[])
        cell.set_xlabel(f"{label}, read as {guess}\n{probabilities[i, guess]:.0%} sure", fontsize=9)
    return figure


def main(argv: list[str] | None = None) -> None:
    """Train, then look at the held-out images once."""
    parser = common.make_parser(__doc__, steps=1000, plot="digits.png")
    parser.add_argument("--seed", type=int, default=0, help="picks the split, weights and batches (default: 0)")
    options = common.parse_options(parser, argv)
    common.set_seed(options.seed)

    (training_images, training_labels), (images, labels) = load_images(options.device)
    print(f"{len(training_images):,} digits (Alpaydin and Kaynak, UCI); {options.steps:,} steps on {options.device}.")
    model = make_model().to(options.device)
    losses = train(model, training_images, training_labels, options.steps)

    model.eval()
    with torch.no_grad():
        probabilities = model(images).softmax(dim=1)
    right = int((probabilities.argmax(dim=1) == labels).sum())
    result = f"Held-out accuracy: {right / len(labels):.1%} ({right} of {len(labels)} images)"
    print(result)

    common.save_picture(draw(losses, images.cpu(), labels.cpu(), probabilities.cpu(), result), options.plot)
    print(f"Saved the loss curve and the hardest images in {options.plot}")


if __name__ == "__main__":
    main()
