"""Computing gradients, and checking them."""

import typing as _typing

from microtorch.autograd.checks import gradcheck as gradcheck
from microtorch.autograd.checks import gradgradcheck as gradgradcheck
from microtorch.autograd.diagnosis import GradcheckError as GradcheckError
from microtorch.autograd.function import Function as Function
from microtorch.autograd.variable import Variable as Variable
from microtorch.engine.differentiate import backward as backward
from microtorch.engine.differentiate import grad as grad
from microtorch.engine.grad_mode import *
from microtorch.unsupported import refusing as _refusing

if not _typing.TYPE_CHECKING:
    __getattr__ = _refusing(__name__)
