"""Standard normal draws between two bounds, however far out those lie."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.precision import DType, cast_all, working_dtype
from named_axis.kernels.random.draws import draw, rounded_between

_SQRT_2 = math.sqrt(2)


def truncated_normal(
    lower: Array, upper: Array, key: Array, *, shape: tuple[int, ...], dtype: DType
) -> Array:
    """Draws in ``dtype``. NaN where the bounds are out of order."""
    lower, upper = cast_all(working_dtype(dtype), lower, upper)
    drawn = _quantiles(shape, lower, upper, key)
    is_narrowed = dtype != drawn.dtype
    inside = rounded_between(drawn, lower, upper, dtype, low_ok=is_narrowed, high_ok=is_narrowed)
    return invalid_unless(inside, lower < upper)


def _levels(key: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """The uniform draws behind ``jax.random.truncated_normal``, kept off 0."""
    return draw(key, sample=jax.random.uniform, shape=shape, dtype=dtype) + jnp.finfo(dtype).epsneg


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _quantiles(shape: tuple[int, ...], lower: Array, upper: Array, key: Array) -> Array:
    """The quantiles at ``_levels``.

    JAX inverts ``erf``, which is right near the centre. In a tail ``erf`` is so close to 1 that
    few floats lie between its values at the bounds, and a draw that rounds to 1 is infinite.
    """
    reach = _SQRT_2 * lax.erf_inv(1 - jnp.finfo(lower.dtype).epsneg)
    central = jax.random.truncated_normal(key, lower, upper, shape, lower.dtype).clip(-reach, reach)
    is_left = upper < 0
    near = jnp.where(is_left, -upper, lower)
    far = jnp.where(is_left, -lower, upper)

    def with_tails() -> Array:
        span = lax.erf(far / _SQRT_2) - lax.erf(near / _SQRT_2)
        is_coarse = (near > 1) & ((span < 2**-10) | (jnp.abs(central) > 5))
        levels = _levels(key, shape, lower.dtype)
        tail = _tail_quantile(jnp.where(is_left, 1 - levels, levels), near, far)
        return jnp.where(is_coarse, jnp.where(is_left, -tail, tail), central)

    drawn: Array = lax.cond((near > 1).any(), with_tails, lambda: central)
    return drawn


@_quantiles.defjvp
def _quantiles_jvp(
    shape: tuple[int, ...], primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """Differentiate ``cdf(z) = (1 - level) * cdf(lower) + level * cdf(upper)``."""
    lower, upper, key = primals
    z = _quantiles(shape, lower, upper, key)
    levels = _levels(key, shape, z.dtype)

    def density_ratio(bound: Array) -> Array:
        finite = jnp.where(jnp.isinf(bound), z, bound)
        return jnp.where(jnp.isinf(bound), 0, jnp.exp((z - finite) * (z + finite) / 2))

    by_lower = (1 - levels) * density_ratio(lower)
    by_upper = levels * density_ratio(upper)
    return z, by_lower * tangents[0] + by_upper * tangents[1]


def _tail_quantile(level: Array, near: Array, far: Array) -> Array:
    """The quantile of a standard normal between ``1 < near < far``, by Newton's method."""
    at_near = _mills_ratio(near)

    def decay(offset: Array) -> Array:
        """``-log(P(z > near + offset) / P(z > near))``, which cannot underflow."""
        return offset * (near + offset / 2) - jnp.log(_mills_ratio(near + offset) / at_near)

    width = jnp.minimum(far - near, 50 / near)  # No draw is as rare as exp(-50).
    target = -jnp.log1p(level * jnp.expm1(-decay(width)))
    start = 2 * target / (near + jnp.sqrt(near**2 + 2 * target))

    def improve(_: Array, offset: Array) -> Array:
        return offset - (decay(offset) - target) * _mills_ratio(near + offset)

    offset: Array = lax.fori_loop(0, 4, improve, start)
    return near + offset


def _mills_ratio(x: Array) -> Array:
    """The normal's upper tail divided by its density, for a positive ``x``."""
    switch = 5 if x.dtype == jnp.float32 else 16  # From here, the continued fraction is exact.
    direct = math.sqrt(math.pi / 2) * lax.erfc(x / _SQRT_2) * jnp.exp(x**2 / 2)
    denominator = x
    for term in range(10, 0, -1):
        denominator = x + term / denominator
    return jnp.where(x < switch, direct, 1 / denominator)
