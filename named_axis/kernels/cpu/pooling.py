"""Pooling of small windows on the CPU, by comparing or adding shifted slices."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.autodiff.backward import with_backward, with_transpose
from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.precision import lowest, widen
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.windows.pooling import max_pool, window_sums
from named_axis.kernels.windows.unfolding import Slidings, spread, taps, unrolled_size


def _has_few_taps(x: Array, *, slidings: Slidings, **_: Any) -> bool:
    """Beyond a 7x7 window, a slice for each tap compiles too slowly."""
    return unrolled_size(slidings) <= 49


def _has_many_small_windows(x: Array, *, slidings: Slidings) -> bool:
    return _has_few_taps(x, slidings=slidings) and any(s.windows != 1 for s in slidings)


@window_sums.form("cpu", when=_has_many_small_windows)
def unrolled_window_sums(x: Array, *, slidings: Slidings) -> Array:
    """XLA vectorises a sum of shifted slices, forward and backward, better than a window."""
    shape = x.shape
    return with_transpose(
        lambda x: reduce(jnp.add, taps(x, slidings)),
        lambda cotangent: spread(lambda tap, g: g, (cotangent,), slidings, shape),
        x,
    )


def _compare_taps(x: Array, slidings: Slidings) -> tuple[Array, Array]:
    """Each window's maximum, and the tap that has it."""
    best, *rest = taps(x, slidings, lowest(x.dtype))
    # A window of nothing but -inf goes to its first tap that is not padding.
    first = jnp.zeros((), int)
    for s in slidings:
        first = first * s.size + jnp.maximum(-(s.starts(x.ndim) // s.dilation), 0)
    winner = jnp.broadcast_to(first.astype(jnp.int8), best.shape)
    for tap, value in enumerate(rest, 1):
        better = (value > best) | jnp.isnan(value)
        best, winner = jnp.where(better, value, best), jnp.where(better, np.int8(tap), winner)
    return best, winner


def _to_halving_winners(slidings: Slidings, winner: Array, cotangent: Array) -> Array:
    """Give each pooled axis an inner axis of two, and select the winner over that broadcast."""
    pooled = sorted(s.axis for s in slidings)
    inner = {axis: axis + 1 + earlier for earlier, axis in enumerate(pooled)}
    # Without the barrier, XLA finds the winner again for each of its window's taps.
    winner = jnp.expand_dims(lax.optimization_barrier(winner), tuple(inner.values()))
    cotangent = jnp.expand_dims(cotangent, tuple(inner.values()))
    pairs = [2 if axis in inner.values() else 1 for axis in range(winner.ndim)]
    tap = jnp.zeros((), jnp.int8)
    for s in slidings:
        tap = 2 * tap + lax.broadcasted_iota(jnp.int8, pairs, inner[s.axis])
    shares = jnp.where(winner == tap, cotangent, 0)
    for axis in pooled:
        shares = lax.collapse(shares, axis, axis + 2)
    return shares


def _to_winners(slidings: Slidings, x: Array, winner: Array, cotangent: Array) -> Array:
    """The gradient where no windows overlap."""
    halves = all(s.size == s.stride == 2 and x.shape[s.axis] == 2 * s.windows for s in slidings)
    if halves and len(slidings) > 1:  # One select is faster than interleaving one for each tap.
        return _to_halving_winners(slidings, winner, cotangent)

    def share(tap: int, cotangent: Array, winner: Array) -> Array:
        return jnp.where(winner == tap, cotangent, 0)

    return spread(share, (cotangent, winner), slidings, x.shape)


def _winning_index(x: Array, slidings: Slidings) -> Array:
    """The row-major position of each window's maximum within the pooled axes."""
    _, winner = _compare_taps(lax.stop_gradient(x), slidings)
    winner = winner.astype(int)
    index, step = jnp.zeros((), int), 1
    for s in reversed(slidings):  # Arithmetic vectorises, where a table of offsets would not.
        earlier = lax.div(winner, s.size)
        index += (s.starts(x.ndim) + (winner - earlier * s.size) * s.dilation) * step
        winner, step = earlier, step * x.shape[s.axis]
    return index


def _winner_fits_int8(x: Array, *, slidings: Slidings, indices: bool) -> bool:
    return unrolled_size(slidings) <= np.iinfo(np.int8).max


def _is_tiled(x: Array, *, slidings: Slidings, indices: bool) -> bool:
    is_disjoint = all(s.span <= s.stride and s.before == 0 for s in slidings)
    return is_disjoint and _winner_fits_int8(x, slidings=slidings, indices=indices)


def _interleaves_quickly(x: Array, *, slidings: Slidings, indices: bool) -> bool:
    """Larger windows over the last two axes are faster with a scatter."""
    last = max(slidings)
    is_simple = len(slidings) == 1 or last.axis != x.ndim - 1 or last.stride <= 2
    return _has_few_taps(x, slidings=slidings) and (is_simple or may_be_sharded(x))


@max_pool.form("cpu", when=_interleaves_quickly, valid=_is_tiled, priority=1)
def tiled_max_pool(x: Array, *, slidings: Slidings, indices: bool) -> tuple[Array, ...]:
    """Where no windows overlap, the gradient is a select for each tap, and needs no scatter."""
    dtype, (x,) = widen(x, inexact=False)
    forward = partial(_compare_taps, slidings=slidings)
    best = with_backward(forward, partial(_to_winners, slidings), x).astype(dtype)
    return (best, _winning_index(x, slidings)) if indices else (best,)


def at_positions(x: Array, index: Array, axes: Sequence[int]) -> Array:
    """``x`` at positions that are row-major within ``axes``, and 0 at those out of range."""
    together = range(min(axes), min(axes) + len(axes))
    x, index = (jnp.moveaxis(each, axes, together) for each in (x, index))
    x, flat = (lax.collapse(each, together.start, together.stop) for each in (x, index))
    picked = jnp.take_along_axis(x, flat, together.start, fill_value=0, wrap_negative_indices=False)
    return jnp.moveaxis(picked.reshape(index.shape), together, axes)


def _winners_tangent(t: Array, y: Array, x: Array, *, slidings: Slidings) -> Array:
    return at_positions(t, _winning_index(x, slidings), [s.axis for s in slidings])


@derivative(_winners_tangent)
def _overlapping_max(x: Array, *, slidings: Slidings) -> Array:
    return _compare_taps(x, slidings)[0]


@max_pool.form("cpu", when=_has_few_taps, valid=_winner_fits_int8)
def unrolled_max_pool(x: Array, *, slidings: Slidings, indices: bool) -> tuple[Array, ...]:
    """XLA vectorises comparisons of shifted slices, but not a window of values and positions.

    The gradient scatters. With selects, XLA would redo the comparisons for every overlap.
    """
    dtype, (x,) = widen(x, inexact=False)
    best = _overlapping_max(x, slidings=slidings).astype(dtype)
    return (best, _winning_index(x, slidings)) if indices else (best,)
