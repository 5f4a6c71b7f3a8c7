"""Layers, losses and the `Module` that they are built on."""

from microtorch.nn import functional as functional
from microtorch.nn.modules.activations import *
from microtorch.nn.modules.containers import *
from microtorch.nn.modules.linear import *
from microtorch.nn.modules.losses import *
from microtorch.nn.modules.module import Module as Module
from microtorch.nn.parameter import Parameter as Parameter
