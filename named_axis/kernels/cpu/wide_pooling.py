"""Pooling of large windows and of adaptive bins on the CPU.

XLA vectorises a maximum, but not a reduction of values together with their positions. So the
maxima come first, and only a gradient or the indices need a second pass, which finds the winners.
"""

import math
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.autodiff.backward import with_transpose
from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.cpu.pooling import at_positions
from named_axis.kernels.elementwise.masks import coordinates
from named_axis.kernels.holding import held, held_for_gradient
from named_axis.kernels.precision import widen
from named_axis.kernels.reductions.ordering import candidates
from named_axis.kernels.reductions.sums import AxisNumbers, flat_coordinates, with_nans
from named_axis.kernels.sizes import has_static_floats, is_static
from named_axis.kernels.windows.bands import bins
from named_axis.kernels.windows.pooling import (
    adaptive_max_pool,
    max_pool,
    reduce_window,
    window_sums,
)
from named_axis.kernels.windows.unfolding import Sliding, Slidings, padded, read_windows, slices_at


def _winning_taps(windows: Array, best: Array, axes: AxisNumbers) -> tuple[Array, ...]:
    """For each of ``axes``, the tap of the last NaN, or else of the first that equals ``best``.

    In ``windows``, each of those axes is followed by one for its taps.
    """
    tap_axes = tuple(axis + 1 + sorted(axes).index(axis) for axis in axes)
    sizes = [windows.shape[axis] for axis in tap_axes]
    tap = flat_coordinates(windows.shape, tap_axes)
    rank = jnp.where(windows == jnp.expand_dims(best, tap_axes), -tap, -math.prod(sizes))
    rank = jnp.where(jnp.isnan(windows), tap, rank)
    return jnp.unravel_index(abs(rank.max(tap_axes)), sizes)


def _pool(
    x: Array,
    maxima: Callable[[Array], Array],
    winners: Callable[[Array, Array], Array],
    axes: AxisNumbers,
    indices: bool,
) -> tuple[Array, ...]:
    """``maxima(x)``, whose derivative and indices are those of ``winners(x, maxima)``."""

    def index(x: Array, best: Array) -> Array:
        return winners(lax.stop_gradient(x), lax.stop_gradient(best))

    x = held(x) if indices else held_for_gradient(x)
    best = derivative(lambda t, y, x: at_positions(t, index(x, y), axes))(maxima)(x)
    return (best, index(x, best)) if indices else (best,)


def _window_maxima(x: Array, slidings: Slidings) -> Array:
    best = x
    for s in sorted(slidings):  # The earlier the axis, the longer the runs that are compared.
        best = reduce_window(best, -np.inf, lax.max, s)
    if jax.__version_info__ >= (0, 12):
        return best
    # YNNPACK's maximum drops NaN.
    magnitudes = window_sums.plain(abs(x), slidings=tuple(sorted(slidings)))
    return jnp.where(jnp.isnan(magnitudes), jnp.nan, best)


def _window_winners(x: Array, best: Array, slidings: Slidings) -> Array:
    overlap = math.prod(min(s.size / s.stride, s.windows) for s in slidings)
    if overlap > 4 or any(s.dilation > 1 for s in slidings):
        return max_pool.plain(x, slidings=slidings, indices=True)[1]
    windows = padded(x, {s.axis: (s.before, s.after(x.shape[s.axis])) for s in slidings}, -np.inf)
    for s in sorted(slidings, reverse=True):
        windows = read_windows(windows, sliding=s._replace(before=0))
    taps = _winning_taps(windows, best, tuple(s.axis for s in slidings))
    index = jnp.zeros((), int)
    for s, tap in zip(slidings, taps, strict=True):
        # In a window of nothing but -inf, the padding ties.
        index = index * x.shape[s.axis] + jnp.maximum(s.starts(x.ndim) + tap, 0)
    return index


@max_pool.form("cpu", valid=has_static_floats, unsharded=True, priority=-1)
def maxima_first(x: Array, *, slidings: Slidings, indices: bool) -> tuple[Array, ...]:
    """A window of values alone is five to twenty times faster than one with their positions."""
    dtype, (x,) = widen(x)
    maxima = partial(_window_maxima, slidings=slidings)
    winners = partial(_window_winners, slidings=slidings)
    best, *rest = _pool(x, maxima, winners, tuple(s.axis for s in slidings), indices)
    return best.astype(dtype), *rest


def _read_bins(x: Array, axis: int, count: int) -> tuple[Array, Array]:
    """A window over each bin, with ``-inf`` outside of the bin, and the position of each tap."""
    starts, ends = (edge[:, None] for edge in bins(x.shape[axis], count))
    size = int((ends - starts).max())
    firsts = np.minimum(starts, x.shape[axis] - size)
    positions = firsts + jnp.arange(size)[None]
    inside = jnp.expand_dims(
        (starts <= positions) & (positions < ends), range(2, x.ndim - axis + 1)
    )
    windows = jnp.where(inside, slices_at(x, firsts[:, 0], size, axis), -np.inf)
    return windows, jnp.maximum(positions, starts)  # In a bin of nothing but -inf, all taps tie.


def _bin_maxima(x: Array, counts: dict[int, int], has_nans: bool) -> Array:
    for axis, count in sorted(counts.items()):
        windows, _ = _read_bins(x, axis, count)
        x = windows.max(axis + 1)
        x = with_nans(x, windows, (axis + 1,)) if has_nans else x
    return x


def _bin_winners(x: Array, best: Array, counts: dict[int, int]) -> Array:
    windows, positions = x, {}
    for axis in sorted(counts, reverse=True):
        windows, positions[axis] = _read_bins(windows, axis, counts[axis])
    index = jnp.zeros((), int)
    for axis, tap in zip(counts, _winning_taps(windows, best, tuple(counts)), strict=True):
        index = index * x.shape[axis] + positions[axis][coordinates(best.shape, axis), tap]
    return index


@adaptive_max_pool.form("cpu", valid=has_static_floats, unsharded=True)
def bin_maxima_first(
    x: Array, *, axes: AxisNumbers, counts: tuple[int, ...], skip: bool, indices: bool
) -> tuple[Array, ...]:
    """As ``maxima_first``. Equal bins are windows, and need no gather."""
    dtype, (x,) = widen(x)
    x = candidates(x, largest=True, skip=skip)
    by_axis = dict(zip(axes, counts, strict=True))
    if all(x.shape[axis] % count == 0 for axis, count in by_axis.items()):
        sizes = {axis: x.shape[axis] // count for axis, count in by_axis.items()}
        slidings = tuple(Sliding(axis, n, n, 1, 0, by_axis[axis]) for axis, n in sizes.items())
        best, *rest = max_pool(x, slidings=slidings, indices=indices)
    else:
        maxima = partial(_bin_maxima, counts=by_axis, has_nans=not skip)
        best, *rest = _pool(x, maxima, partial(_bin_winners, counts=by_axis), axes, indices)
    if skip:
        best = jnp.where(jnp.isfinite(best), best, jnp.nan)
    return best.astype(dtype), *rest


def _has_few_windows(s: Sliding) -> bool:
    """Whether there are so few that all of them overlap."""
    return 0 < s.windows <= min(32, math.ceil(s.size / s.stride))


def _spread_each(cotangent: Array, s: Sliding, extent: int) -> Array:
    """The transpose of one axis's sums, with a term for each window."""
    shape = (*cotangent.shape[: s.axis], extent, *cotangent.shape[s.axis + 1 :])
    terms = []
    for window in range(s.windows):
        tap = coordinates(shape, s.axis) + (s.before - window * s.stride)
        share = lax.index_in_dim(cotangent, window, s.axis)
        terms.append(jnp.where((tap >= 0) & (tap < s.size), share, 0))
    return reduce(jnp.add, terms)


def _spread_sums(cotangent: Array, s: Sliding, extent: int) -> Array:
    """The transpose of one axis's sums. A window covers whole strides, and a part of one more."""
    if _has_few_windows(s):
        return _spread_each(cotangent, s, extent)
    whole, part = divmod(s.size, s.stride)
    rows = s.windows + whole - (part == 0)
    shape = (*cotangent.shape[: s.axis], rows, s.stride, *cotangent.shape[s.axis + 1 :])
    y = jnp.zeros(shape, cotangent.dtype)
    if whole:
        covering = Sliding(s.axis, whole, 1, 1, whole - 1, rows)
        y += jnp.expand_dims(window_sums.plain(cotangent, slidings=(covering,)), s.axis + 1)
    if part:
        last = jnp.expand_dims(padded(cotangent, {s.axis: (whole, 0)}), s.axis + 1)
        y += jnp.where(coordinates(shape, s.axis + 1) < part, last, 0)
    y = lax.collapse(y, s.axis, s.axis + 2)
    return padded(y, {s.axis: (-s.before, extent + s.before - rows * s.stride)})


def _is_undilated(x: Array, *, slidings: Slidings) -> bool:
    return all(s.dilation == 1 and is_static(s.windows, s.size, s.stride) for s in slidings)


def _is_strided(x: Array, *, slidings: Slidings) -> bool:
    return any(s.stride > 1 or _has_few_windows(s) for s in slidings)


@window_sums.form("cpu", when=_is_strided, valid=_is_undilated, unsharded=True, priority=-1)
def strided_window_sums(x: Array, *, slidings: Slidings) -> Array:
    """JAX's gradient sums a whole window for each position, of which most is zeros."""
    shape = x.shape

    def backward(cotangent: Array) -> Array:
        for s in sorted(slidings, reverse=True):
            cotangent = _spread_sums(cotangent, s, shape[s.axis])
        return cotangent

    return with_transpose(partial(window_sums.plain, slidings=tuple(sorted(slidings))), backward, x)
