"""Other distributions of one real number."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array

from named_axis.checks.values import readable, require_that
from named_axis.core.base import Operand
from named_axis.kernels.elementwise.arithmetic import absolute
from named_axis.kernels.precision import DType
from named_axis.kernels.random import rejection
from named_axis.kernels.random.densities import LOG_SQRT_2PI, log_gamma_ratio
from named_axis.kernels.random.draws import between, draw

from ._base import Distribution, Extents, Parameter, impossible_where
from ._constraints import FINITE, POSITIVE


class Laplace(Distribution):
    """The distribution with a density in proportion to ``exp(-abs(x - loc) / scale)``.

    Example:
        >>> na.distributions.Laplace(0, 0.5).log_prob(2).item()
        -4.0
    """

    loc = Parameter(FINITE)
    scale = Parameter(POSITIVE)

    def __init__(self, loc: Operand, scale: Operand) -> None:
        self._set(loc=loc, scale=scale)

    @staticmethod
    def _log_prob(x: Array, loc: Array, scale: Array) -> Array:
        return -jnp.log(2 * scale) - absolute(x - loc) / scale

    @staticmethod
    def _draw(key: Array, shape: Extents, dtype: DType, loc: Array, scale: Array) -> Array:
        return loc + scale * draw(key, sample=jax.random.laplace, shape=shape, dtype=loc.dtype)

    @staticmethod
    def _kl(loc: Array, scale: Array, q_loc: Array, q_scale: Array) -> Array:
        ratio, gap = scale / q_scale, absolute(loc - q_loc)
        return gap / q_scale + ratio * jnp.exp(-gap / scale) - 1 - jnp.log(ratio)

    _entropy = staticmethod(lambda loc, scale: 1 + jnp.log(2 * scale))
    _mean = _mode = staticmethod(lambda loc, scale: loc)
    _variance = staticmethod(lambda loc, scale: 2 * scale**2)


class StudentT(Distribution):
    """Student's t with ``df`` degrees of freedom, times ``scale``, plus ``loc``.

    The mean and variance are NaN for ``df <= 1``, and the variance is infinite up to 2.

    Example:
        >>> na.distributions.StudentT(Tensor([2.0, 4.0], "i")).variance.to_list()
        [inf, 2.0]
    """

    df = Parameter(POSITIVE)
    loc = Parameter(FINITE)
    scale = Parameter(POSITIVE)
    _range = -math.inf, math.inf

    def __init__(self, df: Operand, loc: Operand = 0.0, scale: Operand = 1.0) -> None:
        self._set(df=df, loc=loc, scale=scale)

    @staticmethod
    def _log_prob(x: Array, df: Array, loc: Array, scale: Array) -> Array:
        peak = log_gamma_ratio(df / 2) - jnp.log(scale) - LOG_SQRT_2PI
        return peak - (df + 1) / 2 * jnp.log1p(((x - loc) / scale) ** 2 / df)

    @staticmethod
    def _draw(
        key: Array, shape: Extents, dtype: DType, df: Array, loc: Array, scale: Array
    ) -> Array:
        first, second = jax.random.split(key)
        z = draw(first, sample=jax.random.normal, shape=shape, dtype=df.dtype)
        base, exponent = rejection.gamma(second, df / 2, shape)
        return loc + scale * z * jnp.sqrt(df / 2 / base) * jnp.exp(-exponent / 2)

    @staticmethod
    def _entropy(df: Array, loc: Array, scale: Array) -> Array:
        ratio, slope = jax.jvp(log_gamma_ratio, (df / 2,), (jnp.ones_like(df),))
        entropy: Array = jnp.log(scale) + LOG_SQRT_2PI - ratio + (df + 1) / 2 * (slope + 1 / df)
        return entropy

    @staticmethod
    def _variance(df: Array, loc: Array, scale: Array) -> Array:
        finite = scale**2 * df / jnp.where(df > 2, df - 2, 1)
        return jnp.where(df > 2, finite, jnp.where(df > 1, jnp.inf, jnp.nan))

    _mean = staticmethod(lambda df, loc, scale: jnp.where(df > 1, loc, jnp.nan))
    _mode = staticmethod(lambda df, loc, scale: loc)


class Uniform(Distribution):
    """The uniform distribution from ``low`` up to, but not including, ``high``. Its mode is NaN.

    Example:
        >>> na.distributions.Uniform(0, 1).log_prob(Tensor([0.0, 1.0], "i")).exp().to_list()
        [1.0, 0.0]
    """

    low = Parameter(FINITE)
    high = Parameter(FINITE)

    def __init__(self, low: Operand, high: Operand) -> None:
        self._set(low=low, high=high)
        if (ordered := readable(self.low < self.high)) is not None:
            require_that(ordered, lambda: ValueError("Uniform needs low < high at every position."))

    @staticmethod
    def _canonical(**bounds: Array) -> tuple[Array, Array]:
        low, high = bounds.values()
        one_or_nan = jnp.where(low < high, 1, jnp.nan)
        return low * one_or_nan, high * one_or_nan

    @staticmethod
    @impossible_where(lambda x, low, high: (x < low) | (x >= high))
    def _log_prob(x: Array, low: Array, high: Array) -> Array:
        return jnp.where(jnp.isnan(x), x, -jnp.log(high - low))

    @staticmethod
    def _draw(key: Array, shape: Extents, dtype: DType, low: Array, high: Array) -> Array:
        unit = draw(key, sample=jax.random.uniform, shape=shape, dtype=low.dtype)
        return between(unit, low, high, dtype=dtype)

    @staticmethod
    def _kl(low: Array, high: Array, q_low: Array, q_high: Array) -> Array:
        is_uncovered = (q_low > low) | (q_high < high)
        return jnp.where(is_uncovered, jnp.inf, jnp.log((q_high - q_low) / (high - low)))

    _entropy = staticmethod(lambda low, high: jnp.log(high - low))
    _mean = staticmethod(lambda low, high: (low + high) / 2)
    _variance = staticmethod(lambda low, high: (high - low) ** 2 / 12)
    _mode = staticmethod(lambda low, high: jnp.full_like(high, jnp.nan))


class Exponential(Distribution):
    """The distribution with the density ``rate * exp(-rate * x)``, from 0 up.

    Example:
        >>> na.distributions.Exponential(4).mean.item()
        0.25
    """

    rate = Parameter(POSITIVE)
    _range = 0, math.inf

    def __init__(self, rate: Operand) -> None:
        self._set(rate=rate)

    @staticmethod
    @impossible_where(lambda x, rate: x < 0)
    def _log_prob(x: Array, rate: Array) -> Array:
        return jnp.log(rate) - rate * x

    @staticmethod
    def _draw(key: Array, shape: Extents, dtype: DType, rate: Array) -> Array:
        return draw(key, sample=jax.random.exponential, shape=shape, dtype=rate.dtype) / rate

    _kl = staticmethod(lambda rate, q_rate: q_rate / rate - 1 - jnp.log(q_rate / rate))
    _entropy = staticmethod(lambda rate: 1 - jnp.log(rate))
    _mean = staticmethod(lambda rate: 1 / rate)
    _variance = staticmethod(lambda rate: 1 / rate**2)
    _mode = staticmethod(jnp.zeros_like)
