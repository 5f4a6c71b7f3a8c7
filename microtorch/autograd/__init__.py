"""Computing gradients, and checking them."""

from microtorch.autograd import functional as functional
from microtorch.autograd.anomaly import detect_anomaly as detect_anomaly
from microtorch.autograd.anomaly import set_detect_anomaly as set_detect_anomaly
from microtorch.autograd.custom_op import op as op
from microtorch.autograd.function import Function as Function
from microtorch.compat import profiler as profiler
from microtorch.compat import unsupported as _unsupported
from microtorch.compat.variable import Variable as Variable
from microtorch.extensions.differentiate import backward as backward
from microtorch.extensions.differentiate import grad as grad
from microtorch.extensions.grad_mode import enable_grad as enable_grad
from microtorch.extensions.grad_mode import no_grad as no_grad
from microtorch.extensions.grad_mode import set_grad_enabled as set_grad_enabled
from microtorch.testing.checks import gradcheck as gradcheck
from microtorch.testing.checks import gradgradcheck as gradgradcheck
from microtorch.testing.diagnosis import GradcheckError as GradcheckError

_unsupported.explain_missing_names(__name__)
