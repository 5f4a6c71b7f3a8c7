"""Optimizers: rules for changing parameters, given their gradients."""

from microtorch.optim.optimizer import Optimizer as Optimizer
from microtorch.optim.sgd import SGD as SGD
