"""Random draws from a JAX key."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from named_axis.kernels import integers
from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.precision import DType, cast_all, invalid, working_dtype
from named_axis.kernels.tuning import tunable


@tunable
def draw(
    key: Array, *, sample: Callable[..., Array], shape: tuple[int, ...], dtype: DTypeLike
) -> Array:
    """Call a sampler of ``jax.random``."""
    return sample(key, shape, dtype)


def below_resolution(key: Array, dtype: DType) -> Array:
    """One draw from the gap between two neighbouring values of ``jax.random.uniform``.

    In float32 those are 1.2e-7 apart, so without it no event could be rarer than that.
    """
    return jax.random.uniform(jax.random.fold_in(key, 1), (), dtype) * jnp.finfo(dtype).eps


def rounded_between(
    x: Array, low: Array, high: Array, dtype: DType, *, low_ok: bool, high_ok: bool
) -> Array:
    """Round to ``dtype``, but not past a bound, nor onto one that is not ``ok``.

    If ``dtype`` has no such value, the result is the nearest to the bounds. Gradients are those
    of ``x``.
    """
    low, high = lax.stop_gradient((low, high))
    least, most = cast_all(dtype, low, high)
    top = jnp.asarray(jnp.finfo(dtype).max, dtype)
    above, below = jnp.nextafter(least, top), jnp.nextafter(most, -top)
    first = jnp.where(least.astype(low.dtype) < low, above, least) if low_ok else above
    last = jnp.where(most.astype(high.dtype) > high, below, most) if high_ok else below
    has_room = first <= last
    first, last = jnp.where(has_room, first, least), jnp.where(has_room, last, most)
    fixed = lax.stop_gradient(x)
    return jnp.clip(fixed.astype(dtype), first, last) + (x - fixed).astype(dtype)


def half_open(x: Array, low: Array, high: Array, *, dtype: DType) -> Array:
    """Round uniform draws into ``[low, high)``. Bad bounds give NaN."""
    x, low, high = cast_all(working_dtype(dtype), x, low, high)
    top = jnp.finfo(dtype).max.astype(x.dtype)
    inside = rounded_between(x, low, high, dtype, low_ok=True, high_ok=False)
    return invalid_unless(inside, (-top <= low) & (low <= high) & (high <= top))


def between(unit: Array, low: Array, high: Array, *, dtype: DType) -> Array:
    """Stretch draws from ``[0, 1)``, as ``jax.random.uniform`` does."""
    low, high = cast_all(unit.dtype, low, high)
    scale = jnp.where(jnp.isinf(high - low), 2, 1)
    stretched = (unit * (high / scale - low / scale) + low / scale) * scale
    return half_open(stretched, low, high, dtype=dtype)


def bernoulli(p: Array, key: Array, *, shape: tuple[int, ...]) -> Array:
    """True with probability ``p``. False if that is no probability."""
    unit = draw(key, sample=jax.random.uniform, shape=shape, dtype=float)
    p = p.astype(unit.dtype)
    return (below_resolution(key, unit.dtype) < p - unit) & (p <= 1)


@partial(jax.jit, static_argnames=("shape", "dtype"))
def randint(low: Array, high: Array, key: Array, *, shape: tuple[int, ...], dtype: DType) -> Array:
    """Uniform integers from ``[low, high)``. Bad bounds give the invalid value."""
    drawn = jax.random.randint(key, shape, low, high, dtype)
    if dtype.itemsize >= 4:
        drawn = _without_modulo_bias(drawn, key, low, high)
    limits = np.iinfo(dtype)
    least, most = jnp.asarray(limits.min, dtype), jnp.asarray(limits.max, dtype)
    overflows = integers.less(low, least) | (integers.less(most, high - 1) & (high > 0))
    return jnp.where(integers.less(low, high) & ~overflows, drawn, invalid(dtype))


def _without_modulo_bias(drawn: Array, key: Array, low: Array, high: Array) -> Array:
    """Draw again from wide ranges, in which JAX makes some values up to twice as likely as others.

    It takes one random word modulo the span. This takes a number of two words.
    """
    bits = 8 * drawn.dtype.itemsize
    unsigned = np.dtype(f"uint{bits}")
    start = low.astype(unsigned)
    span = jnp.maximum(high.astype(unsigned) - start, 1)
    is_biased = (-span % span) >> (bits - 12) > 0

    def add(a: Array, b: Array) -> Array:
        return jnp.where(a >= span - b, a - (span - b), a + b)

    def redrawn() -> Array:
        first, second = jax.random.bits(key, (2, *drawn.shape), unsigned)
        shifted = lax.fori_loop(0, bits, lambda _, word: add(word, word), first % span)
        return jnp.where(
            is_biased, (start + add(shifted, second % span)).astype(drawn.dtype), drawn
        )

    result: Array = lax.cond(is_biased.any(), redrawn, lambda: drawn)
    return result


def straight_through(soft: Array, *, axes: tuple[int]) -> Array:
    """One-hot at the first largest value, with the gradient of ``soft``."""
    (axis,) = axes
    hard = jax.nn.one_hot(soft.argmax(axis), soft.shape[axis], dtype=soft.dtype, axis=axis)
    return hard + (soft - lax.stop_gradient(soft))
