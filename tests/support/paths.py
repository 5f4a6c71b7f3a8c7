"""Where things are in the checkout."""

from pathlib import Path

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]
FIXTURES, PARITY, FAKE_CUPY = SUPPORT / "fixtures", SUPPORT / "parity", SUPPORT / "fake_cupy"
