"""Loading data, and logging. `tensorboard` needs an extra package, so it has to be imported by name."""

from microtorch.compat import unsupported as _unsupported
from microtorch.utils import data as data

_unsupported.explain_missing_names(__name__)
