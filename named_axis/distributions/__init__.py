"""Probability distributions whose parameters and values align by name."""

from named_axis.core import namespaces as _namespaces

from ._base import Distribution, kl_divergence
from ._continuous import Exponential, Laplace, StudentT, Uniform
from ._discrete import Bernoulli, Binomial, Categorical, Poisson
from ._gamma import Beta, Dirichlet, Gamma
from ._mixture import Mixture
from ._multivariate import MultivariateNormal
from ._normal import LogNormal, Normal, TanhNormal

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Gamma",
    "Laplace",
    "LogNormal",
    "Mixture",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "StudentT",
    "TanhNormal",
    "Uniform",
    "kl_divergence",
]

_namespaces.publish(__name__)
