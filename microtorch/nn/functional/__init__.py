"""The maths of layers and losses, as functions that hold no state."""

from microtorch.nn.functional.activations import *
from microtorch.nn.functional.affine import *
from microtorch.nn.functional.class_losses import *
from microtorch.nn.functional.losses import *
