"""Rotary position embedding."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import cast_all, result_dtype, working_dtype


def rope(x: Array, positions: Array, base: Array, *, axis: int, interleaved: bool) -> Array:
    """Turn every pair along ``axis``, at frequencies that fall from 1 towards ``1 / base``."""
    dtype = working_dtype(result_dtype(x, inexact=True))
    extent = x.shape[axis]
    shape = [1] * x.ndim
    shape[axis] = extent // 2
    exponents = 2 * lax.broadcasted_iota(dtype, shape, axis) / extent
    frequencies = 1 / base.astype(dtype) ** exponents
    return rope_at(x, positions, frequencies, axis=axis, interleaved=interleaved)


def rope_at(
    x: Array, positions: Array, frequencies: Array, *, axis: int, interleaved: bool
) -> Array:
    """Turn one pair for each frequency along ``axis``, and keep the features after those."""
    dtype = result_dtype(x, inexact=True)
    x, positions, frequencies = cast_all(working_dtype(dtype), x, positions, frequencies)
    angles = positions * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)

    turned = 2 * frequencies.shape[axis]
    if turned == x.shape[axis]:
        return _turn(x, cos, sin, axis, interleaved).astype(dtype)
    leading, rest = jnp.split(x, [turned], axis)
    return jnp.concatenate([_turn(leading, cos, sin, axis, interleaved), rest], axis).astype(dtype)


def _turn(x: Array, cos: Array, sin: Array, axis: int, interleaved: bool) -> Array:
    pairs = x.shape[axis] // 2
    member = axis + 1 if interleaved else axis
    shape = list(x.shape)
    shape[axis] = pairs
    shape.insert(member, 2)
    first, second = jnp.unstack(x.reshape(shape), axis=member)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.stack(turned, member).reshape(x.shape)
