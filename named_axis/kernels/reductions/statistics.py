"""Medians, quantiles, and reductions that skip NaN."""

from functools import partial, reduce

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.holding import held_for_gradient
from named_axis.kernels.precision import floating
from named_axis.kernels.reductions import sums
from named_axis.kernels.reductions.ordering import argsort, extreme_rule, ranked_position
from named_axis.kernels.reductions.sums import AxisNumbers, count
from named_axis.kernels.sizes import known_above


def nansum(x: Array, *, axes: AxisNumbers) -> Array:
    return sums.masked_total(x, ~jnp.isnan(x), axes=axes)


def nanmean(x: Array, *, axes: AxisNumbers) -> Array:
    return sums.masked_mean(x, ~jnp.isnan(x), axes=axes)


def _as_rows(x: Array, axes: AxisNumbers) -> Array:
    """``x`` with ``axes`` merged, row-major, into a last axis."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*(x.shape[axis] for axis in others), count(x, axes))
    return x.transpose(*others, *axes).reshape(shape)


def _take(rows: Array, index: Array) -> Array:
    return jnp.take_along_axis(rows, index, -1, mode="promise_in_bounds")


def median(x: Array, *, axes: AxisNumbers) -> Array:
    """The lower of the middle values, or the first NaN."""
    rows = _as_rows(x, axes)
    rank = (rows.shape[-1] - 1) // 2
    middle = ranked_position(lax.stop_gradient(rows), axis=rows.ndim - 1, rank=rank)
    missing = jnp.isnan(rows)
    first_missing = missing.argmax(-1, keepdims=True).astype(middle.dtype)
    index = jnp.where(missing.any(-1, keepdims=True), first_missing, middle)
    return _take(rows, index).squeeze(-1)


def shared_median(x: Array, *, axes: AxisNumbers) -> Array:
    """The median, with its gradient split evenly among ties."""
    sharing = derivative(partial(extreme_rule, skip=False, split=True))(median)
    return sharing(held_for_gradient(x), axes=axes)


def _interpolate(low: Array, high: Array, weight: Array) -> Array:
    """Linear interpolation that is exact between equal values, and infinite beside an infinity."""
    gap = high - low
    unbounded = jnp.where(weight == 0, low, (1 - weight) * low + weight * high)
    return jnp.where(jnp.isfinite(gap), low + weight * gap, unbounded)


def _long_rank(q: Array, q_error: Array, last: int) -> tuple[Array, Array]:
    """``(q + q_error) * last`` as an int and a fraction, where float32 cannot hold the product.

    It is a long multiplication in digits of 12 bits, whose products are exact.
    """
    leading = lax.reduce_precision(lax.stop_gradient(q), exponent_bits=8, mantissa_bits=11)
    digits = [float(last & (0xFFF << shift)) for shift in range(0, last.bit_length(), 12)]
    terms = [part * digit for part in (leading, q - leading, q_error) for digit in digits]
    whole = reduce(jnp.add, (jnp.round(term).astype(int) for term in terms))
    fraction = reduce(jnp.add, (term - jnp.round(term) for term in terms))
    # A decimal such as 0.1 is not exact, and should still land on its rank.
    nearest = jnp.round(fraction)
    fraction -= lax.stop_gradient(
        jnp.where(abs(fraction - nearest) < 2**-16, fraction - nearest, 0)
    )
    return whole + jnp.floor(fraction).astype(int), fraction - jnp.floor(fraction)


def rank_of(q: Array, q_error: Array, last: int) -> tuple[Array, Array]:
    """``q * last`` as an int and a fraction. Up to 2 ** 24 values, it is PyTorch's rounding."""
    if q.dtype == jnp.float32 and known_above(last + 1, 2**24):
        return _long_rank(q, q_error, last)
    rank = q * jnp.asarray(last).astype(q.dtype)
    return jnp.floor(rank).astype(int), rank - jnp.floor(rank)


@floating
def quantile(x: Array, q: Array, q_error: Array, *, axes: AxisNumbers, interpolation: str) -> Array:
    """``q`` broadcasts against the other axes of ``x``. One outside 0 to 1 gives NaN.

    ``q_error`` is what rounding a Python float to float32 took from ``q``.
    """
    rows = _as_rows(x, axes)
    order = argsort(rows, axes=(rows.ndim - 1,), descending=False)  # NaN comes last.
    q = jnp.expand_dims(q, range(q.ndim, rows.ndim))
    valid = (q >= 0) & (q <= 1)
    is_number = valid & ~jnp.isnan(rows).any(-1, keepdims=True)
    q, q_error = jnp.where(is_number, q, 1), jnp.where(is_number, q_error, 0)
    below, fraction = rank_of(q, q_error, rows.shape[-1] - 1)
    above = jnp.where(fraction > 0, below + 1, below)

    def ranked(position: Array) -> Array:
        return _take(rows, _take(order, position))

    if interpolation == "lower":
        result = ranked(below)
    elif interpolation == "higher":
        result = ranked(above)
    elif interpolation == "nearest":
        rounds_up = (fraction > 0.5) | ((fraction == 0.5) & (below % 2 == 1))
        result = ranked(jnp.where(rounds_up, above, below))
    else:
        weight = fraction if interpolation == "linear" else jnp.full_like(fraction, 0.5)
        result = _interpolate(ranked(below), ranked(above), weight)
    return invalid_unless(result, valid).squeeze(-1)
