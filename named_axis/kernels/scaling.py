"""Scaling by powers of two, which is exact, to keep intermediate values in range."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import DType


def _largest_exponent(dtype: DType) -> int:
    """The largest power of two whose reciprocal is not subnormal."""
    return -int(jnp.finfo(dtype).minexp)


def exponent_of(x: Array) -> Array:
    """``floor(log2(abs(x)))``, limited to what ``power_of_two`` takes. That of 0 is the lowest."""
    size = jnp.abs(lax.stop_gradient(x))
    limit = _largest_exponent(size.dtype)
    bits = lax.bitcast_convert_type(size, jnp.dtype(f"i{size.dtype.itemsize}"))
    biased = (bits >> jnp.finfo(size.dtype).nmant).astype(int)
    return jnp.clip(biased - (limit + 1), -limit, limit)


def power_of_two(exponent: Array, dtype: DType) -> Array:
    """``2 ** exponent`` in the real dtype of ``dtype``. Unlike XLA's ``exp2``, it is exact."""
    real = jnp.finfo(dtype)
    biased = (exponent + _largest_exponent(dtype) + 1).astype(f"i{real.dtype.itemsize}")
    return lax.bitcast_convert_type(biased << real.nmant, real.dtype)


def scale_for_squares(size: Array) -> Array:
    """A power of two that makes ``size`` safe to square and sum. It is 1 for ordinary sizes."""
    bits = int(jnp.finfo(size.dtype).maxexp)
    limit, step = 2.0 ** (bits * 5 // 16), 2.0 ** (bits * 3 // 8)  # In float32, 2**40 and 2**48.
    down, up, one = (lax.full_like(size, factor) for factor in (1 / step, step, 1))

    def one_step(size: Array) -> Array:  # Every norm traces this, and `lax` traces faster.
        is_small = lax.lt(size, size.dtype.type(1 / limit))
        is_large = lax.gt(size, size.dtype.type(limit))
        return lax.select(is_large, down, lax.select(is_small, up, one))

    first = one_step(size)
    return first * one_step(size * first)


def scaled(x: Array, factor: Array) -> Array:
    """``x`` times a real factor. A complex product would turn an infinity into NaN."""
    return lax.complex(x.real * factor, x.imag * factor) if jnp.iscomplexobj(x) else x * factor


def ldexp(x: Array, exponent: Array) -> Array:
    """``x * 2 ** exponent``, in two finite steps, so that 0 stays 0."""
    limit = 2 * _largest_exponent(x.dtype)
    exponent = jnp.clip(exponent, -limit, limit).astype(int)
    half = exponent >> 1
    return scaled(scaled(x, power_of_two(half, x.dtype)), power_of_two(exponent - half, x.dtype))
