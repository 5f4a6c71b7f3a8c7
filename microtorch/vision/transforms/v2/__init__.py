"""torchvision's newer transforms. Each takes a whole sample, and treats all the images in it alike."""

from microtorch.compat import unsupported as _unsupported
from microtorch.vision.transforms.functional import InterpolationMode as InterpolationMode
from microtorch.vision.transforms.v2 import functional as functional
from microtorch.vision.transforms.v2.containers import *
from microtorch.vision.transforms.v2.geometry import *
from microtorch.vision.transforms.v2.pixels import *
from microtorch.vision.transforms.v2.transform import *

_unsupported.explain_missing_names(__name__)
