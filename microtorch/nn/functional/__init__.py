"""The maths of layers and losses, as functions that hold no state."""

import typing as _typing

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
from microtorch.unsupported import refusing as _refusing

if not _typing.TYPE_CHECKING:
    __getattr__ = _refusing(__name__)
