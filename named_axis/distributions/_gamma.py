"""The gamma distribution, and the shares that its draws have of their sum.

An entropy or a divergence is the log density at the mean, corrected by the mean of ``log(x)``.
Unlike the textbook formulas, that keeps its digits for a large concentration.
"""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array, lax

from named_axis.core.axes import as_name
from named_axis.core.base import Operand
from named_axis.kernels.elementwise.special import xlog1py, xlogy
from named_axis.kernels.extrema import maximum
from named_axis.kernels.precision import DType
from named_axis.kernels.random import rejection
from named_axis.kernels.random.densities import (
    beta_log_density,
    gamma_log_density,
    log_density_of_total,
    log_minus_digamma,
)
from named_axis.tensor import Tensor

from ._base import Distribution, Extents, Parameter, impossible_where
from ._constraints import POSITIVE, POSITIVE_VECTOR, simplex


class Gamma(Distribution):
    """The distribution with a density in proportion to ``x**(concentration - 1) * exp(-rate * x)``.

    Example:
        >>> na.distributions.Gamma(3, 2).mean.item()
        1.5
    """

    concentration = Parameter(POSITIVE)
    rate = Parameter(POSITIVE)
    _range = 0, math.inf

    def __init__(self, concentration: Operand, rate: Operand) -> None:
        self._set(concentration=concentration, rate=rate)

    @staticmethod
    @impossible_where(lambda x, *_: (x < 0) | (x == jnp.inf))
    def _log_prob(x: Array, a: Array, rate: Array) -> Array:
        return gamma_log_density(x, a, rate)

    @staticmethod
    def _draw(key: Array, shape: Extents, dtype: DType, a: Array, rate: Array) -> Array:
        base, exponent = rejection.gamma(key, a, shape)
        return base / rate * jnp.exp(exponent)

    @staticmethod
    def _entropy(a: Array, rate: Array) -> Array:
        return (a - 1) * log_minus_digamma(a) - gamma_log_density(a / rate, a, rate)

    @staticmethod
    def _kl(a: Array, rate: Array, q_a: Array, q_rate: Array) -> Array:
        mean = a / rate
        at_mean = gamma_log_density(mean, a, rate) - gamma_log_density(mean, q_a, q_rate)
        return at_mean + (q_a - a) * log_minus_digamma(a)

    _mean = staticmethod(lambda a, rate: a / rate)
    _variance = staticmethod(lambda a, rate: a / rate**2)
    _mode = staticmethod(lambda a, rate: maximum((a - 1) / rate, 0))


class Dirichlet(Distribution):
    """A distribution of shares that add up to 1 along an axis.

    Args:
        concentration: Positive. The mean is in proportion to it.
        axis: The axis of the shares. Values and draws have it too.

    Example:
        >>> na.distributions.Dirichlet(Tensor([1.0, 3.0], "topic"), axis="topic").mean.to_list()
        [0.25, 0.75]
    """

    concentration = Parameter(POSITIVE_VECTOR)
    _event_rank = 1
    _range = 0, 1
    _domain = staticmethod(simplex)

    def __init__(self, concentration: Tensor, axis: str) -> None:
        self._set((as_name("Dirichlet", axis),), concentration=concentration)

    @staticmethod
    def _log_prob(x: Array, a: Array) -> Array:
        total = a.sum(-1)
        terms = gamma_log_density(x, a, total[..., None]).sum(-1)
        # This is 0. It gives the gradient by x the part that points out of the simplex.
        outward = total * (x - lax.stop_gradient(x)).sum(-1)
        return terms - log_density_of_total(total) + outward

    @staticmethod
    def _draw(key: Array, shape: Extents, dtype: DType, a: Array) -> Array:
        base, exponent = rejection.gamma(key, a, (*shape, a.shape[-1]))
        weights = base * jnp.exp(exponent - lax.stop_gradient(exponent).max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    @staticmethod
    def _entropy(a: Array) -> Array:
        return ((a - 1) * _log_deficit(a)).sum(-1) - Dirichlet._log_prob(_shares(a), a)

    @staticmethod
    def _kl(a: Array, q_a: Array) -> Array:
        at_mean = Dirichlet._log_prob(_shares(a), a) - Dirichlet._log_prob(_shares(a), q_a)
        return at_mean + ((q_a - a) * _log_deficit(a)).sum(-1)

    @staticmethod
    def _variance(a: Array) -> Array:
        total = a.sum(-1, keepdims=True)
        return _shares(a) * ((total - a) / total) / (total + 1)

    @staticmethod
    def _mode(a: Array) -> Array:
        # If every corner is a mode, PyTorch gives the first.
        first = jnp.zeros_like(a).at[..., 0].set(1)
        return _shares(jnp.where((a < 1).all(-1, keepdims=True), first, maximum(a - 1, 0)))

    _mean = staticmethod(lambda a: _shares(a))


class Beta(Distribution):
    """The distribution from 0 to 1 whose mean is the share of ``concentration1`` in the two.

    Example:
        >>> na.distributions.Beta(3, 1).mean.item()
        0.75
    """

    concentration1 = Parameter(POSITIVE)
    concentration0 = Parameter(POSITIVE)
    _range = 0, 1

    def __init__(self, concentration1: Operand, concentration0: Operand) -> None:
        self._set(concentration1=concentration1, concentration0=concentration0)

    @staticmethod
    @impossible_where(lambda x, *_: (x < 0) | (x > 1))
    def _log_prob(x: Array, a: Array, b: Array) -> Array:
        return beta_log_density(a, b, (x, 1 - x), (xlogy(a - 1, x), xlog1py(b - 1, -x)))

    @staticmethod
    def _draw(key: Array, shape: Extents, dtype: DType, a: Array, b: Array) -> Array:
        base, exponent = rejection.gamma(key, _pair(a, b, axis=0), (2, *shape))
        return lax.logistic(jnp.log(base[0] / base[1]) + (exponent[0] - exponent[1]))

    _kl = staticmethod(lambda a, b, q_a, q_b: Dirichlet._kl(_pair(a, b), _pair(q_a, q_b)))
    _entropy = staticmethod(lambda a, b: Dirichlet._entropy(_pair(a, b)))
    _mean = staticmethod(lambda a, b: a / (a + b))
    _variance = staticmethod(lambda a, b: a / (a + b) * (b / (a + b)) / (a + b + 1))
    _mode = staticmethod(lambda a, b: Dirichlet._mode(_pair(a, b))[..., 0])


def _pair(a: Array, b: Array, axis: int = -1) -> Array:
    return jnp.stack(jnp.broadcast_arrays(a, b), axis)


def _shares(a: Array) -> Array:
    return a / a.sum(-1, keepdims=True)


def _log_deficit(a: Array) -> Array:
    """The log of each share's mean, less the mean of its log."""
    return log_minus_digamma(a) - log_minus_digamma(a.sum(-1, keepdims=True))
