"""Sums and means."""

import math
from collections.abc import Callable
from functools import cache

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative, gate
from named_axis.kernels.elementwise.masks import coordinates
from named_axis.kernels.precision import floating, highest, numeric, widen
from named_axis.kernels.reductions.scans import running_sum

AxisNumbers = tuple[int, ...]


def count(x: Array, axes: AxisNumbers) -> int:
    """How many elements a reduction over ``axes`` combines."""
    return math.prod(x.shape[axis] for axis in axes)


def count_kept(mask: Array, shape: tuple[int, ...], axes: AxisNumbers) -> Array:
    """How many elements of each group a mask keeps, with ``axes`` at extent 1.

    The mask is counted at its own size, as XLA would count every copy of a broadcast one.
    """
    mask = lax.broadcast_to_rank(mask, len(shape))
    repeats = math.prod(shape[axis] for axis in axes if mask.shape[axis] == 1)
    return mask.sum(axes, keepdims=True) * repeats


def flat_coordinates(shape: tuple[int, ...], axes: AxisNumbers) -> Array:
    """The row-major position within ``axes``, taken in the order given."""
    flat = jnp.zeros((), int)
    for axis in axes:
        flat = flat * shape[axis] + coordinates(shape, axis)
    return flat


def first_position(mask: Array, axes: AxisNumbers) -> Array:
    """The lowest flat coordinate in each group that is true, or else one beyond every group."""
    flat = flat_coordinates(mask.shape, axes)
    never = highest(flat.dtype)
    return jnp.where(mask, flat, never).min(axes, keepdims=True, initial=never)


@cache
def over_axes(reduction: Callable[..., Array]) -> Callable[..., Array]:
    """One of JAX's reductions as a kernel, which takes ``axes`` where JAX takes ``axis``."""

    def kernel(x: Array, *, axes: AxisNumbers) -> Array:
        return reduction(x, axis=axes)

    kernel.__name__ = reduction.__name__
    return kernel


@numeric
def total(x: Array, *, axes: AxisNumbers) -> Array:
    return jnp.sum(x, axes)


@numeric
def cumsum(x: Array, *, axes: AxisNumbers) -> Array:
    dtype = jnp.sum(x, ()).dtype  # Narrow integers accumulate as they do in a sum.
    return running_sum(x.astype(dtype), axis=axes[0])


def masked_total(x: Array, mask: Array, *, axes: AxisNumbers) -> Array:
    return total(jnp.where(mask, x, jnp.zeros_like(x)), axes=axes)


def masked_mean(x: Array, mask: Array, *, axes: AxisNumbers) -> Array:
    dtype, (x,) = widen(x)
    kept = jnp.where(mask, x, 0)
    counts = count_kept(mask, kept.shape, axes).squeeze(axes).astype(x.dtype)
    return (kept.sum(axes) / counts).astype(dtype)


def allclose(
    a: Array, b: Array, rtol: Array, atol: Array, *, axes: AxisNumbers, equal_nan: bool
) -> Array:
    _, (a, b) = widen(a, b)
    error = jnp.abs(a - b)
    allowed = atol.astype(error.dtype) + rtol.astype(error.dtype) * jnp.abs(b)
    close = (a == b) | (jnp.isfinite(error) & (error <= allowed))
    if equal_nan:
        close |= jnp.isnan(a) & jnp.isnan(b)
    return close.all(axes)


def with_nans(best: Array, x: Array, axes: AxisNumbers) -> Array:
    """A maximum or minimum of ``x`` with NaN put back: on the CPU, a long reduction drops it."""
    # Magnitudes sum to NaN only if one is NaN, and floats are summed faster than booleans.
    return jnp.where(jnp.isnan(jnp.abs(lax.stop_gradient(x)).sum(axes)), jnp.nan, best)


def finite_peak(x: Array, axes: AxisNumbers) -> Array:
    """The maximum as a constant shift for ``exp``: zero where it is infinite."""
    peak = lax.stop_gradient(x).max(axes, keepdims=True, initial=-jnp.inf)
    return jnp.where(jnp.isinf(peak), 0, peak)


def _logsumexp_rule(t: Array, y: Array, x: Array, *, axes: AxisNumbers) -> Array:
    y = jnp.expand_dims(y, axes)
    possible = y != -jnp.inf
    return gate(possible, t, jnp.exp(x - jnp.where(possible, y, 0))).sum(axes)


@floating
@derivative(_logsumexp_rule)
def logsumexp(x: Array, *, axes: AxisNumbers) -> Array:
    """``ln(sum(exp(x)))``, with no gradient for a group that is all ``-inf``."""
    peak = finite_peak(x, axes)
    return jnp.log(jnp.exp(x - peak).sum(axes)) + peak.squeeze(axes)


def masked_logsumexp(x: Array, mask: Array, *, axes: AxisNumbers) -> Array:
    dtype, (x,) = widen(x)
    return logsumexp(jnp.where(mask, x, -jnp.inf), axes=axes).astype(dtype)
