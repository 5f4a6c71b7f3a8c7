"""The maths of layers and losses, as functions that hold no state."""

from microtorch.compat import unsupported as _unsupported
from microtorch.nn.functional.activations import *
from microtorch.nn.functional.affine import *
from microtorch.nn.functional.attention import *
from microtorch.nn.functional.class_losses import *
from microtorch.nn.functional.convolution import *
from microtorch.nn.functional.losses import *
from microtorch.nn.functional.noise import *
from microtorch.nn.functional.normalization import *
from microtorch.nn.functional.padding import *
from microtorch.nn.functional.pooling import *
from microtorch.nn.functional.resizing import *

_unsupported.explain_missing_names(__name__)
