"""Reductions within buckets. ``x`` and the buckets, of ``shape``, differ along one axis only."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.masks import checked_read
from named_axis.kernels.holding import held_for_gradient
from named_axis.kernels.indexing.lookup import Lookup, gather, scatter, scatter_add, stacked
from named_axis.kernels.integers import as_index, in_range
from named_axis.kernels.precision import highest, lowest, widen

_Shape = tuple[int, ...]


def _counts(x: Array, index: Array, lookup: Lookup, shape: _Shape) -> Array:
    """How many positions each bucket has, at extent 1 along the axes that the index lacks."""

    def narrowed(extents: Sequence[int]) -> _Shape:
        return tuple(1 if axis in lookup.passed else n for axis, n in enumerate(extents))

    ones = jnp.ones(narrowed(x.shape), int)
    return scatter_add(ones, index, lookup=lookup, shape=narrowed(shape))


def _zero_if_empty(y: Array, x: Array, index: Array, lookup: Lookup) -> Array:
    return jnp.where(_counts(x, index, lookup, y.shape) > 0, y, jnp.zeros((), y.dtype))


def mean(x: Array, index: Array, *, lookup: Lookup, shape: _Shape) -> Array:
    dtype, (x,) = widen(x)
    counts = jnp.maximum(_counts(x, index, lookup, shape), 1).astype(x.dtype)
    return (scatter_add(x, index, lookup=lookup, shape=shape) / counts).astype(dtype)


def product(x: Array, index: Array, *, lookup: Lookup, shape: _Shape) -> Array:
    dtype, (x,) = widen(x.astype(int) if x.dtype == bool else x, inexact=False)
    y = scatter(jnp.ones(shape, x.dtype), stacked([index]), x, lookup, "multiply")
    return _zero_if_empty(y, x, index, lookup).astype(dtype)


def _extreme_rule(
    t: Array, y: Array, x: Array, index: Array, *, lookup: Lookup, shape: _Shape, how: str
) -> Array:
    wins = x == gather(y, stacked([index]), lookup)
    ties = scatter_add(wins, index, lookup=lookup, shape=shape)
    total = scatter_add(jnp.where(wins, t, 0), index, lookup=lookup, shape=shape)
    return total / jnp.maximum(ties, 1).astype(t.dtype)


@derivative(_extreme_rule, None)
def _extreme(x: Array, index: Array, *, lookup: Lookup, shape: _Shape, how: str) -> Array:
    """Ties share the gradient. JAX's own rule gives the starting infinity a share too."""
    start = lowest(x.dtype) if how == "max" else highest(x.dtype)
    return scatter(jnp.full(shape, start, x.dtype), stacked([index]), x, lookup, how)


def extreme(x: Array, index: Array, *, lookup: Lookup, shape: _Shape, how: str) -> Array:
    """The ``"max"`` or ``"min"`` of each bucket."""
    dtype, (x,) = widen(held_for_gradient(x), inexact=False)
    y = _extreme(x, index, lookup=lookup, shape=shape, how=how)
    return _zero_if_empty(y, x, index, lookup).astype(dtype)


def softmax(x: Array, index: Array, mask: Array | None, *, lookup: Lookup, shape: _Shape) -> Array:
    """A position in no bucket leaves the others alone. It is 0 if masked out, and else invalid."""
    if mask is not None:
        keep = lax.expand_dims(mask, lookup.passed)
        index = jnp.where(mask, as_index(index), -1)
        shares = softmax(jnp.where(keep, x, 0), index, None, lookup=lookup, shape=shape)
        return jnp.where(keep, shares, 0)
    dtype, (x,) = widen(x)
    valid = lax.expand_dims(in_range(index, shape[lookup.indexed[0]]), lookup.passed)

    def of_own_bucket(values: Array, otherwise: Array | int) -> Array:
        return jnp.where(valid, gather(values, stacked([index]), lookup), otherwise)

    constant = lax.stop_gradient(x)
    peaks = _extreme(constant, index, lookup=lookup, shape=shape, how="max")
    weights = jnp.exp(x - of_own_bucket(peaks, constant))
    totals = scatter_add(weights, index, lookup=lookup, shape=shape)
    return checked_read(weights / of_own_bucket(totals, 1), valid).astype(dtype)
