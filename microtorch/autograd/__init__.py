"""Computing gradients, and checking them."""

from microtorch.autograd.checks import gradcheck as gradcheck
from microtorch.autograd.checks import gradgradcheck as gradgradcheck
from microtorch.autograd.diagnosis import GradcheckError as GradcheckError
from microtorch.engine.differentiate import backward as backward
from microtorch.engine.differentiate import grad as grad
from microtorch.engine.grad_mode import *
