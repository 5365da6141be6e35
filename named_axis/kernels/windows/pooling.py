"""Pooling. Small windows compare or add shifted slices; large ones go an axis at a time."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.autodiff.backward import with_backward, with_transpose
from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.masks import coordinates
from named_axis.kernels.folding import over_rows
from named_axis.kernels.integers import as_write_index
from named_axis.kernels.precision import floating, is_inexact, lowest, widen
from named_axis.kernels.reductions.ordering import candidates
from named_axis.kernels.reductions.sums import AxisNumbers
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.sizes import known_above
from named_axis.kernels.windows.bands import bins
from named_axis.kernels.windows.unfolding import (
    Sliding,
    Slidings,
    spread,
    take,
    taps,
    unrolled_size,
)

# Pools one axis, giving the maxima and where along that axis they were.
_Pass = Callable[[Array], tuple[Array, Array]]

_FLOATS = jnp.bfloat16, jnp.float16, jnp.float32, jnp.float64


def _reduce_window(operands: Any, initial: Any, combine: Any, sliding: Sliding) -> Any:
    """``lax.reduce_window`` along one axis."""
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
    """The gradient of ``_tiled_max``."""
    shape = x.shape

    def share(tap: int, cotangent: Array, winner: Array) -> Array:
        return jnp.where(winner == tap, cotangent, 0)

    def reference(winner: Array, cotangent: Array) -> Array:
        return spread(share, (cotangent, winner), slidings, shape)

    halves = all(s.size == s.stride == 2 and shape[s.axis] == 2 * s.windows for s in slidings)
    return lowering.choose(
        lowering.HALVING_MAX_POOL_GRAD.offer(
            partial(_to_halving_winners, slidings), valid=halves, axes=len(slidings)
        ),
        reference=reference,
        operands=(winner, cotangent),
    )


def _tiled_max(x: Array, slidings: Slidings) -> Array:
    """For windows that neither overlap nor have padding: the gradient is one select a tap."""
    result: Array = with_backward(
        lambda x: _compare_taps(x, slidings), partial(_to_winners, slidings), x
    )
    return result


def _winning_places(x: Array, slidings: Slidings) -> dict[int, Array]:
    """Where each window's maximum is, along each pooled axis."""
    _, winner = _compare_taps(lax.stop_gradient(x), slidings)
    winner = winner.astype(int)
    places = {}
    for s in reversed(slidings):  # Arithmetic vectorises, where a table of offsets would not.
        earlier = lax.div(winner, s.size)
        places[s.axis] = s.starts(x.ndim) + (winner - earlier * s.size) * s.dilation
        winner = earlier
    return places


def _flat_index(places: dict[int, Array], shape: tuple[int, ...], axes: Iterable[int]) -> Array:
    """The row-major position within ``axes``."""
    index = jnp.zeros((), int)
    for axis in axes:
        index = index * shape[axis] + places[axis]
    return index


def _winning_index(x: Array, slidings: Slidings) -> Array:
    return _flat_index(_winning_places(x, slidings), x.shape, (s.axis for s in slidings))


def _winners_tangent(t: Array, y: Array, x: Array, *, slidings: Slidings) -> Array:
    """The tangent at each window's maximum."""
    axes = [s.axis for s in slidings]
    together = range(min(axes), min(axes) + len(axes))

    def merged(array: Array) -> Array:
        return lax.collapse(jnp.moveaxis(array, axes, together), together.start, together.stop)

    def reference(t: Array, x: Array) -> Array:
        index = merged(_winning_index(x, slidings))
        picked = jnp.take_along_axis(
            merged(t), index, together.start, fill_value=0, wrap_negative_indices=False
        )
        return jnp.moveaxis(picked.reshape(jnp.moveaxis(y, axes, together).shape), together, axes)

    def flat(t: Array, x: Array) -> Array:
        places = {axis: coordinates(y.shape, axis) for axis in range(x.ndim)}
        index = _flat_index(places | _winning_places(x, slidings), x.shape, range(x.ndim))
        return take(t.ravel(), index.ravel(), 0).reshape(y.shape)

    reads_input = all(s.dilation == 1 for s in slidings)  # A dilated window may be all padding.
    index_fits = known_above(x.size, 0) and x.size < 2**31
    return lowering.choose(
        lowering.FLAT_MAX_POOL_GRAD.offer(flat, valid=reads_input and index_fits),
        reference=reference,
        operands=(t, x),
    )


@derivative(_winners_tangent)
def _overlapping_max(x: Array, *, slidings: Slidings) -> Array:
    """For any windows: the gradient scatters to the winners."""
    return _compare_taps(x, slidings)[0]


def _better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Of two (value, position) pairs: the later NaN, else the larger, else the earlier."""
    (value, position), (other, elsewhere) = a, b
    later_nan = jnp.isnan(other) & (~jnp.isnan(value) | (elsewhere > position))
    wins = later_nan | (other > value) | ((other == value) & (elsewhere < position))
    return jnp.where(wins, other, value), jnp.where(wins, elsewhere, position)


def _sliding_max(x: Array, sliding: Sliding) -> tuple[Array, Array]:
    """Each window's maximum along one axis, and where it is."""
    places = lax.broadcasted_iota(int, x.shape, sliding.axis)
    past_the_end = jnp.asarray(x.shape[sliding.axis], int)
    initial = jnp.asarray(lowest(x.dtype), x.dtype), past_the_end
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
    flat = None
    step = 1
    for axis, pool in reversed(list(zip(axes, passes, strict=True))):
        extent = x.shape[axis]
        x, position = pool(x)
        if indices:
            inner = 0 if flat is None else jnp.take_along_axis(flat, position, axis, mode="clip")
            flat = position * step + inner
            step *= extent
    return (x.astype(dtype),) if flat is None else (x.astype(dtype), flat)


def _xla_max(x: Array, slidings: Slidings) -> Array:
    """XLA gives a tie to the first in row-major order, so the pooled axes are put in theirs."""
    axes = [s.axis for s in slidings]
    places = sorted(axes)
    sizes, strides, padding = [1] * x.ndim, [1] * x.ndim, [(0, 0)] * x.ndim
    for place, s in zip(places, slidings, strict=True):
        sizes[place] = s.size
        strides[place] = s.stride
        padding[place] = s.before, s.after(x.shape[s.axis])
    x = jnp.moveaxis(x, axes, places)
    return jnp.moveaxis(
        lax.reduce_window(x, -np.inf, lax.max, sizes, strides, padding), places, axes
    )


def _xla_max_grad(x: Array, _: None, cotangent: Array, *, slidings: Slidings) -> Array:
    """XLA's own, where NaN ranks above every number and ``-inf`` above the padding."""
    x = lax.stop_gradient(x)
    limit = jnp.finfo(x.dtype).max
    ranks = jnp.where(jnp.isnan(x), jnp.inf, jnp.clip(x, -limit, limit))
    grad: Array = jax.vjp(partial(_xla_max, slidings=slidings), ranks)[1](cotangent)[0]
    return grad


def max_pool(x: Array, *, slidings: Slidings, indices: bool) -> tuple[Array, ...]:
    """Each window's maximum, then with ``indices`` its row-major position in the pooled axes."""

    def reference(x: Array) -> tuple[Array, ...]:
        passes = [partial(_sliding_max, sliding=sliding) for sliding in slidings]
        return _by_axis(x, tuple(sliding.axis for sliding in slidings), passes, indices)

    def unrolled(x: Array, *, tiled: bool) -> tuple[Array, ...]:
        dtype, (x,) = widen(x, inexact=False)
        best = _tiled_max(x, slidings) if tiled else _overlapping_max(x, slidings=slidings)
        best = best.astype(dtype)
        return (best, _winning_index(x, slidings)) if indices else (best,)

    def reference_tangent(t: Array, y: Array, x: Array) -> Array:
        tangent: Array = jax.jvp(lambda x: reference(x)[0], (x,), (t,))[1]
        return tangent

    def by_xla(x: Array) -> tuple[Array, ...]:
        # Forward mode is the reference's, since JAX 0.12's own may pick another winner.
        pool = derivative(reference_tangent)(partial(_xla_max, slidings=slidings))
        backward = partial(_xla_max_grad, slidings=slidings)
        best: Array = with_backward(lambda x: (pool(x), None), backward, x, looks_linear=False)
        return (best, reference(lax.stop_gradient(x))[1]) if indices else (best,)

    size = unrolled_size(slidings)
    has_xla_gradient = x.dtype in _FLOATS and all(s.dilation == 1 for s in slidings)
    winner_fits = size <= np.iinfo(np.int8).max
    is_tiled = all(s.span <= s.stride and s.before == 0 for s in slidings)
    return lowering.choose(
        lowering.TILED_MAX_POOL.offer(
            partial(unrolled, tiled=True), valid=winner_fits and is_tiled, taps=size
        ),
        lowering.UNROLLED_MAX_POOL.offer(
            partial(unrolled, tiled=False), valid=winner_fits, taps=size
        ),
        lowering.XLA_MAX_POOL.offer(by_xla, valid=has_xla_gradient),
        reference=reference,
        operands=(x,),
    )


def _unrolled_sum(x: Array, slidings: Slidings) -> Array:
    shape = x.shape
    return with_transpose(
        lambda x: reduce(jnp.add, taps(x, slidings)),
        lambda cotangent: spread(lambda tap, g: g, (cotangent,), slidings, shape),
        x,
    )


def window_sums(x: Array, slidings: Slidings) -> Array:
    """The sum of each window, in which padding is 0."""

    def reference(x: Array) -> Array:
        for sliding in slidings:
            x = _reduce_window(x, x.dtype.type(0), lax.add, sliding)
        return x

    return lowering.choose(
        lowering.UNROLLED_AVG_POOL.offer(
            partial(_unrolled_sum, slidings=slidings), taps=unrolled_size(slidings)
        ),
        reference=reference,
        operands=(x,),
    )


@floating
def avg_pool(x: Array, divisor: Array | None, *, slidings: Slidings, count_padding: bool) -> Array:
    """Each window's sum, over ``divisor`` or else the number of positions that it covers."""
    counts = jnp.ones((), int)
    for s in slidings:
        margin = s.before if count_padding else 0
        starts = s.starts(x.ndim)
        first_tap = jnp.maximum(-((starts + margin) // s.dilation), 0)
        last_tap = jnp.minimum((x.shape[s.axis] + margin - 1 - starts) // s.dilation, s.size - 1)
        counts *= last_tap + 1 - first_tap
    return window_sums(x, slidings) / (counts.astype(x.dtype) if divisor is None else divisor)


@floating
def lp_pool(x: Array, p: Array, *, slidings: Slidings, is_square: bool) -> Array:
    """The ``p``-th root of each window's sum of powers. ``is_square`` says that ``p`` is 2."""
    powers = jnp.square(x) if is_square else x**p
    means = avg_pool(powers, None, slidings=slidings, count_padding=True)
    is_zero = means == 0
    sums = jnp.where(is_zero, 1, means * math.prod(s.size for s in slidings))
    roots = jnp.sqrt(sums) if is_square else sums ** (1 / p)
    return jnp.where(is_zero, jnp.where(p > 0, 0, jnp.inf).astype(x.dtype), roots)


def _binned_max(x: Array, axis: int, count: int, skip: bool) -> tuple[Array, Array]:
    """The maximum of each of ``count`` bins along one axis, and where it is."""
    starts, ends = bins(x.shape[axis], count)
    # A short bin repeats its last member, which can tie but never win.
    members = np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1)
    windows = take(candidates(lax.stop_gradient(x), largest=True, skip=skip), members, axis)
    tap = coordinates(windows.shape, axis + 1)
    last_nan = jnp.where(jnp.isnan(windows), tap, -1).max(axis + 1)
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
    """As ``max_pool``, over bins. With ``skip``, it passes over infinities and NaN."""
    pairs = zip(axes, counts, strict=True)
    passes = [partial(_binned_max, axis=axis, count=count, skip=skip) for axis, count in pairs]
    return _by_axis(x, axes, passes, indices)


def _scatter_rows(how: str, target: Array, index: Array, values: Array) -> Array:
    """Combine each row of ``values`` into the same row of ``target``, at ``index``."""

    def scatter(target: Array, where: Any, values: Array) -> Array:
        combine = getattr(target.at[where], how)
        scattered: Array = combine(values, mode="drop", wrap_negative_indices=False)
        return scattered

    if may_be_sharded(values):  # XLA keeps rows apart only if they are a batch.
        return jax.vmap(scatter)(target, index, values)
    return scatter(target, (coordinates(index.shape, 0), index), values)


# As in PyTorch, an element gets the gradient of its position even if a later one overwrote it.
@derivative(lambda t, y, x, index, size: _scatter_rows("add", jnp.zeros_like(y), index, t), None)
def _last_write(x: Array, index: Array, *, size: int) -> Array:
    """Rows of ``size`` zeros with ``x`` written at ``index``. The last write to a place stays."""
    order = lax.broadcasted_iota(int, x.shape, 1)
    writer = _scatter_rows("max", jnp.full((x.shape[0], size), -1), index, order)
    return jnp.take_along_axis(x, writer, 1, fill_value=0, wrap_negative_indices=False)


def max_unpool(x: Array, index: Array, *, axes: AxisNumbers, extents: tuple[int, ...]) -> Array:
    """Put each value among zeros of ``extents``, at its row-major ``index``."""
    last = tuple(range(-len(axes), 0))
    index = as_write_index(index, math.prod(extents))
    x, index = (jnp.moveaxis(a, axes, last) for a in jnp.broadcast_arrays(x, index))
    others = x.shape[: -len(axes)]
    x, index = (lax.collapse(each, len(others)) for each in (x, index))
    placed = over_rows(partial(_last_write, size=math.prod(extents)), len(others), x, index)
    return jnp.moveaxis(placed.reshape(*others, *extents), last, axes)
