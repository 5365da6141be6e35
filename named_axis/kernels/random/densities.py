"""Terms of log densities that keep their digits when the parameters are large.

The textbook formulas subtract log-gamma values, which are of the size ``a * log(a)``. In float32
nothing is left of their difference at ``a = 1e6``. These cancel Stirling's formula on paper, as in
Loader, "Fast and accurate computation of binomial probabilities" (2000).
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.special import xlogy

LOG_SQRT_2PI = math.log(2 * math.pi) / 2

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


def _series_length(x: Array) -> int:
    """Where Stirling's series becomes exact in this dtype, and how many terms others need."""
    return 4 if x.dtype == jnp.float32 else 12


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The polynomial with these coefficients, lowest first, unrolled."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _stirling_error(x: Array) -> Array:
    """``lgamma(x)`` less ``(x - 1/2) log(x) - x + log(2 pi) / 2``, for a large ``x``."""
    inverse = 1 / x
    return inverse * polynomial(_STIRLING[: _series_length(x)], inverse * inverse)


@derivative(lambda t, y, x: t * special.digamma(x))
def log_gamma(x: Array) -> Array:
    """``lgamma`` of a positive number. XLA's spends most of its time on negative ones."""
    steps = _series_length(x)
    is_small = x < steps
    shifted = jnp.where(is_small, x + steps, x)
    rising = jnp.where(is_small, math.prod(x + step for step in range(steps)), 1)
    stirling = (shifted - 0.5) * jnp.log(shifted) - shifted + LOG_SQRT_2PI
    return stirling + _stirling_error(shifted) - jnp.log(rising)


def log_minus_digamma(a: Array) -> Array:
    """``log(a) - digamma(a)``: how far the mean log of a gamma draw is below its log mean."""
    is_large = a >= _series_length(a)
    large = jnp.where(is_large, a, _series_length(a))
    _, slope = jax.jvp(_stirling_error, (large,), (jnp.ones_like(large),))
    return jnp.where(is_large, 0.5 / large - slope, jnp.log(a) - special.digamma(a))


def log_gamma_ratio(a: Array) -> Array:
    """``lgamma(a + 1/2) - lgamma(a) - log(a) / 2``, which tends to 0."""
    is_large = a >= _series_length(a)
    large = jnp.where(is_large, a, _series_length(a))
    errors = _stirling_error(large + 0.5) - _stirling_error(large)
    direct = log_gamma(a + 0.5) - log_gamma(a) - jnp.log(a) / 2
    return jnp.where(is_large, large * jnp.log1p(0.5 / large) - 0.5 + errors, direct)


def gamma_log_density(x: Array, a: Array, rate: Array, power: Array | None = None) -> Array:
    """The log density of a gamma distribution. ``power`` is ``(a - 1) * log(x)``, if known."""
    mode, scaled = a - 1, rate * x
    power = xlogy(mode, x) if power is None else power
    direct = a * jnp.log(rate) + power - scaled - log_gamma(a)

    terms = _series_length(a)
    is_large = mode >= terms
    is_near = is_large & (jnp.abs(mode - scaled) < 0.2 * (mode + scaled))
    mode = jnp.where(is_large, mode, terms)
    gap = jnp.where(is_near, mode - scaled, 0)
    ratio = gap / (2 * mode - gap)
    odd_terms = ratio**3 * polynomial([2 / (2 * i + 3) for i in range(terms)], ratio * ratio)
    peak = jnp.log(rate) - jnp.log(mode) / 2 - LOG_SQRT_2PI - _stirling_error(mode)
    return jnp.where(is_near, peak - gap * ratio - mode * odd_terms, direct)


def beta_log_density(
    a: Array, b: Array, shares: tuple[Array, Array], powers: tuple[Array, Array]
) -> Array:
    """The log density of a beta distribution at ``shares``, which are ``x`` and ``1 - x``.

    ``powers`` are ``(a - 1) * log(x)`` and ``(b - 1) * log(1 - x)``.
    """
    total = a + b
    first = gamma_log_density(shares[0], a, total, powers[0])
    second = gamma_log_density(shares[1], b, total, powers[1])
    return first + second - log_density_of_total(total)


def log_density_of_total(total: Array) -> Array:
    """The log density of gamma draws' sum at 1, where that is its mean."""
    return gamma_log_density(jnp.ones_like(total), total, total, jnp.zeros_like(total))


def times_log(count: Array, log: Array) -> Array:
    """``count * log``, where no events of probability 0 add 0."""
    return count * jnp.where((count == 0) & (log == -jnp.inf), 0, log)


def poisson_log_mass(count: Array, rate: Array) -> Array:
    return gamma_log_density(rate, count + 1, jnp.ones_like(rate), xlogy(count, rate))


def binomial_log_mass(count: Array, total: Array, log_p: Array, log_q: Array) -> Array:
    """``log_p`` and ``log_q`` are the log-probabilities of a success and of a failure."""
    failures = total - count
    shares = jnp.exp(log_p), jnp.exp(log_q)
    powers = times_log(count, log_p), times_log(failures, log_q)
    return beta_log_density(count + 1, failures + 1, shares, powers) - jnp.log(total + 1)
