"""Sorting and selecting by integer keys, which XLA's CPU backend compares fastest."""

from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.folding import parted
from named_axis.kernels.holding import held
from named_axis.kernels.precision import is_inexact, is_integer
from named_axis.kernels.random.sampling import weighted_quantile
from named_axis.kernels.reductions.ordering import (
    best_position,
    candidates,
    ranked_position,
    sorted_positions,
    top_positions,
    top_positions_by_sorting,
)
from named_axis.kernels.reductions.scans import running_sum
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.sizes import known_above
from named_axis.kernels.varying import vary_like

_LOWEST = np.iinfo(np.int32).min
_HIGHEST = np.iinfo(np.int32).max


def _has_keys(x: Array, *others: Array, axis: int, **options: Any) -> bool:
    is_float = x.dtype in (jnp.float32, jnp.bfloat16, jnp.float16)
    fits = is_float or (is_integer(x.dtype) and np.can_cast(x.dtype, np.int32))
    return fits and known_above(x.size, 0) and x.shape[axis] < _HIGHEST


def _selects_floats(x: Array, *, axis: int, k: int, largest: bool) -> bool:
    return is_inexact(x.dtype) and _has_keys(x, axis=axis) and known_above(k, 0)


def _flip_negatives(bits: Array) -> Array:
    """From a float's bits to an int in the same order, or back."""
    return jnp.where(bits < 0, bits ^ _HIGHEST, bits)


def _keys(x: Array, axis: int, negated: bool) -> Array:
    """Ints in the order of ``x``, with the axis last. Zeros tie, and any NaN is the largest."""
    x = jnp.moveaxis(x, axis, -1)
    if is_integer(x.dtype):
        keys = x.astype(jnp.int32)
    else:
        x = x.astype(jnp.float32)
        keys = _flip_negatives(lax.bitcast_convert_type(x, jnp.int32))
        keys = jnp.where(jnp.isnan(x), _HIGHEST - 1, jnp.where(x == 0, 0, keys))
    return ~keys if negated else keys


def _positions(x: Array) -> Array:
    return lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1)


def _take(x: Array, positions: Array, axis: int = -1) -> Array:
    return jnp.take_along_axis(
        x, positions, axis, mode="promise_in_bounds", wrap_negative_indices=False
    )


@sorted_positions.form("cpu", when=lambda x, axis, **_: x.shape[axis] <= 2**21, valid=_has_keys)
def packed_argsort(x: Array, *, axis: int, descending: bool) -> Array:
    """XLA sorts one array of ints without calling a comparator, so up to three sorts beat one.

    It is a radix sort. Each pass sorts words that hold a digit of the key above a position.
    """
    keys = held(_keys(x, axis, descending))
    position_bits = (x.shape[axis] - 1).bit_length()
    digit_bits = 32 - position_bits
    key_bits = 16 if x.dtype == jnp.bfloat16 else 32
    order = None
    for shift in reversed(range(0, key_bits, digit_bits)):
        digits = (keys if order is None else _take(keys, order)) << shift
        if shift:  # Only the leading digit has a sign.
            digits ^= _LOWEST
        words = (digits >> position_bits << position_bits) | _positions(keys)
        step = lax.sort(words) & (2**position_bits - 1)
        order = step if order is None else _take(order, step)
    assert order is not None
    return jnp.moveaxis(order, -1, axis).astype(int)


@sorted_positions.form(
    "cpu",
    when=lambda x, axis, **_: x.shape[axis] <= 16,
    valid=_has_keys,
    unsharded=True,
    priority=1,
)
def argsort_by_counting(x: Array, *, axis: int, descending: bool) -> Array:
    """Along a short axis, every pair is compared in all rows at once. XLA sorts a row at a time.

    A value's rank is the number of others that go before it. The order is the inverse.
    """
    keys = held(jnp.moveaxis(_keys(x, axis, descending), -1, 0))
    positions = lax.broadcasted_iota(int, keys.shape, 0)
    ranks = order = jnp.zeros_like(positions)
    # In lax, which traces these loops several times faster than jax.numpy.
    for i in range(len(keys)):
        key = lax.slice_in_dim(keys, i, i + 1)
        is_before = lax.select(lax.gt(positions, i), lax.le(key, keys), lax.lt(key, keys))
        ranks = lax.add(ranks, is_before.astype(ranks.dtype))
    for i in range(len(keys)):
        is_here = lax.eq(lax.slice_in_dim(ranks, i, i + 1), positions)
        order = lax.select(is_here, lax.full_like(order, i), order)
    return jnp.moveaxis(order, 0, axis)


@ranked_position.form(
    "cpu",
    when=lambda x, axis, rank: x.shape[axis] > 16 and x.size >= 2**13,
    valid=_has_keys,
    unsharded=True,
    block=16,
)
def rank_by_bisection(x: Array, *, axis: int, rank: int, block: int) -> Array:
    """32 counts beat a sort. Each settles one bit of the key that has this rank."""
    keys = _keys(x, axis, negated=False)
    *others, extent = keys.shape
    rows = jnp.pad(
        keys.reshape(-1, extent), [(0, 0), (0, -extent % block)], constant_values=_HIGHEST
    )
    # XLA vectorises along the last axis, so that is the longer one.
    along = 0 if len(rows) > extent // block else 1
    keys = held(jnp.moveaxis(rows, 1, along))

    def count_below(key: Array) -> Array:
        counts = ((part < key).astype(jnp.int32) for part in jnp.split(keys, block, along))
        return reduce(jnp.add, counts).sum(along, jnp.int32, keepdims=True)

    def step(found: Array, bit: Array) -> tuple[Array, None]:
        return jnp.where(count_below(found ^ bit) <= rank, found ^ bit, found), None

    start = jnp.full_like(lax.index_in_dim(keys, 0, along), _LOWEST)
    found, _ = lax.scan(step, vary_like(start, x), 1 << jnp.arange(31, -1, -1, dtype=jnp.int32))
    ties = running_sum((keys == found).astype(jnp.int32), axis=along)
    position = (ties <= rank - count_below(found)).sum(along)
    return jnp.expand_dims(position.reshape(others), axis)


@best_position.form(
    "cpu",
    when=lambda x, axis, **_: x.shape[axis] > 16 and x.size >= 2**14,
    valid=lambda x, axis, **_: is_inexact(x.dtype) and _has_keys(x, axis=axis),
    unsharded=True,
    block=32,
)
def best_of_runs(x: Array, *, axis: int, largest: bool, skip: bool, block: int) -> Array:
    """XLA vectorises a maximum but not an argmax, so only the best run of a long axis gets one."""

    def keys_of(x: Array) -> Array:
        eligible = candidates(x, largest, skip)
        return jnp.moveaxis(_keys(eligible if largest else -eligible, axis, False), -1, axis)

    extent = x.shape[axis]
    if extent < 8 * block:
        return keys_of(x).argmax(axis)
    x = held(x)
    end = extent - extent % block
    runs = parted(lax.slice_in_dim(x, 0, end, axis=axis), axis, end // block)
    maxima = [keys_of(runs).max(axis + 1)]
    if end < extent:
        maxima.append(keys_of(lax.slice_in_dim(x, end, None, axis=axis)).max(axis, keepdims=True))
    start = block * jnp.concatenate(maxima, axis).argmax(axis, keepdims=True)
    offsets = jnp.arange(block).reshape([block if each == axis else 1 for each in range(x.ndim)])
    run = _take(x, jnp.minimum(start + offsets, extent - 1), axis)
    return start.squeeze(axis) + keys_of(run).argmax(axis)


def _has_few_maxima(x: Array, *, axis: int, k: int, largest: bool) -> bool:
    return k <= 2 and (x.shape[axis] <= 128 or may_be_sharded(x))


@top_positions.form("cpu", when=_has_few_maxima, valid=_selects_floats, priority=1)
def top_k_by_maxima(x: Array, *, axis: int, k: int, largest: bool) -> Array:
    """Two reductions for each value beat a sort, and in short rows XLA's top-k: as in a router."""
    keys = held(_keys(x, axis, not largest))
    positions = _positions(keys)
    found = []
    for _ in range(k):
        is_best = keys == keys.max(-1, keepdims=True)
        found.append(jnp.where(is_best, positions, _HIGHEST).min(-1, keepdims=True))
        keys = jnp.where(positions == found[-1], _LOWEST, keys)
    return jnp.moveaxis(jnp.concatenate(found, -1), -1, axis)


def _top_k(keys: Array, k: int) -> Array:
    """XLA selects without sorting only in a matrix of float32, whose bits it orders as keys."""
    floats = lax.bitcast_convert_type(_flip_negatives(keys), jnp.float32)
    _, order = lax.top_k(floats.reshape(-1, keys.shape[-1]), k)
    return order.reshape(*keys.shape[:-1], k)


@top_positions.form("cpu", valid=_selects_floats, unsharded=True, block=32)
def top_k_of_runs(x: Array, *, axis: int, k: int, largest: bool, block: int) -> Array:
    """XLA's top-k in float32, as it sorts any other dtype.

    A long axis is first cut down to the ``k`` runs of ``block`` values that have the best maxima.
    """
    keys = _keys(x, axis, not largest)
    *others, extent = keys.shape
    if extent < 4 * k * block:
        return jnp.moveaxis(_top_k(keys, k), -1, axis)
    widths = [(0, 0)] * len(others) + [(0, -extent % block)]
    runs = jnp.pad(keys, widths, constant_values=_LOWEST).reshape(*others, -1, block)
    best_runs = lax.sort(_top_k(runs.max(-1), k))  # In their order, for ties.
    within = _top_k(lax.collapse(_take(runs, best_runs[..., None], -2), -2), k)
    return jnp.moveaxis(_take(best_runs, within // block) * block + within % block, -1, axis)


@top_positions.form(
    "cpu", when=lambda x, axis, **_: is_integer(x.dtype) and x.shape[axis] <= 2**21, valid=_has_keys
)
def top_k_of_ints(x: Array, *, axis: int, k: int, largest: bool) -> Array:
    """XLA's top-k sorts ints with a comparator, which is slower than the sorts above."""
    return top_positions_by_sorting(x, axis=axis, k=k, largest=largest)


@weighted_quantile.form("cpu", valid=_has_keys)
def quantile_by_bisection(x: Array, weights: Array, limit: Array, *, axis: int) -> Array:
    """32 masked sums beat a sort of a vocabulary. Each settles one bit of the result's key."""
    keys = jnp.moveaxis(_keys(x, axis, negated=False), -1, axis)
    largest = keys.max(axis, keepdims=True)

    def step(found: Array, bit: Array) -> tuple[Array, None]:
        trial = found ^ bit
        below = jnp.where(keys < trial, weights, 0).sum(axis, keepdims=True)
        return jnp.where((below <= limit) & (trial <= largest), trial, found), None

    bits = 1 << jnp.arange(31, -1, -1, dtype=jnp.int32)
    found, _ = lax.scan(step, vary_like(jnp.full_like(largest, _LOWEST), x), bits)
    return lax.bitcast_convert_type(_flip_negatives(found), jnp.float32)
