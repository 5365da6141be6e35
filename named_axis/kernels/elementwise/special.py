"""Special functions: JAX's, corrected at the poles and edges where they differ from PyTorch's."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special
from numpy.polynomial import Polynomial

from named_axis.kernels.autodiff.derivatives import derivative, gate
from named_axis.kernels.elementwise.elementary import tan
from named_axis.kernels.precision import floating


def _horner(polynomial: Polynomial, x: Array) -> Array:
    """Evaluate a polynomial, unrolled. ``jnp.polyval`` compiles to a loop."""
    *lower, highest = polynomial.coef.tolist()
    total = jnp.full_like(x, highest)
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total


def _cotangent_derivative(x: Array, n: int) -> Array:
    """The ``n``-th derivative of ``pi * cot(pi * x)``, which is a polynomial in that cotangent."""
    polynomial = Polynomial([0, math.pi])
    for _ in range(n):
        polynomial = polynomial.deriv() * Polynomial([-math.pi, 0, -math.pi])
    return _horner(polynomial, 1 / tan(math.pi * (x - jnp.round(x))))


def _polygamma_rule(t: Array, y: Array, x: Array, *, n: int) -> Array:
    return t * _polygamma(x, n=n + 1)


@derivative(_polygamma_rule)
def _polygamma(x: Array, *, n: int) -> Array:
    if n == 0:
        return jnp.where(x == 0, -1 / x, special.digamma(x))
    # XLA's series is wrong far below 0, so a negative x is reflected.
    positive = jnp.where(jnp.isinf(x), 0, special.polygamma(n, jnp.where(x < 0, 1 - x, x)))
    reflected = (-1) ** n * positive - _cotangent_derivative(x, n)
    at_pole = (x <= 0) & (x == jnp.floor(x))
    return jnp.where(at_pole, -((-1) ** n) * jnp.inf, jnp.where(x < 0, reflected, positive))


polygamma = floating(_polygamma)


def digamma(x: Array) -> Array:
    return polygamma(x, n=0)


@floating
@derivative(lambda t, y, x: t * _polygamma(x, n=0))
def lgamma(x: Array) -> Array:
    return special.gammaln(x)


_ERFCX_TAIL = Polynomial([1, -1 / 2, 3 / 4, -15 / 8, 105 / 16, -945 / 32])


@floating
@derivative(lambda t, y, x: gate(x != jnp.inf, t, 2 * x * y - 2 / math.sqrt(math.pi)))
def erfcx(x: Array) -> Array:
    # JAX gives 0 where erfc has underflowed and its series has not begun: 9.2 to 9.4 in float32.
    y = special.erfcx(x)
    return jnp.where(y == 0, _horner(_ERFCX_TAIL, 1 / (x * x)) / (x * math.sqrt(math.pi)), y)


@floating
@derivative(lambda t, y, p: t * (math.sqrt(2 * math.pi) * jnp.exp(y * y / 2)))
def ndtri(p: Array) -> Array:
    return special.ndtri(p)


@floating
@derivative(lambda t, y, x: t * special.i1(x))
def i0(x: Array) -> Array:
    return special.i0(x)


_SINC_SERIES = Polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(5)])


@floating
def sinc(x: Array) -> Array:
    """Near 0 it is a series, because the gradient of the quotient cancels, and then overflows."""
    angle = math.pi * x
    is_small = jnp.abs(angle) < 0.1
    small = jnp.where(is_small, angle, 0)
    large = jnp.where(is_small, 1, angle)
    return jnp.where(is_small, _horner(_SINC_SERIES, small * small), jnp.sin(large) / large)


@derivative(lambda t, y, p: t / jnp.where((p < 0) | (p > 1), jnp.nan, jnp.abs(p * (1 - p))))
def _logit(p: Array) -> Array:
    y: Array = special.logit(p)
    return y


@floating
def logit(p: Array, eps: Array | None) -> Array:
    if eps is not None:
        p = jnp.where(p < eps, eps, jnp.where(p > 1 - eps, 1 - eps, p))
    return _logit(p)


def _factor_tangent(t: Array, factor: Array, argument: Array, logarithm: Array) -> Array:
    """The tangent of ``factor * logarithm`` from ``factor``. ``logarithm`` is of ``argument``."""
    return gate((factor != 0) | (argument > 0), t, logarithm)


def _argument_tangent(t: Array, factor: Array, argument: Array) -> Array:
    return t * (factor / jnp.where((factor == 0) & (argument == 0), 1, argument))


@floating
@derivative(
    lambda t, result, x, y: _factor_tangent(t, x, y, jnp.log(y)),
    lambda t, result, x, y: _argument_tangent(t, x, y),
)
def xlogy(x: Array, y: Array) -> Array:
    result: Array = special.xlogy(x, y)
    return result


@floating
@derivative(
    lambda t, result, x, y: _factor_tangent(t, x, 1 + y, jnp.log1p(y)),
    lambda t, result, x, y: _argument_tangent(t, x, 1 + y),
)
def xlog1py(x: Array, y: Array) -> Array:
    result: Array = special.xlog1py(x, y)
    return result


def _incomplete_gamma(a: Array, x: Array, *, upper: bool) -> Array:
    """XLA gives NaN for an ``a`` of 0 or infinity, where all the mass is on one side of ``x``."""
    all_below = (a == 0) & (x > 0)
    all_above = (a == jnp.inf) & (x >= 0) & (x < jnp.inf)
    is_limit = all_below | all_above
    function = special.gammaincc if upper else special.gammainc
    y = function(jnp.where(is_limit, 1, a), x)
    return jnp.where(is_limit, (all_above if upper else all_below).astype(y.dtype), y)


@floating
def gammainc(a: Array, x: Array) -> Array:
    return _incomplete_gamma(a, x, upper=False)


@floating
def gammaincc(a: Array, x: Array) -> Array:
    return _incomplete_gamma(a, x, upper=True)


def _zeta_by_exponent(t: Array, y: Array, x: Array, q: Array) -> Array:
    x, q = jnp.broadcast_arrays(x, q)
    slope: Array = jax.jvp(lambda x: special.zeta(x, q), (x,), (jnp.ones_like(x),))[1]
    return t * slope


def _zeta_by_offset(t: Array, y: Array, x: Array, q: Array) -> Array:
    return t * (-x * _zeta(x + 1, q))


@derivative(_zeta_by_exponent, _zeta_by_offset)
def _zeta(x: Array, q: Array) -> Array:
    y = lax.zeta(x, q)
    at_pole = (x == 1) | ((q <= 0) & (q == jnp.floor(q)))
    # XLA's series is wrong far below a q of 0.
    y = jnp.where(at_pole, jnp.inf, jnp.where(q < 0, jnp.nan, y))
    return jnp.where((x >= 1) & ~jnp.isnan(q), y, jnp.nan)


zeta = floating(_zeta)
