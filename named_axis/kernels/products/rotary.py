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
    """``cos`` and ``sin`` have one value for each pair.

    They are spread to the extent of ``x`` before they meet it. XLA then holds them in memory, where
    on the CPU it would otherwise compute them again for every head.
    """

    def paired(first: Array, second: Array) -> Array:
        if not interleaved:
            return jnp.concatenate([first, second], axis)
        shape = list(first.shape)
        shape[axis] *= 2
        return jnp.stack([first, second], axis + 1).reshape(shape)

    if interleaved:
        shape = (*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :])
        first, second = jnp.unstack(x.reshape(shape), axis=axis + 1)
    else:
        first, second = jnp.split(x, 2, axis)
    return x * paired(cos, cos) + paired(second, first) * paired(-sin, sin)
