"""Computing gradients, and checking them."""

from microtorch import unsupported as _unsupported
from microtorch.autograd import functional as functional
from microtorch.autograd.anomaly import detect_anomaly as detect_anomaly
from microtorch.autograd.anomaly import set_detect_anomaly as set_detect_anomaly
from microtorch.autograd.checks import gradcheck as gradcheck
from microtorch.autograd.checks import gradgradcheck as gradgradcheck
from microtorch.autograd.diagnosis import GradcheckError as GradcheckError
from microtorch.autograd.function import Function as Function
from microtorch.autograd.variable import Variable as Variable
from microtorch.engine.differentiate import backward as backward
from microtorch.engine.differentiate import grad as grad
from microtorch.engine.grad_mode import enable_grad as enable_grad
from microtorch.engine.grad_mode import no_grad as no_grad
from microtorch.engine.grad_mode import set_grad_enabled as set_grad_enabled
from microtorch.engine.op import op as op

_unsupported.explain_missing_names(__name__)
