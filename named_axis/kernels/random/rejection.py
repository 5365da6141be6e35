"""Exact gamma, Poisson and binomial draws, in rounds over the whole array.

``jax.random`` maps a loop with a key of its own over each element, which is slow on the CPU. Its
tests of acceptance also lose their digits for large parameters.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.random import densities
from named_axis.kernels.random.draws import draw
from named_axis.kernels.varying import vary_like

Extents = tuple[int, ...]

_MOST_ROUNDS = 200  # A round accepts more than half. This only ends the loop for bad parameters.
_LEAST_MEAN = 10  # Below it, counts are drawn by inversion.


def _positive_uniform(key: Array, shape: Extents, like: Array) -> Array:
    return 1 - draw(key, sample=jax.random.uniform, shape=shape, dtype=like.dtype)


def _first_accepted(
    propose: Callable[[Array], tuple[Array, Array]], key: Array, wanted: Array, otherwise: Array
) -> Array:
    """Where ``wanted``, the first accepted of the ``(candidates, accepted) = propose(key)``."""

    def is_unfinished(state: tuple[Array, Array]) -> Array:
        return (state[1] == jnp.inf).any() & (state[0] < _MOST_ROUNDS)

    def one_round(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, drawn = state
        candidates, accepted = propose(jax.random.fold_in(key, number))
        return number + 1, jnp.where((drawn == jnp.inf) & accepted, candidates, drawn)

    start = vary_like((jnp.zeros((), int), jnp.where(wanted, jnp.inf, otherwise)), (key, wanted))
    return lax.while_loop(is_unfinished, one_round, start)[1]


def _marsaglia_tsang(key: Array, a: Array, shape: Extents) -> Array:
    """Gamma draws for ``a >= 1``."""
    d = a - 1 / 3

    def propose(key: Array) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        w = draw(first, sample=jax.random.normal, shape=shape, dtype=a.dtype) * lax.rsqrt(d) / 3
        # What is left of log1p(w) after three terms of its series.
        series = w**4 * densities.polynomial([-1 / 4, 1 / 5, -1 / 6, 1 / 7, -1 / 8], w)
        direct = jnp.log1p(w) - w * densities.polynomial([1, -1 / 2, 1 / 3], w)
        remainder = jnp.where(jnp.abs(w) < 0.03, series, direct)
        accepted = jnp.log(_positive_uniform(second, shape, a)) <= 3 * remainder * d
        return d * (1 + w) ** 3, accepted

    wanted = jnp.broadcast_to((a >= 1) & (a < jnp.inf), shape)
    return _first_accepted(propose, key, wanted, jnp.full_like(a, jnp.nan))


def _log_draw_tangent(t: Array, y: Array, a: Array, base: Array, exponent: Array) -> Array:
    """How the logarithm of a gamma draw moves with ``a``, at a fixed value of the CDF."""
    log_x, x = jnp.log(base) + exponent, base * jnp.exp(exponent)
    is_tiny, is_huge = log_x < -30, a > 1e4
    is_usual = ~(is_tiny | is_huge)
    usual = lax.random_gamma_grad(jnp.where(is_usual, a, 1), jnp.where(is_usual, x, 1)) / x
    tiny = jnp.minimum((special.digamma(a + 1) - log_x) / a, jnp.finfo(a.dtype).max)
    excess = (x - a) / a
    huge = (densities.polynomial([1, -1 / 2, 1 / 3, -1 / 4], excess) + 1 / (6 * a)) / a
    return t * jnp.where(is_tiny, tiny, jnp.where(is_huge, huge, usual))


@derivative(_log_draw_tangent, None, None)
def _reparameterised(a: Array, base: Array, exponent: Array) -> Array:
    return exponent


def gamma(key: Array, a: Array, shape: Extents) -> tuple[Array, Array]:
    """Draws as ``base * exp(exponent)``, because for a small ``a`` that product underflows."""
    first, second = jax.random.split(key)
    fixed = lax.stop_gradient(a)
    base = _marsaglia_tsang(first, jnp.where(fixed < 1, fixed + 1, fixed), shape)
    boost = jnp.log(_positive_uniform(second, shape, a)) / fixed
    exponent = jnp.where(fixed < 1, jnp.maximum(boost, jnp.finfo(a.dtype).min), 0)
    return base, _reparameterised(a, base, exponent)


def _inverted(unit: Array, first: Array, ratio: Callable[[Array], Array]) -> Array:
    """Small counts, from the mass at 0 and the ``ratio(k)`` of that at ``k + 1`` to that at ``k``.

    The search ends where the masses are too small to change the sum.
    """
    negligible = jnp.finfo(unit.dtype).eps / 16

    def is_unfinished(state: tuple[Array, ...]) -> Array:
        k, _, _, counts = state
        return (counts == k).any()

    def steps(state: tuple[Array, ...]) -> tuple[Array, ...]:
        k, mass, total, counts = state
        for _ in range(8):
            mass *= ratio(k)
            counts += (unit > total) & (mass > negligible) & (counts == k)
            k, total = k + 1, total + mass
        return k, mass, total, counts

    start: tuple[Array, ...] = jnp.zeros((), unit.dtype), first, first, jnp.zeros_like(unit)
    return lax.while_loop(is_unfinished, steps, vary_like(start, (unit, first)))[-1]


def _transformed_rejection(
    key: Array,
    *,
    shape: Extents,
    hat: tuple[Array, Array, Array],
    centre: tuple[Array, float],
    most: Array | float,
    log_mass: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """One round of Hormann's PTRS or BTRS, whose ``a``, ``b`` and log height are ``hat``."""
    a, b, log_height = hat
    mean, shift = centre
    first, second = jax.random.split(key)
    u = _positive_uniform(first, shape, mean) - 0.5
    margin = 0.5 - jnp.abs(u)
    whole = jnp.floor(mean)
    counts = whole + jnp.floor((2 * a / margin + b) * u + (mean - whole + shift))
    level = jnp.log(_positive_uniform(second, shape, mean) / (a / margin**2 + b)) + log_height
    return counts, (margin > 0) & (counts >= 0) & (counts <= most) & (level <= log_mass(counts))


def poisson(key: Array, rate: Array, shape: Extents) -> Array:
    rate = lax.stop_gradient(rate)
    first, second = jax.random.split(key)
    is_large = (rate >= _LEAST_MEAN) & (rate < jnp.inf)
    unit = _positive_uniform(first, shape, rate)
    small = _inverted(unit, jnp.where(is_large, 1, jnp.exp(-rate)), lambda k: rate / (k + 1))

    b = 0.931 + 2.53 * jnp.sqrt(rate)
    propose = partial(
        _transformed_rejection,
        shape=shape,
        hat=(0.02483 * b - 0.059, b, jnp.log(1.1239 + 1.1328 / (b - 3.4))),
        centre=(rate, 0.43),
        most=jnp.inf,
        log_mass=partial(densities.poisson_log_mass, rate=rate),
    )
    return _first_accepted(propose, second, jnp.broadcast_to(is_large, shape), small)


def binomial(key: Array, total: Array, success: Array, failure: Array, shape: Extents) -> Array:
    """``success`` and ``failure`` are both given, since one may round to 1."""
    total, success, failure = lax.stop_gradient((total, success, failure))
    first, second = jax.random.split(key)
    p = jnp.minimum(success, failure)
    mean, log_q = total * p, jnp.log1p(-p)
    is_large = (mean >= _LEAST_MEAN) & (mean < jnp.inf)
    small = _inverted(
        _positive_uniform(first, shape, p),
        jnp.where(is_large, 1, jnp.exp(total * log_q)),
        lambda k: (total - k) / (k + 1) * (p / (1 - p)),
    )

    log_mass = partial(densities.binomial_log_mass, total=total, log_p=jnp.log(p), log_q=log_q)
    std = jnp.sqrt(mean * (1 - p))
    b = 1.15 + 2.53 * std
    log_height = jnp.log((2.83 + 5.1 / b) * std) + log_mass(jnp.floor(mean + p))
    propose = partial(
        _transformed_rejection,
        shape=shape,
        hat=(0.0248 * b + 0.01 * p - 0.0873, b, log_height),
        centre=(mean, 0.5),
        most=total,
        log_mass=log_mass,
    )
    rarer = _first_accepted(propose, second, jnp.broadcast_to(is_large, shape), small)
    return jnp.where(success <= failure, rarer, total - rarer)
