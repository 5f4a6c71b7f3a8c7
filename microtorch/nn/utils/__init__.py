"""Helpers for training networks."""

from microtorch.compat import unsupported as _unsupported
from microtorch.nn.utils import rnn as rnn
from microtorch.nn.utils.clip_grad import *
from microtorch.nn.utils.convert_parameters import *

_unsupported.explain_missing_names(__name__)
