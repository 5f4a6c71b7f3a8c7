"""The Kullback-Leibler divergence, for the pairs of distributions where it has a closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from microtorch.distributions.bernoulli import Bernoulli
from microtorch.distributions.categorical import Categorical
from microtorch.distributions.distribution import Distribution, times_log
from microtorch.distributions.exponential import Exponential
from microtorch.distributions.gamma import Gamma
from microtorch.distributions.independent import Independent, sum_last
from microtorch.distributions.log_normal import LogNormal
from microtorch.distributions.multivariate_normal import MultivariateNormal
from microtorch.distributions.normal import Normal
from microtorch.distributions.poisson import Poisson
from microtorch.distributions.uniform import Uniform
from microtorch.nn.functional import logsigmoid
from microtorch.ops.special import digamma, lgamma
from microtorch.tensors import Tensor

Formula = Callable[[Any, Any], Tensor]
_FORMULAS: dict[tuple[type, type], Formula] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """Declare a function to be `kl_divergence` for two classes of distribution, and for their subclasses."""
    if not all(isinstance(kind, type) and issubclass(kind, Distribution) for kind in (type_p, type_q)):
        raise TypeError(f"register_kl needs two subclasses of Distribution, not {type_p!r} and {type_q!r}")

    def register(formula: Formula) -> Formula:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The expected value of `p.log_prob(x) - q.log_prob(x)`, for x drawn from `p`."""
    for type_p in type(p).__mro__:
        for type_q in type(q).__mro__:
            if formula := _FORMULAS.get((type_p, type_q)):
                return formula(p, q)
    raise NotImplementedError(
        f"kl_divergence has no formula for {type(p).__name__} and {type(q).__name__}: add one with "
        "torch.distributions.kl.register_kl, or average p.log_prob(x) - q.log_prob(x) over draws from p"
    )


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale).square()
    return (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log()) / 2


@register_kl(Uniform, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    mean_square = (p.variance + (p.mean - q.loc).square()) / q.variance
    return (mean_square + math.log(2 * math.pi)) / 2 + q.scale.log() - p.entropy()


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"cannot compare vectors of {p.event_shape[0]} elements with ones of {q.event_shape[0]}")
    squares = q._squared_length(p._unbroadcasted_scale_tril) + q._squared_length((q.loc - p.loc).unsqueeze(-1))
    return (squares - p.event_shape[0]) / 2 + q._log_volume() - p._log_volume()


def _term(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """`p * log(p / q)` for one outcome, which either distribution may rule out."""
    return (p * log_ratio).masked_fill(q == 0, math.inf).masked_fill(p == 0, 0)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    yes = _term(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return yes + _term(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Categorical, Categorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((p.low < q.low) | (p.high > q.high), math.inf)


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return times_log(p.rate, p.rate) - times_log(p.rate, q.rate) - p.rate + q.rate


@register_kl(Gamma, Gamma)
@register_kl(Gamma, Exponential)
@register_kl(Exponential, Gamma)
@register_kl(Exponential, Exponential)
def _gammas(p: Gamma | Exponential, q: Gamma | Exponential) -> Tensor:
    a, b = (one.concentration if isinstance(one, Gamma) else one.rate.new_ones(()) for one in (p, q))
    ratio = q.rate / p.rate
    return (a - b) * digamma(a) - lgamma(a) + lgamma(b) - b * ratio.log() + a * (ratio - 1)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence needs two Independents to join as many dimensions")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)
