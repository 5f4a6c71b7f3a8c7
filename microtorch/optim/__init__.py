"""Optimizers: rules for changing parameters, given their gradients."""

import typing as _typing

from microtorch.optim import lr_scheduler as lr_scheduler
from microtorch.optim.adaptive import *
from microtorch.optim.lbfgs import LBFGS as LBFGS
from microtorch.optim.optimizer import Optimizer as Optimizer
from microtorch.optim.sgd import SGD as SGD
from microtorch.unsupported import refusing as _refusing

if not _typing.TYPE_CHECKING:
    __getattr__ = _refusing(__name__)
