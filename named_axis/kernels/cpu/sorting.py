"""Sorting and selecting by integer keys, which XLA's CPU backend compares fastest."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.holding import held
from named_axis.kernels.precision import is_inexact, is_integer
from named_axis.kernels.random.sampling import weighted_quantile
from named_axis.kernels.reductions.ordering import (
    sorted_positions,
    top_positions,
    top_positions_by_sorting,
)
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
    for i in range(len(keys)):
        key = keys[i : i + 1]
        ranks += jnp.where(i < positions, key <= keys, key < keys).astype(int)
    for i in range(len(keys)):
        order += jnp.where(ranks[i : i + 1] == positions, i, 0)
    return jnp.moveaxis(order, 0, axis)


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
