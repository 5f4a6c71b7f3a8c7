"""Probability distributions, with log-probabilities that gradients flow through."""

from microtorch.compat import unsupported as _unsupported
from microtorch.distributions.bernoulli import Bernoulli as Bernoulli
from microtorch.distributions.categorical import Categorical as Categorical
from microtorch.distributions.distribution import Distribution as Distribution
from microtorch.distributions.exponential import Exponential as Exponential
from microtorch.distributions.gamma import Gamma as Gamma
from microtorch.distributions.independent import Independent as Independent
from microtorch.distributions.kl import kl_divergence as kl_divergence
from microtorch.distributions.kl import register_kl as register_kl
from microtorch.distributions.log_normal import LogNormal as LogNormal
from microtorch.distributions.multivariate_normal import MultivariateNormal as MultivariateNormal
from microtorch.distributions.normal import Normal as Normal
from microtorch.distributions.poisson import Poisson as Poisson
from microtorch.distributions.uniform import Uniform as Uniform

_unsupported.explain_missing_names(__name__)
