"""Extremes and sorting. Ties go to the first position."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative, gate
from named_axis.kernels.holding import held, held_for_gradient
from named_axis.kernels.precision import highest, is_inexact, lowest, numeric
from named_axis.kernels.reductions.sums import AxisNumbers, count, flat_coordinates, with_nans
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.tuning import tunable
from named_axis.kernels.varying import vary_like


def candidates(x: Array, largest: bool, skip: bool) -> Array:
    """``x``, but with ``skip`` its infinities and NaN lose to every finite value."""
    if not (skip and is_inexact(x.dtype)):
        return x
    return jnp.where(jnp.isfinite(x), x, lowest(x.dtype) if largest else highest(x.dtype))


def extreme_rule(
    t: Array, y: Array, x: Array, *, axes: AxisNumbers, skip: bool, split: bool
) -> Array:
    """The tangent of ``y``, a value of the held ``x``: its first tie's, or the mean of all."""
    y = jnp.expand_dims(y, axes)
    wins = x == y if skip else (x == y) | (jnp.isnan(x) & jnp.isnan(y))
    if split:
        ties = jnp.maximum(wins.sum(axes), 1).astype(jnp.promote_types(t.dtype, jnp.float32))
        return (jnp.where(wins, t, 0).astype(ties.dtype).sum(axes) / ties).astype(t.dtype)
    flat = flat_coordinates(x.shape, axes)
    first = jnp.where(wins, flat, count(x, axes)).min(axes, keepdims=True)
    return jnp.where(flat == first, t, 0).sum(axes)


@derivative(lambda t, y, x, largest, **static: extreme_rule(t, y, x, **static))
def _extreme(x: Array, *, axes: AxisNumbers, largest: bool, skip: bool, split: bool) -> Array:
    eligible = candidates(x, largest, skip)
    best = eligible.max(axes) if largest else eligible.min(axes)
    if not is_inexact(x.dtype):
        return best
    return jnp.where(jnp.isinf(best), jnp.nan, best) if skip else with_nans(best, x, axes)


def extreme(x: Array, *, axes: AxisNumbers, largest: bool, skip: bool, split: bool) -> Array:
    """The maximum or minimum; ``split`` shares the gradient among ties."""
    return _extreme(held_for_gradient(x), axes=axes, largest=largest, skip=skip, split=split)


def _shared_extreme_rule(
    t: Array, y: Array, x: Array, *, axes: AxisNumbers, largest: bool
) -> Array:
    y = jnp.expand_dims(y, axes)
    wins = x == y
    share = jnp.where(jnp.isnan(y), jnp.nan, 1 / wins.sum(axes, x.dtype, keepdims=True))
    return gate(wins | jnp.isnan(y), t, share).sum(axes)


@derivative(_shared_extreme_rule)
def _shared_extreme(x: Array, *, axes: AxisNumbers, largest: bool) -> Array:
    return _extreme(x, axes=axes, largest=largest, skip=False, split=True)


def shared_extreme(x: Array, *, axes: AxisNumbers, largest: bool) -> Array:
    """The maximum or minimum, or NaN if there is one. Ties share the gradient."""
    return numeric(_shared_extreme)(held_for_gradient(x), axes=axes, largest=largest)


@tunable
def best_position(x: Array, *, axis: int, largest: bool, skip: bool) -> Array:
    eligible = candidates(x, largest, skip)
    return eligible.argmax(axis) if largest else eligible.argmin(axis)


def arg_extreme(x: Array, *, axes: AxisNumbers, largest: bool, skip: bool) -> Array:
    """Where the first maximum or minimum is; -1 if ``skip`` leaves no value."""
    (axis,) = axes
    best = best_position(lax.stop_gradient(x), axis=axis, largest=largest, skip=skip)
    if not skip:
        return best
    # If no value is finite they all tie, and the first wins.
    first = lax.index_in_dim(x, 0, axis, keepdims=False)
    return jnp.where((best == 0) & ~jnp.isfinite(first), -1, best)


@tunable
def sorted_positions(x: Array, *, axis: int, descending: bool) -> Array:
    # Within shard_map, JAX gives the order the type of a constant.
    return vary_like(jnp.argsort(x, axis, stable=True, descending=descending), x)


@tunable
def ranked_position(x: Array, *, axis: int, rank: int) -> Array:
    """Where the value is that a stable sort puts at ``rank``. The axis keeps the extent 1."""
    return lax.index_in_dim(sorted_positions(x, axis=axis, descending=False), rank, axis)


def argsort(x: Array, *, axes: AxisNumbers, descending: bool) -> Array:
    (axis,) = axes
    return sorted_positions(lax.stop_gradient(x), axis=axis, descending=descending)


def sort(x: Array, *, axes: AxisNumbers, descending: bool) -> Array:
    x = held(x)  # Or values that are a rounding error apart could come out of order.
    order = argsort(x, axes=axes, descending=descending)
    return jnp.take_along_axis(x, order, axes[0], mode="promise_in_bounds")


def top_positions_by_sorting(x: Array, *, axis: int, k: int, largest: bool) -> Array:
    order = sorted_positions(x, axis=axis, descending=largest)
    return lax.slice_in_dim(order, 0, k, axis=axis).astype(jnp.int32)


@tunable
def top_positions(x: Array, *, axis: int, k: int, largest: bool) -> Array:
    if may_be_sharded(x):  # lax.top_k gathers every sharded axis, and a sort does not.
        return top_positions_by_sorting(x, axis=axis, k=k, largest=largest)
    if is_inexact(x.dtype):
        # lax.top_k tells -0 from 0 and -NaN from NaN. Here zeros tie and any NaN is largest.
        x = jnp.where(x == 0, 0, x if largest else -x)
        x = jnp.where(jnp.isnan(x), jnp.nan if largest else -jnp.nan, x)
    elif not largest:
        x = ~x
    _, order = lax.top_k(jnp.moveaxis(x, axis, -1), k)
    return jnp.moveaxis(order, -1, axis)


def top_k(x: Array, *, axes: AxisNumbers, k: int, largest: bool) -> tuple[Array, Array]:
    """The ``k`` largest or smallest values in order, and where they are."""
    (axis,) = axes
    order = top_positions(lax.stop_gradient(x), axis=axis, k=k, largest=largest)
    return jnp.take_along_axis(x, order, axis, mode="promise_in_bounds"), order
