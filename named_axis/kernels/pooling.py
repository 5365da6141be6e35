"""Pooling. Small windows compare or add shifted slices; large ones go an axis at a time."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.bands import bins
from named_axis.kernels.derivatives import derivative
from named_axis.kernels.lowering import known_above, on_one_device
from named_axis.kernels.masks import as_index, coordinates
from named_axis.kernels.ordering import candidates
from named_axis.kernels.precision import floating, is_inexact, lowest, widen
from named_axis.kernels.reductions import AxisNumbers
from named_axis.kernels.windows import Sliding, Slidings, is_unrolled, spread, take, taps

# Pools one axis, giving the maxima and where along that axis they were.
_Pass = Callable[[Array], tuple[Array, Array]]


def _reduce_window(operands: Any, initial: Any, combine: Any, sliding: Sliding) -> Any:
    x = jax.tree.leaves(operands)[0]

    def only_here(value: Any, elsewhere: Any) -> list[Any]:
        return [value if axis == sliding.axis else elsewhere for axis in range(x.ndim)]

    return lax.reduce_window(
        operands,
        initial,
        combine,
        only_here(sliding.size, 1),
        only_here(sliding.stride, 1),
        only_here((sliding.before, sliding.after(x.shape[sliding.axis])), (0, 0)),
        window_dilation=only_here(sliding.dilation, 1),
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
    """One select over a broadcast. It beats ``spread`` only if several axes are halved exactly."""
    pooled = sorted(s.axis for s in slidings)
    inner = {axis: axis + 1 + earlier for earlier, axis in enumerate(pooled)}
    # Without the barrier, XLA finds the winner again for each of its window's taps.
    winner, cotangent = (
        jnp.expand_dims(each, tuple(inner.values()))
        for each in (lax.optimization_barrier(winner), cotangent)
    )
    pairs = [2 if axis in inner.values() else 1 for axis in range(winner.ndim)]
    tap = jnp.zeros((), jnp.int8)
    for s in slidings:
        tap = 2 * tap + lax.broadcasted_iota(jnp.int8, pairs, inner[s.axis])
    shares = jnp.where(winner == tap, cotangent, 0)
    return reduce(lambda x, axis: lax.collapse(x, axis, axis + 2), pooled, shares)


def _to_winners(
    slidings: Slidings, shape: tuple[int, ...], winner: Array, cotangent: Array
) -> tuple[Array]:
    halves = all(s.size == s.stride == 2 and shape[s.axis] == 2 * s.windows for s in slidings)
    if halves and len(slidings) > 1:
        return (_to_halving_winners(slidings, winner, cotangent),)

    def share(tap: int, cotangent: Array, winner: Array) -> Array:
        return jnp.where(winner == tap, cotangent, 0)

    return (spread(share, (cotangent, winner), slidings, shape),)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _tiled_max(x: Array, slidings: Slidings, shape: tuple[int, ...]) -> Array:
    """For windows that neither overlap nor have padding: the gradient is one select a tap."""
    return _compare_taps(x, slidings)[0]


_tiled_max.defvjp(lambda x, slidings, shape: _compare_taps(x, slidings), _to_winners)


def _winning_places(x: Array, slidings: Slidings) -> dict[int, Array]:
    """Where each window's maximum is, along each pooled axis."""
    winner, places = _compare_taps(lax.stop_gradient(x), slidings)[1].astype(int), {}
    for s in reversed(slidings):  # Arithmetic vectorises, where a table of offsets would not.
        earlier = lax.div(winner, s.size)
        places[s.axis] = s.starts(x.ndim) + (winner - earlier * s.size) * s.dilation
        winner = earlier
    return places


def _flat_index(places: dict[int, Array], shape: tuple[int, ...], axes: Iterable[int]) -> Array:
    return reduce(lambda index, axis: index * shape[axis] + places[axis], axes, jnp.zeros((), int))


def _winning_index(x: Array, slidings: Slidings) -> Array:
    return _flat_index(_winning_places(x, slidings), x.shape, (s.axis for s in slidings))


def _winners_tangent(t: Array, y: Array, x: Array, *, slidings: Slidings) -> Array:
    reads_input = all(s.dilation == 1 for s in slidings)  # A dilated window may be all padding.
    if reads_input and on_one_device() and known_above(x.size, 0) and x.size < 2**31:
        # One index an element, where a batched gather has one for each axis.
        places = {axis: coordinates(y.shape, axis) for axis in range(x.ndim)}
        index = _flat_index(places | _winning_places(x, slidings), x.shape, range(x.ndim))
        return take(t.ravel(), index.ravel(), 0).reshape(y.shape)
    axes = [s.axis for s in slidings]
    together = range(min(axes), min(axes) + len(axes))

    def flat(array: Array) -> Array:
        return lax.collapse(jnp.moveaxis(array, axes, together), together.start, together.stop)

    index = flat(_winning_index(x, slidings))
    picked = jnp.take_along_axis(
        flat(t), index, together.start, fill_value=0, wrap_negative_indices=False
    )
    return jnp.moveaxis(picked.reshape(jnp.moveaxis(y, axes, together).shape), together, axes)


@derivative(_winners_tangent)
def _overlapping_max(x: Array, *, slidings: Slidings) -> Array:
    """The gradient scatters. With selects, XLA would redo the comparisons for every overlap."""
    return _compare_taps(x, slidings)[0]


def _better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Of two (value, position) pairs: the later NaN, else the larger, else the earlier."""
    (value, position), (other, elsewhere) = a, b
    later_nan = jnp.isnan(other) & (~jnp.isnan(value) | (elsewhere > position))
    wins = later_nan | (other > value) | ((other == value) & (elsewhere < position))
    return jnp.where(wins, other, value), jnp.where(wins, elsewhere, position)


def _sliding_max(x: Array, sliding: Sliding) -> tuple[Array, Array]:
    places = lax.broadcasted_iota(int, x.shape, sliding.axis)
    initial = jnp.asarray(lowest(x.dtype), x.dtype), jnp.asarray(x.shape[sliding.axis], int)
    _, position = _reduce_window((lax.stop_gradient(x), places), initial, _better, sliding)
    return jnp.take_along_axis(x, position, sliding.axis, fill_value=lowest(x.dtype)), position


def _by_axis(
    x: Array, axes: AxisNumbers, passes: Sequence[_Pass], indices: bool
) -> tuple[Array, ...]:
    """Run a pass for each axis. The indices are row-major within the pooled axes.

    The last axis goes first: the first best of the rows' first bests is the first in row-major
    order, which is PyTorch's tie rule.
    """
    dtype, (x,) = widen(x, inexact=False)
    flat, step = None, 1
    for axis, pool in reversed(list(zip(axes, passes, strict=True))):
        extent = x.shape[axis]
        x, position = pool(x)
        if indices:
            inner = 0 if flat is None else jnp.take_along_axis(flat, position, axis, mode="clip")
            flat, step = position * step + inner, step * extent
    return (x.astype(dtype),) if flat is None else (x.astype(dtype), flat)


def max_pool(x: Array, *, slidings: Slidings, indices: bool) -> tuple[Array, ...]:
    if not is_unrolled(slidings):
        passes = [partial(_sliding_max, sliding=sliding) for sliding in slidings]
        return _by_axis(x, tuple(sliding.axis for sliding in slidings), passes, indices)
    dtype, (x,) = widen(x, inexact=False)
    tiled = all(s.span <= s.stride and s.before == 0 for s in slidings)
    best = _tiled_max(x, slidings, x.shape) if tiled else _overlapping_max(x, slidings=slidings)
    best = best.astype(dtype)
    return (best, _winning_index(x, slidings)) if indices else (best,)


def _add_taps(x: Array, slidings: Slidings, shape: tuple[int, ...]) -> Array:
    return reduce(jnp.add, taps(x, slidings))


_unrolled_sum = jax.custom_vjp(_add_taps, nondiff_argnums=(1, 2))
_unrolled_sum.defvjp(
    lambda *args: (_add_taps(*args), None),
    lambda slidings, shape, _, g: (spread(lambda tap, g: g, (g,), slidings, shape),),
)


@floating
def avg_pool(x: Array, divisor: Array | None, *, slidings: Slidings, count_padding: bool) -> Array:
    counts = jnp.ones((), int)
    for s in slidings:
        margin, starts = s.before if count_padding else 0, s.starts(x.ndim)
        counts *= jnp.minimum(starts + s.size, x.shape[s.axis] + margin) - jnp.maximum(
            starts, -margin
        )
    if is_unrolled(slidings):
        x = _unrolled_sum(x, slidings, x.shape)
    else:
        for sliding in slidings:
            x = _reduce_window(x, x.dtype.type(0), lax.add, sliding)
    return x / (counts.astype(x.dtype) if divisor is None else divisor)


def _binned_max(x: Array, axis: int, count: int, skip: bool) -> tuple[Array, Array]:
    starts, ends = bins(x.shape[axis], count)
    # A short bin repeats its last member, which can tie but never win.
    members = np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1)
    windows = take(candidates(lax.stop_gradient(x), largest=True, skip=skip), members, axis)
    taps_of = coordinates(windows.shape, axis + 1)
    last_nan = jnp.where(jnp.isnan(windows), taps_of, -1).max(axis + 1)
    winner = jnp.where(last_nan >= 0, last_nan, windows.argmax(axis + 1))
    shape = [count if i == axis else 1 for i in range(x.ndim)]
    position = jnp.minimum(starts.reshape(shape) + winner, ends.reshape(shape) - 1)
    best = jnp.take_along_axis(x, position, axis, mode="promise_in_bounds")
    if skip and is_inexact(x.dtype):
        best = jnp.where(jnp.isfinite(best), best, jnp.nan)
    return best, position


def adaptive_max_pool(
    x: Array, *, axes: AxisNumbers, counts: tuple[int, ...], skip: bool, indices: bool
) -> tuple[Array, ...]:
    pairs = zip(axes, counts, strict=True)
    passes = [partial(_binned_max, axis=axis, count=count, skip=skip) for axis, count in pairs]
    return _by_axis(x, axes, passes, indices)


def _scatter_rows(how: str, target: Array, index: Array, values: Array) -> Array:
    at = target.at[coordinates(index.shape, 0), index]
    scattered: Array = getattr(at, how)(values, mode="drop", wrap_negative_indices=False)
    return scattered


# As in PyTorch, an element gets the gradient of its position even if a later one overwrote it.
@derivative(lambda t, y, x, index, size: _scatter_rows("add", jnp.zeros_like(y), index, t), None)
def _last_write(x: Array, index: Array, *, size: int) -> Array:
    order = lax.broadcasted_iota(int, x.shape, 1)
    writer = _scatter_rows("max", jnp.full((x.shape[0], size), -1), index, order)
    return jnp.take_along_axis(x, writer, 1, fill_value=0, wrap_negative_indices=False)


def max_unpool(x: Array, index: Array, *, axes: AxisNumbers, extents: tuple[int, ...]) -> Array:
    last = tuple(range(-len(axes), 0))
    x, index = (jnp.moveaxis(a, axes, last) for a in jnp.broadcast_arrays(x, as_index(index)))
    others = x.shape[: -len(axes)]
    flat = math.prod(others), math.prod(x.shape[-len(axes) :])
    placed = _last_write(x.reshape(flat), index.reshape(flat), size=math.prod(extents))
    return jnp.moveaxis(placed.reshape(*others, *extents), last, axes)
