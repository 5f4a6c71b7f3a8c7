"""Linear algebra on matrices, or on batches of them in the last two dimensions."""

from microtorch.arrays.linalg import LinAlgError as LinAlgError
from microtorch.compat import unsupported as _unsupported
from microtorch.linalg.decompositions import *
from microtorch.linalg.norms import *
from microtorch.linalg.products import *
from microtorch.linalg.solvers import *

_unsupported.explain_missing_names(__name__)
