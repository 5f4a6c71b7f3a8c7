"""The transforms as functions. None of them is random."""

from microtorch.compat import unsupported as _unsupported
from microtorch.vision.transforms.functional.conversion import *
from microtorch.vision.transforms.functional.cropping import *
from microtorch.vision.transforms.functional.pixels import *
from microtorch.vision.transforms.functional.resampling import *

_unsupported.explain_missing_names(__name__)
