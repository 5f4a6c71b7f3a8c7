"""Transforms of PIL images, and of tensors `[..., C, H, W]`. The random ones draw what torchvision's do."""

from microtorch.compat import unsupported as _unsupported
from microtorch.vision.transforms import functional as functional
from microtorch.vision.transforms.containers import *
from microtorch.vision.transforms.functional import InterpolationMode as InterpolationMode
from microtorch.vision.transforms.geometry import *
from microtorch.vision.transforms.pixels import *

_unsupported.explain_missing_names(__name__)
