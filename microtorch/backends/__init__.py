"""Switches and questions that PyTorch programs open with. None of them changes anything here."""

from microtorch import unsupported as _unsupported
from microtorch.backends import cuda as cuda
from microtorch.backends import cudnn as cudnn
from microtorch.backends import mps as mps

_unsupported.explain_missing_names(__name__)
