"""What the examples share: their options, one-line refusals, and saving the picture."""

import argparse
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NoReturn

from matplotlib.figure import Figure

import microtorch as torch


def refuse(option: str, cause: object) -> NoReturn:
    """Stop with one line that names the option at fault, and no traceback."""
    sys.exit(" ".join(f"error: {option}: {cause}".splitlines()))


def make_parser(description: str | None, *, steps: int, plot: str) -> argparse.ArgumentParser:
    """Return a parser of the options that every example takes, with these defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", help='"cpu" (the default) or "cuda"')
    parser.add_argument("--steps", type=int, default=steps, help="training steps (default: %(default)s)")
    parser.add_argument("--plot", default=plot, metavar="PATH", help="the picture (default: %(default)s)")
    return parser


def parse_options(parser: argparse.ArgumentParser, argv: list[str] | None) -> argparse.Namespace:
    """Read the command line, and try the shared options now rather than after training."""
    options = parser.parse_args(argv)
    if options.steps < 1:
        sys.exit(f"error: --steps must be at least 1, not {options.steps}")
    try:
        torch.zeros(1).to(options.device)
    except (RuntimeError, AssertionError) as error:
        refuse(f"--device {options.device}", error)
    save_picture(Figure(figsize=(1, 1)), options.plot, rehearse=True)
    return options


def set_seed(seed: int) -> None:
    """Make the run repeatable."""
    try:
        torch.manual_seed(seed)
    except ValueError as error:
        refuse("--seed", error)


def save_picture(figure: Figure, path: str, *, rehearse: bool = False) -> None:
    """Write the figure in the format of the path's suffix, or as PNG. A rehearsal writes to a temporary file."""
    picture_format = Path(path).suffix[1:] or "png"
    try:
        if rehearse:
            with tempfile.TemporaryFile(dir=Path(path).parent) as scratch:
                figure.savefig(scratch, format=picture_format)
        else:
            with warnings.catch_warnings():
                # A character that the font lacks shows as a box; a warning for each would bury the results.
                warnings.filterwarnings("ignore", "Glyph .* missing from font")
                figure.savefig(path, format=picture_format)
    except OSError as error:
        refuse(f"--plot {path}", error.strerror)
    except (ValueError, RuntimeError) as error:
        refuse(f"--plot {path}", error)


def printable(text: str) -> str:
    """Replace what a terminal would obey or an SVG file cannot hold: control codes and non-characters."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\N{REPLACEMENT CHARACTER}", text)
