"""Weighted means and variances. A bad weight, or a group with no weight, gives NaN."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import is_integer, widen
from named_axis.kernels.reductions.moments import offsets, root
from named_axis.kernels.reductions.sums import AxisNumbers, first_position, flat_coordinates
from named_axis.kernels.scaling import exponent_of, power_of_two, scale_for_squares, scaled


def _peak(x: Array, axes: AxisNumbers) -> Array:
    return lax.stop_gradient(x).max(axes, keepdims=True, initial=0)


def zero_if_barely_negative(weight: Array) -> Array:
    """The cosine of a pole's latitude is -4e-8 in float32."""
    noise = jnp.finfo(weight.dtype).eps * lax.stop_gradient(weight).max(initial=0)
    return jnp.where((weight < 0) & (weight >= -noise), 0, weight)


def _kept_weights(weight: Array, mask: Array, shape: tuple[int, ...], axes: AxisNumbers) -> Array:
    """The weights at full extent along ``axes``, scaled so that a group's largest is 1 to 2."""
    is_valid = (weight >= 0) & (weight < jnp.inf)
    weight = weight * jnp.where(is_valid, mask.astype(weight.dtype), jnp.nan)
    group = tuple(extent if axis in axes else 1 for axis, extent in enumerate(shape))
    weight = jnp.broadcast_to(weight, jnp.broadcast_shapes(weight.shape, group))
    peak = _peak(weight, axes)
    return weight * power_of_two(-exponent_of(jnp.where(peak > 0, peak, 1)), weight.dtype)


def weighted_mean(x: Array, mask: Array, weight: Array, *, axes: AxisNumbers) -> Array:
    dtype, (x, weight) = widen(x, weight)
    weight = _kept_weights(weight.real, mask, x.shape, axes)
    total = weight.sum(axes)
    mean = scaled(jnp.where(mask, x, 0), weight).sum(axes) / jnp.where(total == 0, 1, total)
    return jnp.where(total == 0, jnp.nan, mean).astype(dtype)


def weighted_variance(
    x: Array, mask: Array, weight: Array, correction: Array, *, axes: AxisNumbers, as_root: bool
) -> Array:
    """The divisor is ``sum(w) - correction * sum(w ** 2) / sum(w)``, as in ``numpy.cov``."""
    dtype, (wide, weight) = widen(x, weight)
    x = x if is_integer(x.dtype) else wide
    weight = _kept_weights(weight.real, mask, x.shape, axes)

    def add_up(values: Array) -> Array:
        return values.sum(axes, values.dtype, keepdims=True)

    is_empty = add_up(weight) == 0
    total = jnp.where(is_empty, 1, add_up(weight))

    # Measured from a heavy value, a large mean costs no digits, and a constant group gives 0.
    is_origin = flat_coordinates(weight.shape, axes) == first_position(weight > 0.5, axes)
    origin = add_up(jnp.where(is_origin, lax.stop_gradient(x), jnp.zeros_like(x)))
    shifted = jnp.where(mask, offsets(x, origin), 0).astype(wide.dtype)
    centred = jnp.where(mask, shifted - add_up(scaled(shifted, weight / total)), 0)
    size = _peak(jnp.where(weight > 0, jnp.abs(centred), 0), axes)
    scale = jnp.where(size == 0, 1, scale_for_squares(size))
    centred = scaled(centred, scale)
    squares = add_up((scaled(centred, weight) * jnp.conj(centred)).real)

    # `total - weight` would cancel where one weight is nearly the whole.
    others = jnp.where(is_origin, add_up(jnp.where(is_origin, 0, weight)), total - weight)
    divisor = add_up(weight * (others + (1 - correction.astype(weight.dtype)) * weight)) / total
    variance = squares / jnp.where(is_empty, 1, jnp.where(divisor < 0, 0, divisor))
    unit = 1 / scale
    spread = root(variance) * unit if as_root else variance * unit * unit
    return jnp.where(is_empty, jnp.nan, spread).squeeze(axes).astype(jnp.finfo(dtype).dtype)
