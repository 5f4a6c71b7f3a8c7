"""Switches and questions that PyTorch programs open with. None of them changes anything here."""

from microtorch.backends import cudnn as cudnn
from microtorch.backends import mps as mps
