"""The part of torchvision that most programs use. The script runner serves it as `torchvision`."""

from microtorch.compat import unsupported as _unsupported
from microtorch.vision import datasets as datasets
from microtorch.vision import io as io
from microtorch.vision import models as models
from microtorch.vision import transforms as transforms
from microtorch.vision import tv_tensors as tv_tensors
from microtorch.vision import utils as utils

__version__ = "0.28.0"  # the torchvision that is followed

_unsupported.explain_missing_names(__name__)
