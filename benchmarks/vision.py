"""An epoch of a 784-128-10 MLP on Fashion-MNIST, loading included, beside PyTorch with torchvision.

python benchmarks/vision.py DATA, where DATA/FashionMNIST/raw holds the data set. `--download` fetches it.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from racing import race
from workloads import Step


def import_torchvision(torch: Any) -> Any:
    try:
        return importlib.import_module("torchvision")
    except RuntimeError:  # beside a CPU build of PyTorch its compiled part does not load, and it asks for these
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou) -> Tensor")
        for name in [name for name in sys.modules if name.startswith("torchvision.")]:
            del sys.modules[name]
        return importlib.import_module("torchvision")


def epochs(library: str, args: argparse.Namespace) -> Step:
    """A function that trains for one epoch, and returns its mean loss."""
    torch = importlib.import_module(library)
    vision = import_torchvision(torch) if library == "torch" else importlib.import_module("microtorch.vision")
    if args.threads:
        torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    nn, transforms = torch.nn, vision.transforms
    augmentation = [transforms.RandomCrop(28, padding=2), transforms.RandomHorizontalFlip()] * args.augment
    transform = transforms.Compose([*augmentation, transforms.ToTensor(), transforms.Normalize((0.286,), (0.353,))])
    data = vision.datasets.FashionMNIST(args.data, transform=transform)
    loader = torch.utils.data.DataLoader(data, args.batch, shuffle=True)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    criterion, optimizer = nn.CrossEntropyLoss(), torch.optim.SGD(model.parameters(), lr=0.01)

    def epoch() -> float:
        total = 0.0
        for images, labels in loader:
            optimizer.zero_grad()
            loss = criterion(model(images), labels)
            loss.backward()
            optimizer.step()
            total += loss.item()
        return total / len(loader)

    return epoch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the root folder of the data set")
    parser.add_argument("--download", action="store_true")
    parser.add_argument("--augment", action="store_true", help="also crop and flip at random")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--threads", type=int, help="by default, each library's own choice")
    parser.add_argument("--rounds", type=int, default=3, help="timed epochs, after those that compare the losses")
    args = parser.parse_args()
    if importlib.util.find_spec("torchvision") is None:
        parser.error("torchvision is not installed: run `make reference`")
    if args.download:
        importlib.import_module("microtorch.vision").datasets.FashionMNIST(args.data, download=True)
    rivals: dict[str, Callable[[], Step]] = {name: partial(epochs, name, args) for name in ("microtorch", "torch")}
    ours, theirs = (result.microseconds / 1e6 for result in race(rivals, args.rounds).values())
    print("| microtorch, s an epoch | PyTorch, s an epoch | Speed |\n|---|---|---|")
    print(f"| {ours:.2f} | {theirs:.2f} | **{theirs / ours:.1f}** |")


if __name__ == "__main__":
    main()
