"""Layers, losses and the `Module` that they are built on."""

from microtorch.compat import unsupported as _unsupported
from microtorch.nn import functional as functional
from microtorch.nn import init as init
from microtorch.nn import parallel as parallel
from microtorch.nn import utils as utils
from microtorch.nn.modules.activations import *
from microtorch.nn.modules.attention import *
from microtorch.nn.modules.containers import *
from microtorch.nn.modules.convolution import *
from microtorch.nn.modules.decoder import *
from microtorch.nn.modules.dropout import *
from microtorch.nn.modules.embedding import *
from microtorch.nn.modules.lazy import *
from microtorch.nn.modules.linear import *
from microtorch.nn.modules.losses import *
from microtorch.nn.modules.module import Module as Module
from microtorch.nn.modules.normalization import *
from microtorch.nn.modules.pooling import *
from microtorch.nn.modules.recurrent import *
from microtorch.nn.modules.resizing import *
from microtorch.nn.modules.transformer import *
from microtorch.nn.parallel import DataParallel as DataParallel
from microtorch.nn.parameter import Parameter as Parameter
from microtorch.nn.parameter import UninitializedParameter as UninitializedParameter

_unsupported.explain_missing_names(__name__)
