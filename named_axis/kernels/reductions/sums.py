"""Sums, moments and norms."""

import math
from collections.abc import Callable
from functools import cache

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative, gate
from named_axis.kernels.elementwise.arithmetic import absolute, sign
from named_axis.kernels.elementwise.masks import coordinates
from named_axis.kernels.holding import held_for_gradient
from named_axis.kernels.precision import floating, highest, numeric, widen

AxisNumbers = tuple[int, ...]


def count(x: Array, axes: AxisNumbers) -> int:
    """How many elements a reduction over ``axes`` combines."""
    return math.prod(x.shape[axis] for axis in axes)


def flat_coordinates(shape: tuple[int, ...], axes: AxisNumbers) -> Array:
    """The row-major position within ``axes``, taken in the order given."""
    flat = jnp.zeros((), int)
    for axis in axes:
        flat = flat * shape[axis] + coordinates(shape, axis)
    return flat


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
    # Narrow integers accumulate as they do in a sum.
    return jnp.cumsum(x, axes[0], dtype=jnp.sum(x, ()).dtype)


def _squared(x: Array) -> Array:
    """The squared magnitude, of complex numbers too."""
    return (x * jnp.conj(x)).real


@floating
def mean_square(x: Array, *, axes: AxisNumbers) -> Array:
    return jnp.mean(_squared(x), axes)


def masked_total(x: Array, mask: Array, *, axes: AxisNumbers) -> Array:
    return total(jnp.where(mask, x, jnp.zeros_like(x)), axes=axes)


def masked_mean(x: Array, mask: Array, *, axes: AxisNumbers) -> Array:
    dtype, (x,) = widen(x)
    kept = jnp.where(mask, x, 0)
    counts = jnp.broadcast_to(mask, kept.shape).sum(axes, x.dtype)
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


def _squared_deviations(x: Array, axes: AxisNumbers) -> Array:
    # Shifting by one of the values makes the variance of a constant group exactly zero.
    first = x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    shifted = x - lax.stop_gradient(first)
    return jnp.sum(_squared(shifted - jnp.mean(shifted, axes, keepdims=True)), axes)


@floating
def moments(x: Array, *, axes: AxisNumbers) -> tuple[Array, Array]:
    """The mean and the uncorrected variance."""
    return jnp.mean(x, axes), _squared_deviations(x, axes) / count(x, axes)


@floating
def variance(x: Array, correction: Array, *, axes: AxisNumbers) -> Array:
    return _squared_deviations(x, axes) / jnp.maximum(count(x, axes) - correction.real, 0)


@derivative(lambda t, y, x: gate(y != 0, t, 0.5 / jnp.where(y != 0, y, 1)))
def root(x: Array) -> Array:
    """The square root, with no gradient at zero."""
    return jnp.sqrt(x)


@floating
def deviation(x: Array, correction: Array, *, axes: AxisNumbers) -> Array:
    """The standard deviation, with no gradient for a constant group."""
    return root(variance(x, correction, axes=axes))


def _first_kept(x: Array, mask: Array, axes: AxisNumbers) -> Array:
    """The first value of each group that the mask keeps, or 0, with ``axes`` at extent 1."""
    flat = flat_coordinates(x.shape, axes) + jnp.zeros((1,) * x.ndim, int)
    never = highest(flat.dtype)
    first = jnp.where(mask, flat, never).min(axes, keepdims=True, initial=never)
    return jnp.where(flat == first, x, 0).sum(axes, keepdims=True)


def _masked_variance(x: Array, mask: Array, correction: Array, axes: AxisNumbers) -> Array:
    counts = jnp.broadcast_to(mask, x.shape).sum(axes, x.real.dtype, keepdims=True)
    # Shifting by one of the values makes the variance of a constant group exactly zero.
    shifted = jnp.where(mask, x - _first_kept(lax.stop_gradient(x), mask, axes), 0)
    centre = shifted.sum(axes, keepdims=True) / counts.astype(x.dtype)
    squares = _squared(jnp.where(mask, shifted - centre, 0)).sum(axes)
    return squares / jnp.maximum(counts.squeeze(axes) - correction.astype(counts.dtype), 0)


def masked_variance(
    x: Array, mask: Array, correction: Array, *, axes: AxisNumbers, as_root: bool
) -> Array:
    """The variance of what the mask keeps, or with ``as_root`` its standard deviation."""
    dtype, (x,) = widen(x)
    spread = _masked_variance(x, mask, correction, axes)
    return (root(spread) if as_root else spread).astype(jnp.finfo(dtype).dtype)


def with_nans(best: Array, x: Array, axes: AxisNumbers) -> Array:
    """A maximum or minimum of ``x`` with NaN put back: on the CPU, a long reduction drops it."""
    return jnp.where(jnp.isnan(x).any(axes), jnp.nan, best)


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


def _power_norm_rule(t: Array, y: Array, size: Array, p: Array, *, axes: AxisNumbers) -> Array:
    y = jnp.expand_dims(y, axes)
    varies = (size != 0) & (y != 0)
    ratio = jnp.where(varies, size, 1) / jnp.where(varies, y, 1)
    return gate(varies, t, ratio ** (p - 1)).sum(axes)


@derivative(_power_norm_rule, None)
def _power_norm(size: Array, p: Array, *, axes: AxisNumbers) -> Array:
    return jnp.sum(size**p, axes) ** (1 / p)


def _euclidean_rule(t: Array, y: Array, x: Array, *, axes: AxisNumbers) -> Array:
    y = jnp.expand_dims(y, axes)
    return gate(y != 0, t, jnp.conj(x) / jnp.where(y != 0, y, 1)).real.sum(axes)


@derivative(_euclidean_rule)
def euclidean(x: Array, *, axes: AxisNumbers) -> Array:
    """The 2-norm, with no gradient at zero."""
    return jnp.sqrt(_squared(x).sum(axes))


@floating
def norm(x: Array, p: Array, *, axes: AxisNumbers, special: float | None) -> Array:
    """The p-norm. ``special`` is ``p`` again if that has a formula of its own, else None."""
    if special == 2:
        return euclidean(x, axes=axes)
    size = absolute(x)
    if special is None:
        return _power_norm(size, p.real, axes=axes)
    if special == 0:
        return jnp.where(jnp.isnan(size), 1, sign(size)).sum(axes)
    if special == 1:
        return size.sum(axes)
    size = held_for_gradient(size)
    best = size.max(axes, initial=0) if special > 0 else size.min(axes, initial=jnp.inf)
    return with_nans(best, size, axes)
