"""Medians, quantiles, and reductions that skip NaN."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.holding import held_for_gradient
from named_axis.kernels.precision import floating
from named_axis.kernels.reductions import sums
from named_axis.kernels.reductions.ordering import argsort, extreme_rule
from named_axis.kernels.reductions.sums import AxisNumbers, count


def nansum(x: Array, *, axes: AxisNumbers) -> Array:
    return sums.masked_total(x, ~jnp.isnan(x), axes=axes)


def nanmean(x: Array, *, axes: AxisNumbers) -> Array:
    return sums.masked_mean(x, ~jnp.isnan(x), axes=axes)


def _as_rows(x: Array, axes: AxisNumbers) -> Array:
    """``x`` with ``axes`` merged, row-major, into a last axis."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*(x.shape[axis] for axis in others), count(x, axes))
    return x.transpose(*others, *axes).reshape(shape)


def _order(rows: Array) -> Array:
    """The positions that sort each row, stably, with NaN last."""
    return argsort(rows, axes=(rows.ndim - 1,), descending=False)


def _take(rows: Array, index: Array) -> Array:
    return jnp.take_along_axis(rows, index, -1, mode="promise_in_bounds")


def median(x: Array, *, axes: AxisNumbers) -> Array:
    """The lower of the middle values, or the first NaN."""
    rows = _as_rows(x, axes)
    middle = lax.index_in_dim(_order(rows), (rows.shape[-1] - 1) // 2, rows.ndim - 1)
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


@floating
def quantile(x: Array, q: Array, *, axes: AxisNumbers, interpolation: str) -> Array:
    """``q`` broadcasts against the other axes of ``x``. One outside 0 to 1 gives NaN."""
    rows = _as_rows(x, axes)
    order = _order(rows)
    q = jnp.expand_dims(q, range(q.ndim, rows.ndim))
    valid = (q >= 0) & (q <= 1)
    last = jnp.asarray(rows.shape[-1] - 1).astype(q.dtype)
    rank = jnp.where(valid & ~jnp.isnan(rows).any(-1, keepdims=True), q, 1) * last

    def ranked(position: Array) -> Array:
        # A float may round the last position of a long row upward.
        return _take(rows, _take(order, jnp.minimum(position.astype(int), rows.shape[-1] - 1)))

    below = jnp.floor(rank)
    above = jnp.ceil(rank)
    if interpolation == "lower":
        result = ranked(below)
    elif interpolation == "higher":
        result = ranked(above)
    elif interpolation == "nearest":
        result = ranked(jnp.round(rank))
    else:
        weight = rank - below if interpolation == "linear" else jnp.full_like(rank, 0.5)
        result = _interpolate(ranked(below), ranked(above), weight)
    return invalid_unless(result, valid).squeeze(-1)
