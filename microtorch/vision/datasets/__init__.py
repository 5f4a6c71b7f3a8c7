"""Image data sets. They use torchvision's folders and files, so one download serves both libraries."""

from microtorch.compat import unsupported as _unsupported
from microtorch.vision.datasets.cifar import *
from microtorch.vision.datasets.fakedata import *
from microtorch.vision.datasets.folder import *
from microtorch.vision.datasets.mnist import *
from microtorch.vision.datasets.vision import *

_unsupported.explain_missing_names(__name__)
