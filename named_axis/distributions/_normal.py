"""The normal distribution, and two that transform its draws."""

from __future__ import annotations

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.checks.arguments import Key
from named_axis.core.apply import elementwise
from named_axis.core.axes import ShapeLike
from named_axis.core.base import Operand
from named_axis.kernels.elementwise.activations import log1p_exp
from named_axis.kernels.precision import DType, widen
from named_axis.kernels.random.densities import LOG_SQRT_2PI
from named_axis.kernels.random.draws import draw
from named_axis.tensor import Tensor

from ._base import Distribution, Extents, Parameter, impossible_where, within
from ._constraints import FINITE, POSITIVE


class _OnNormal(Distribution):
    """A normal draw, transformed one to one, which leaves the KL divergence as it is."""

    loc = Parameter(FINITE)
    scale = Parameter(POSITIVE)

    def __init__(self, loc: Operand, scale: Operand) -> None:
        self._set(loc=loc, scale=scale)

    @staticmethod
    def _kl(loc: Array, scale: Array, q_loc: Array, q_scale: Array) -> Array:
        ratio = scale / q_scale
        return (ratio**2 + ((loc - q_loc) / q_scale) ** 2 - 1) / 2 - jnp.log(ratio)


class Normal(_OnNormal):
    """The normal distribution with the mean ``loc`` and the standard deviation ``scale``.

    Example:
        >>> prior = na.distributions.Normal(Tensor([0.0, 5.0], "z"), 1)
        >>> prior.log_prob(prior.sample(jax.random.key(0), {"draw": 8})).shape
        Shape(draw=8, z=2)
    """

    @staticmethod
    def _log_prob(x: Array, loc: Array, scale: Array) -> Array:
        return -(((x - loc) / scale) ** 2) / 2 - (jnp.log(scale) + LOG_SQRT_2PI)

    @staticmethod
    def _draw(key: Array, shape: Extents, dtype: DType, loc: Array, scale: Array) -> Array:
        return loc + scale * draw(key, sample=jax.random.normal, shape=shape, dtype=loc.dtype)

    _entropy = staticmethod(lambda loc, scale: jnp.log(scale) + (0.5 + LOG_SQRT_2PI))
    _mean = _mode = staticmethod(lambda loc, scale: loc)
    _variance = staticmethod(lambda loc, scale: scale**2)


class LogNormal(_OnNormal):
    """The distribution of ``exp(z)``, where ``z`` is ``Normal(loc, scale)``.

    Example:
        >>> na.distributions.LogNormal(1, 1).mode.item()
        1.0
    """

    _range = 0, math.inf

    @staticmethod
    @impossible_where(lambda x, *_: x <= 0)
    def _log_prob(x: Array, loc: Array, scale: Array) -> Array:
        z = jnp.log(x)
        return Normal._log_prob(z, loc, scale) - z

    _draw = staticmethod(lambda *arguments: jnp.exp(Normal._draw(*arguments)))
    _entropy = staticmethod(lambda loc, scale: Normal._entropy(loc, scale) + loc)
    _mean = staticmethod(lambda loc, scale: jnp.exp(loc + scale**2 / 2))
    _variance = staticmethod(lambda loc, scale: jnp.expm1(scale**2) * jnp.exp(2 * loc + scale**2))
    _mode = staticmethod(lambda loc, scale: jnp.exp(loc - scale**2))


class TanhNormal(_OnNormal):
    """The distribution of ``tanh(z)``, where ``z`` is ``Normal(loc, scale)``: bounded actions.

    Draws lie strictly between -1 and 1, and ``log_prob`` takes -1 and 1 as the nearest float32 or
    float64 inside. The mean, variance and entropy come from quadrature. ``mode`` is ``tanh(loc)``,
    the deterministic action: the image of the mode of ``z``, which is the median.

    Example:
        >>> policy = na.distributions.TanhNormal(Tensor([0.0, 30.0], "joint"), 1)
        >>> policy.log_prob(policy.sample(jax.random.key(0))).isfinite().to_list()
        [True, True]
    """

    _range = -1, 1

    def sample_and_log_prob(
        self, key: Key, shape: ShapeLike | None = None
    ) -> tuple[Tensor, Tensor]:
        """``sample(key, shape)`` and its log density, which is exact even where ``tanh`` saturates.

        In float32, ``log_prob`` cannot tell apart the values of ``z`` beyond 8.
        """
        z = Normal(self.loc, self.scale).sample(key, shape)
        op = "TanhNormal.sample_and_log_prob"
        return elementwise(op, _squashed, z), elementwise(op, _density_at, z, self.loc, self.scale)

    @staticmethod
    @impossible_where(lambda x, *_: jnp.abs(x) > 1)
    def _log_prob(x: Array, loc: Array, scale: Array) -> Array:
        x = within(x, bounds=(-1, 1), dtype=x.dtype)
        above, below = jnp.log1p(x), jnp.log1p(-x)
        return Normal._log_prob((above - below) / 2, loc, scale) - above - below

    @staticmethod
    def _entropy(loc: Array, scale: Array) -> Array:
        return Normal._entropy(loc, scale) + _expected(_log_slope, loc, scale)

    @staticmethod
    def _variance(loc: Array, scale: Array) -> Array:
        mean = _expected(jnp.tanh, loc, scale)[..., None]
        return _expected(lambda z: (jnp.tanh(z) - mean) ** 2, loc, scale)

    _draw = staticmethod(lambda *arguments: jnp.tanh(Normal._draw(*arguments)))
    _mean = staticmethod(lambda loc, scale: _expected(jnp.tanh, loc, scale))
    _mode = staticmethod(lambda loc, scale: jnp.tanh(loc))


def _log_slope(z: Array) -> Array:
    """``log(1 - tanh(z) ** 2)``."""
    return 2 * (math.log(2) - z - log1p_exp(-2 * z))


def _squashed(z: Array) -> Array:
    dtype, (z,) = widen(z)
    return within(jnp.tanh(z), bounds=(-1, 1), dtype=dtype).astype(dtype)


def _density_at(z: Array, loc: Array, scale: Array) -> Array:
    dtype, (z, loc, scale) = widen(z, loc, scale)
    return (Normal._log_prob(z, loc, scale) - _log_slope(z)).astype(dtype)


def _expected(f: Callable[[Array], Array], loc: Array, scale: Array) -> Array:
    """The mean of ``f(z)`` by Gauss-Legendre on each side of 0, where ``tanh`` bends."""
    reach = 8
    rule = jnp.asarray(np.polynomial.legendre.leggauss(64), loc.dtype)
    nodes, weights = lax.expand_dims(rule, range(1, loc.ndim + 1))
    loc, scale = loc[..., None], scale[..., None]
    bend = lax.stop_gradient(jnp.clip(-loc / scale, -reach, reach))

    def side(end: int) -> Array:
        half = (end - bend) / 2
        unit = bend + half * (nodes + 1)
        mass = weights * jnp.abs(half) * jnp.exp(-(unit**2) / 2 - LOG_SQRT_2PI)
        return jnp.sum(mass * f(loc + scale * unit), -1)

    return side(-reach) + side(reach)
