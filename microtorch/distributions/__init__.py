"""Probability distributions, with log-probabilities that gradients flow through."""

from microtorch.compat import unsupported as _unsupported
from microtorch.distributions.categorical import Categorical as Categorical
from microtorch.distributions.distribution import Distribution as Distribution
from microtorch.distributions.normal import Normal as Normal

_unsupported.explain_missing_names(__name__)
