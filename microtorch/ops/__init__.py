"""Every op, beside its derivative, one file for each family. A file's `__all__` becomes `microtorch.NAME`."""

from microtorch.ops.arithmetic import *
from microtorch.ops.compare import *
from microtorch.ops.contraction import *
from microtorch.ops.elementwise import *
from microtorch.ops.gathering import *
from microtorch.ops.joining import *
from microtorch.ops.layouts import *
from microtorch.ops.linalg import *
from microtorch.ops.ordering import *
from microtorch.ops.products import *
from microtorch.ops.reductions import *
from microtorch.ops.scattering import *
from microtorch.ops.searching import *
from microtorch.ops.selection import *
from microtorch.ops.shaping import *
from microtorch.ops.special import *
from microtorch.ops.statistics import *
