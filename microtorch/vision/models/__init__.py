"""Image classifiers, with torchvision's keys and initial weights."""

from microtorch.compat import unsupported as _unsupported
from microtorch.vision.models.resnet import *

_unsupported.explain_missing_names(__name__)
