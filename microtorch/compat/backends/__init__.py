"""Switches and questions that PyTorch programs open with. None of them changes anything here."""

from microtorch.compat import unsupported as _unsupported
from microtorch.compat.backends import cuda as cuda
from microtorch.compat.backends import cudnn as cudnn
from microtorch.compat.backends import mps as mps

_unsupported.explain_missing_names(__name__)
