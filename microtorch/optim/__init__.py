"""Optimizers: rules for changing parameters, given their gradients."""

from microtorch.compat import unsupported as _unsupported
from microtorch.optim import lr_scheduler as lr_scheduler
from microtorch.optim.adaptive import *
from microtorch.optim.lbfgs import LBFGS as LBFGS
from microtorch.optim.optimizer import Optimizer as Optimizer
from microtorch.optim.sgd import SGD as SGD

_unsupported.explain_missing_names(__name__)
