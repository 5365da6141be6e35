"""Pooling and unpooling, one axis at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.masks import coordinates, invalid_unless, nan_gradient_unless
from named_axis.kernels.folding import over_rows
from named_axis.kernels.integers import as_write_index, in_range
from named_axis.kernels.precision import floating, is_inexact, lowest, widen
from named_axis.kernels.reductions.ordering import candidates
from named_axis.kernels.reductions.sums import AxisNumbers
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.sizes import is_static
from named_axis.kernels.tuning import is_portable, tunable
from named_axis.kernels.windows.bands import bins
from named_axis.kernels.windows.unfolding import (
    Sliding,
    Slidings,
    bin_members,
    take,
    trimmed,
)

# Pools one axis, giving the maxima and where along that axis they were.
_Pass = Callable[[Array], tuple[Array, Array]]


def reduce_window(operands: Any, initial: Any, combine: Any, sliding: Sliding) -> Any:
    """``lax.reduce_window`` along one axis."""
    x = jax.tree.leaves(operands)[0]
    if not sliding.has_static_padding(x.shape[sliding.axis]):
        operands = jax.tree.map(lambda a, fill: trimmed(a, sliding, fill)[0], operands, initial)
        return reduce_window(operands, initial, combine, sliding._replace(before=0))

    def only_here(value: Any, elsewhere: Any) -> list[Any]:
        return [value if axis == sliding.axis else elsewhere for axis in range(x.ndim)]

    return lax.reduce_window(
        operands,
        initial,
        combine,
        only_here(sliding.size, 1),
        only_here(sliding.stride, 1),
        only_here(sliding.padding(x.shape[sliding.axis]), (0, 0)),
        window_dilation=only_here(sliding.dilation, 1),
    )


def _better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Of two (value, position) pairs: the later NaN, else the larger, else the earlier."""
    (value, position), (other, elsewhere) = a, b
    later_nan = jnp.isnan(other) & (~jnp.isnan(value) | (elsewhere > position))
    wins = later_nan | (other > value) | ((other == value) & (elsewhere < position))
    # jnp.where is a call, which JAX cannot lower here if a size is symbolic.
    return lax.select(wins, other, value), lax.select(wins, elsewhere, position)


def _sliding_max(x: Array, sliding: Sliding) -> tuple[Array, Array]:
    """Each window's maximum along one axis, and where it is."""
    places = lax.broadcasted_iota(int, x.shape, sliding.axis)
    past_the_end = jnp.asarray(x.shape[sliding.axis], int)
    initial = jnp.asarray(lowest(x.dtype), x.dtype), past_the_end
    _, position = reduce_window((lax.stop_gradient(x), places), initial, _better, sliding)
    return jnp.take_along_axis(x, position, sliding.axis, fill_value=lowest(x.dtype)), position


def _window_max_rule(t: Array, y: Array, x: Array, *, sliding: Sliding) -> Array:
    return jnp.take_along_axis(t, _sliding_max(x, sliding)[1], sliding.axis, fill_value=0)


@derivative(_window_max_rule)
def _window_max(x: Array, *, sliding: Sliding) -> Array:
    """The maxima alone, and of rows: onnxruntime pools no array of more than three axes."""

    def pool(rows: Array) -> Array:
        maxima: Array = reduce_window(rows, -np.inf, lax.max, sliding._replace(axis=1))
        return maxima

    pooled = over_rows(pool, x.ndim - 1, jnp.moveaxis(x, sliding.axis, -1))
    return jnp.moveaxis(pooled, -1, sliding.axis)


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


@tunable
def max_pool(x: Array, *, slidings: Slidings, indices: bool) -> tuple[Array, ...]:
    """Each window's maximum, then with ``indices`` its row-major position in the pooled axes."""
    if is_portable.value and is_inexact(x.dtype) and not indices:
        dtype, (x,) = widen(x)
        for sliding in reversed(slidings):
            x = _window_max(x, sliding=sliding)
        return (x.astype(dtype),)
    passes = [partial(_sliding_max, sliding=sliding) for sliding in slidings]
    return _by_axis(x, tuple(sliding.axis for sliding in slidings), passes, indices)


@tunable
def window_sums(x: Array, *, slidings: Slidings) -> Array:
    """The sum of each window, in which padding is 0."""
    for sliding in slidings:
        whole = sliding._replace(size=x.shape[sliding.axis], dilation=1, before=0, windows=1)
        if sliding == whole and not is_static(sliding.size):
            x = x.sum(sliding.axis, keepdims=True)  # The gradient of a window would be quadratic.
        else:
            x = reduce_window(x, x.dtype.type(0), lax.add, sliding)
    return x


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
    sums = window_sums(x, slidings=slidings)
    return sums / (counts.astype(x.dtype) if divisor is None else divisor)


@floating
def lp_pool(x: Array, p: Array, *, slidings: Slidings, is_square: bool) -> Array:
    """The ``p``-th root of each window's sum of powers. ``is_square`` says that ``p`` is 2."""
    powers = jnp.square(x) if is_square else x**p
    means = avg_pool(powers, None, slidings=slidings, count_padding=True)
    is_zero = means == 0
    sums = jnp.where(is_zero, 1, means * math.prod(s.size for s in slidings))
    roots = jnp.sqrt(sums) if is_square else sums ** (1 / p)
    return jnp.where(is_zero, jnp.where(p > 0, 0, jnp.inf).astype(x.dtype), roots)


def _members(extent: int, count: int) -> Any:
    """The positions in each bin. A short one repeats its last, which can tie but never win."""
    if not is_static(extent, count):
        return bin_members(extent, count)[0]
    starts, ends = bins(extent, count)
    return np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1)


def _binned_max(x: Array, axis: int, count: int, skip: bool) -> tuple[Array, Array]:
    """The maximum of each of ``count`` bins along one axis, and where it is."""
    members = _members(x.shape[axis], count)
    windows = take(candidates(lax.stop_gradient(x), largest=True, skip=skip), members, axis)
    tap = coordinates(windows.shape, axis + 1)
    last_nan = jnp.where(jnp.isnan(windows), tap, -1).max(axis + 1)
    winner = jnp.where(last_nan >= 0, last_nan, windows.argmax(axis + 1))
    shape = [count if i == axis else 1 for i in range(x.ndim)]
    position = jnp.minimum(members[:, 0].reshape(shape) + winner, members[:, -1].reshape(shape))
    best = jnp.take_along_axis(x, position, axis, mode="promise_in_bounds")
    if skip and is_inexact(x.dtype):
        best = jnp.where(jnp.isfinite(best), best, jnp.nan)
    return best, position


@tunable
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
    writer = _scatter_rows("max", lax.full((x.shape[0], size), -1, order.dtype), index, order)
    y = jnp.take_along_axis(x, writer, 1, fill_value=0, wrap_negative_indices=False)
    if is_portable.value:  # jax2onnx ignores the fill value, and reads -1 as the last position.
        return jnp.where(writer < 0, jnp.zeros_like(y), y)
    return y


def max_unpool(
    x: Array, index: Array, mask: Array, *, axes: AxisNumbers, extents: tuple[int, ...]
) -> Array:
    """Put each kept value among zeros, at its row-major ``index``. A bad one spoils its image."""
    valid = in_range(index, math.prod(extents)) | ~mask
    x = nan_gradient_unless(x, valid)
    last = tuple(range(-len(axes), 0))
    index = jnp.where(mask, as_write_index(index, math.prod(extents)), -1)
    x, index = (jnp.moveaxis(a, axes, last) for a in jnp.broadcast_arrays(x, index))
    others = x.shape[: -len(axes)]
    x, index = (lax.collapse(each, len(others)) for each in (x, index))
    placed = over_rows(partial(_last_write, size=math.prod(extents)), len(others), x, index)
    y = jnp.moveaxis(placed.reshape(*others, *extents), last, axes)
    return invalid_unless(y, valid.all(axes, keepdims=True))
