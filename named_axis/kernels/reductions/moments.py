"""Variances and norms, which are right wherever the result is in range.

Each group is scaled by a power of two before it is squared. A group that is centred is first
shifted towards zero, so a large mean costs no digits, and a constant group has no deviations.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative, differentiated_as, gate
from named_axis.kernels.elementwise.arithmetic import absolute, sign
from named_axis.kernels.holding import held_for_gradient
from named_axis.kernels.precision import floating, is_integer, widen
from named_axis.kernels.reductions.sums import (
    AxisNumbers,
    count,
    count_kept,
    first_position,
    flat_coordinates,
    with_nans,
)
from named_axis.kernels.scaling import scale_for_squares, scaled
from named_axis.kernels.tuning import in_this_context, tunable


def squared(x: Array) -> Array:
    """The squared magnitude, of complex numbers too."""
    return (x * jnp.conj(x)).real


@derivative(lambda t, y, a, b: t, lambda t, y, a, b: -t)
def difference(a: Array, b: Array) -> Array:
    """``a - b``, which is 0 for equal values even if XLA fuses it with a product, unrounded."""
    return jnp.where((a == b) & jnp.isfinite(b), 0, a - b)


@tunable
def scaled_squares(x: Array, floor: Array | float, *, axes: AxisNumbers) -> tuple[Array, Array]:
    """The sum of the squares of ``x * scale``, and that scale, which keeps them in range.

    Values far below ``floor`` may underflow.
    """
    peak = jnp.abs(x).max(axes, keepdims=True, initial=0)
    scale = jnp.where(peak == 0, 1, scale_for_squares(jnp.maximum(peak, floor)))
    return squared(scaled(x, scale)).sum(axes, keepdims=True), scale


def _first(x: Array, axes: AxisNumbers) -> Array:
    """The first value of each group if it is finite, and else 0."""
    corner = x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    return jnp.where(jnp.isfinite(corner), corner, 0).sum(axes, x.dtype, keepdims=True)


class Centring(NamedTuple):
    """The statistics of each group, with the reduced axes at extent 1. Do not differentiate it."""

    shift: Array
    scale: Array
    """It is 0 for a constant group, since XLA may fuse ``x - shift`` with a product, unrounded."""
    mean: Array
    """Of ``(x - shift) * scale``."""
    squares: Array
    """The sum of the squared deviations from that mean."""


def shift_and_range(low: Array, high: Array) -> tuple[Array, Array]:
    """The finite point between the bounds that is nearest to 0, and their distance."""
    zero, top = lax.full_like(low, 0), jnp.finfo(low.dtype).max
    shift = lax.max(lax.min(lax.max(low, zero), lax.min(high, top)), -top)
    is_constant = lax.eq(low, shift) & lax.eq(high, shift)
    return shift, lax.select(is_constant, zero, high - low)


def scale_for_range(size: Array) -> Array:
    return lax.select(size == 0, size, scale_for_squares(size))


def _bounds(x: Array, axes: AxisNumbers) -> tuple[Array, Array]:
    return x.min(axes, keepdims=True, initial=jnp.inf), x.max(axes, keepdims=True, initial=-jnp.inf)


@tunable
def centring(x: Array, *, axes: AxisNumbers) -> Centring:
    shift, size = shift_and_range(*_bounds(x.real, axes))
    if jnp.iscomplexobj(x):
        imaginary, other_size = shift_and_range(*_bounds(x.imag, axes))
        shift, size = lax.complex(shift, imaginary), size + other_size
    scale = scale_for_range(size)
    values = scaled(x - shift, scale)
    mean = values.mean(axes, keepdims=True)
    return Centring(shift, scale, mean, squared(values - mean).sum(axes, keepdims=True))


@partial(jax.jit, static_argnums=(1, 2), inline=True)  # An op and its rule share one trace.
def statistics(x: Array, axes: AxisNumbers, centred: bool) -> Centring:
    """As ``centring``. Unless ``centred``, the shift and the mean are 0."""
    x = lax.stop_gradient(x)
    if centred:
        return centring(x, axes=axes)
    # In training, the tuned form takes longer to compile than it is worth.
    squares, scale = scaled_squares.plain(x, 0, axes=axes)
    zero = jnp.zeros_like(squares)
    return Centring(zero, scale, zero, squares)


@tunable
def forward_statistics(x: Array, eps: Array, *, axes: AxisNumbers, centred: bool) -> Centring:
    """``statistics`` if nothing is differentiated. Beside ``eps``, squares may underflow."""
    found: Centring = statistics(x, axes, centred)
    return found


def _constant_centring(x: Array, axes: AxisNumbers) -> Centring:
    find = differentiated_as(
        in_this_context(lambda x: statistics(x, axes, True)),
        lambda x: forward_statistics(x, jnp.zeros(()), axes=axes, centred=True),
    )
    found: Centring = lax.stop_gradient(find(x))
    return found


def _centring_rule(
    t: Array, y: Array, x: Array, values: Array, scale: Array, *, axes: AxisNumbers
) -> Array:
    return scaled(t - t.mean(axes, keepdims=True), scale)


@derivative(_centring_rule, None, None)
def _centred(x: Array, values: Array, scale: Array, *, axes: AxisNumbers) -> Array:
    """The scaled deviations ``values``, which are known already, as a function of ``x``."""
    return values


def _squares_rule(t: Array, y: Array, x: Array, squares: Array, *, axes: AxisNumbers) -> Array:
    return 2 * (t * jnp.conj(x)).real.sum(axes, keepdims=True)


@derivative(_squares_rule, None)
def _sum_of_squares(x: Array, squares: Array, *, axes: AxisNumbers) -> Array:
    """``squares``, which is known already, as a function of ``x``."""
    return squares


class Deviations(NamedTuple):
    """How far values are from the centre of their group, times a constant ``scale`` for each."""

    values: Array
    squares: Array
    scale: Array
    centre: Array | None
    """The mean, unscaled and with no derivative, or None if the centre is 0."""


def deviations(
    x: Array, axes: AxisNumbers, *, centred: bool, floor: Array | float = 0
) -> Deviations:
    """Without centring, ``floor`` is a size below which the caller needs no digits."""
    constant, floor = lax.stop_gradient((x, jnp.abs(floor).astype(x.real.dtype)))
    if centred:
        shift, scale, mean, squares = _constant_centring(x, axes)
        values = scaled(constant - shift, scale) - mean
        scale = jnp.where(scale == 0, 1, scale)
        values, centre = _centred(x, values, scale, axes=axes), shift + scaled(mean, 1 / scale)
    else:
        squares, scale = scaled_squares(constant, floor, axes=axes)
        values, centre = scaled(x, scale), None
    return Deviations(values, _sum_of_squares(values, squares, axes=axes), scale, centre)


@derivative(lambda t, y, x: gate(y != 0, t, 0.5 / jnp.where(y != 0, y, 1)))
def root(x: Array) -> Array:
    """The square root, with no gradient at zero."""
    return jnp.sqrt(x)


def _spread_rule(
    t: Array,
    y: Array,
    x: Array,
    divisor: Array,
    values: Array,
    squares: Array,
    scale: Array,
    *,
    axes: AxisNumbers,
    as_root: bool,
) -> Array:
    """The chain rule would pass through the square of the scale, which may be out of range."""
    if not as_root:
        return (t * jnp.conj(values)).real.sum(axes, keepdims=True) * (2 / divisor * (1 / scale))
    varies = y != 0
    slope = scaled(jnp.conj(values), lax.rsqrt(jnp.where(varies, squares, 1) * divisor))
    return gate(varies, t, slope).real.sum(axes, keepdims=True)


def _divisor_rule(
    t: Array, y: Array, x: Array, divisor: Array, *_: Array, axes: AxisNumbers, as_root: bool
) -> Array:
    return t * (y / divisor * (-0.5 if as_root else -1))


@derivative(_spread_rule, _divisor_rule, None, None, None)
def _unscaled(
    x: Array,
    divisor: Array,
    values: Array,
    squares: Array,
    scale: Array,
    *,
    axes: AxisNumbers,
    as_root: bool,
) -> Array:
    unit = 1 / scale
    return jnp.sqrt(squares / divisor) * unit if as_root else squares / divisor * unit * unit


def _spread(
    x: Array, found: Deviations, divisor: Array | int, axes: AxisNumbers, as_root: bool = False
) -> Array:
    """The sum of the squared deviations of ``x`` over ``divisor``, or the root of that."""
    divisor = jnp.asarray(divisor).astype(found.squares.dtype)
    operands = x, divisor, found.values, found.squares, found.scale
    return _unscaled(*operands, axes=axes, as_root=as_root).squeeze(axes)


@floating
def mean_square(x: Array, *, axes: AxisNumbers) -> Array:
    return _spread(x, deviations(x, axes, centred=False), count(x, axes), axes)


def offsets(x: Array, origin: Array) -> Array:
    """``x - origin`` as floats. Integers are subtracted first, so that large ones keep digits."""
    if not is_integer(x.dtype):
        _, (x, origin) = widen(x, origin)
        return difference(x, origin)
    gap = (jnp.maximum(x, origin) - jnp.minimum(x, origin)).astype(f"u{x.dtype.itemsize}")
    return jnp.where(x < origin, -gap.astype(float), gap.astype(float))


def variance(x: Array, correction: Array, *, axes: AxisNumbers, as_root: bool) -> Array:
    """The variance, or with ``as_root`` the standard deviation."""
    dtype, (x,) = widen(offsets(x, _first(x, axes)) if is_integer(x.dtype) else x)
    divisor = jnp.maximum(count(x, axes) - correction.astype(x.real.dtype), 0)
    spread = _spread(x, deviations(x, axes, centred=True), divisor, axes, as_root)
    return spread.astype(jnp.finfo(dtype).dtype)


@derivative(lambda t, y, x, mean, axes: t.mean(axes), None)
def _mean(x: Array, mean: Array, *, axes: AxisNumbers) -> Array:
    """``mean``, which is known already, as a function of ``x``."""
    return mean.squeeze(axes)


def moments(x: Array, *, axes: AxisNumbers) -> tuple[Array, Array]:
    """The mean and the uncorrected variance."""
    if is_integer(x.dtype):
        mean, _ = moments(x.astype(float), axes=axes)
        return mean, variance(x, jnp.zeros(()), axes=axes, as_root=False)
    dtype, (x,) = widen(x)
    found = deviations(x, axes, centred=True)
    assert found.centre is not None
    spread = _spread(x, found, count(x, axes), axes).astype(jnp.finfo(dtype).dtype)
    return _mean(x, found.centre, axes=axes).astype(dtype), spread


def masked_variance(
    x: Array, mask: Array, correction: Array, *, axes: AxisNumbers, as_root: bool
) -> Array:
    """As ``variance``, of what the mask keeps."""
    dtype, _ = widen(x)
    counts = count_kept(mask, x.shape, axes)
    mask = jnp.broadcast_to(mask, x.shape)
    is_first = flat_coordinates(x.shape, axes) == first_position(mask, axes)
    first = jnp.where(is_first, lax.stop_gradient(x), jnp.zeros_like(x))
    shifted = jnp.where(mask, offsets(x, first.sum(axes, x.dtype, keepdims=True)), 0)
    counts = counts.astype(shifted.real.dtype)
    centre = scaled(shifted, 1 / jnp.maximum(counts, 1)).sum(axes, keepdims=True)
    centred = jnp.where(mask, shifted - centre, 0)
    divisor = jnp.maximum(counts - correction.astype(counts.dtype), 0)
    spread = _spread(centred, deviations(centred, axes, centred=False), divisor, axes, as_root)
    return spread.astype(jnp.finfo(dtype).dtype)


def _power_norm_rule(t: Array, y: Array, size: Array, p: Array, *, axes: AxisNumbers) -> Array:
    y = jnp.expand_dims(y, axes)
    varies = (size != 0) & (y != 0)
    ratio = jnp.where(varies, size, 1) / jnp.where(varies, y, 1)
    return gate(varies, t, ratio ** (p - 1)).sum(axes)


@derivative(_power_norm_rule, None)
def _power_norm(size: Array, p: Array, *, axes: AxisNumbers) -> Array:
    """If the largest power is far from 1, it is scaled to 1."""
    direction = jnp.sign(p)
    unit = jnp.abs((size * direction).max(axes, keepdims=True, initial=-jnp.inf))
    is_extreme = jnp.abs(p * jnp.log2(unit)) > 60
    unit = jnp.where(is_extreme & (unit > 0) & jnp.isfinite(unit), unit, 1)
    unit = jnp.minimum(unit, 1 / jnp.finfo(unit.dtype).tiny)  # XLA multiplies by its reciprocal.
    return jnp.sum((size / unit) ** p, axes) ** (1 / p) * unit.squeeze(axes)


@floating
def norm(x: Array, p: Array, *, axes: AxisNumbers, special: float | None) -> Array:
    """The p-norm. ``special`` is ``p`` again if that has a formula of its own, else None."""
    if special == 2:
        return _spread(x, deviations(x, axes, centred=False), 1, axes, as_root=True)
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
