"""Resampling on the CPU, to new extents or at the points of a grid."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.autodiff.backward import as_linear_map, with_transpose
from named_axis.kernels.holding import held
from named_axis.kernels.reductions.sums import AxisNumbers
from named_axis.kernels.sizes import has_static_floats, known_above
from named_axis.kernels.windows import bands
from named_axis.kernels.windows.bands import Band
from named_axis.kernels.windows.grids import Tap, blend_corners, per_point
from named_axis.kernels.windows.resampling import Factors, apply_band, apply_bands, copy_nearest
from named_axis.kernels.windows.unfolding import take

_MOST_UNROLLED = 8


def _folded_around(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    """A shape with the axes before ``axis`` folded into one, and likewise any after it."""
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    return (before, shape[axis]) if after == 1 else (before, shape[axis], after)


def _multiply(x: Array, band: Band, block: int) -> Array:
    """Apply a band along the second of two or three axes, as a matrix product for each tile."""
    before, extent, *after = x.shape
    count = len(band.starts)
    shorter, longer = sorted((extent, count))
    # A tile is short on both sides, so that the matrices are of the order of the longer axis.
    tiles = max(shorter // block if shorter > 4 * block else 1, longer // (8 * block))
    starts, matrices = bands.tiled(band, extent, min(tiles, shorter))
    tiles = len(starts)

    def windows(x: Array, axis: int, tile_axis: int) -> Array:
        if tiles == 1:
            return jnp.expand_dims(x, tile_axis)
        window = partial(lax.dynamic_slice_in_dim, x, slice_size=matrices.shape[2], axis=axis)
        return jax.vmap(window, out_axes=tile_axis)(starts)

    if not after:
        y = (windows(x, 1, 0) @ matrices.swapaxes(1, 2)).swapaxes(0, 1)
    elif after[0] >= 2 * min(matrices.shape[1:]):  # Copying the matrices beats transposing x.
        y = jnp.broadcast_to(matrices, (before, *matrices.shape)) @ windows(x, 1, 1)
    else:
        y = jnp.matmul(matrices, windows(x.swapaxes(0, 1).reshape(extent, -1), 0, 0))
        y = y.reshape(-1, before, *after).swapaxes(0, 1)
    return y.reshape(before, -1, *after)[:, :count]


def _gather(x: Array, band: Band, axis: int) -> Array:
    """As ``apply_band``. A few taps are gathered one by one, so that no array holds them all."""
    width = band.weights.shape[1]
    if width > _MOST_UNROLLED:
        return apply_band(x, band, axis)
    taps = [Band(band.starts + tap, band.weights[:, tap : tap + 1]) for tap in range(width)]
    return reduce(jnp.add, (apply_band(x, tap, axis) for tap in taps))


def _multiply_each(x: Array, *, by_axis: dict[int, Band], block: int) -> Array:
    """Apply bands as products. Their zeros would spread an infinity or NaN, so then it gathers."""
    grows = math.prod(len(band.starts) / x.shape[axis] for axis, band in by_axis.items()) > 1
    # The last axis never needs a transpose, and any other the less the earlier it is. So those
    # are done while the array is large.
    order = sorted(by_axis, key=lambda axis: (axis != x.ndim - 1, axis), reverse=grows)

    shape = list(x.shape)
    steps = [x.reshape(_folded_around(shape, order[0]))]
    for axis in order:
        band, folded = by_axis[axis], steps[-1].reshape(_folded_around(shape, axis))
        is_smallest_step = len(order) > 1 and axis == order[0 if grows else -1]
        has_few_taps = band.weights.shape[1] <= _MOST_UNROLLED
        if is_smallest_step and has_few_taps and math.prod(folded.shape[2:]) >= 8:
            # Gathering whole rows saves two transposes. A product stands between this step and
            # the large array, so nothing large fuses with it.
            steps.append(_gather(folded, band, 1))
        else:
            steps.append(_multiply(folded, band, block))
        shape[axis] = steps[-1].shape[1]

    # The loop runs once or never, where a cond would copy the result. It takes both arrays in the
    # shapes in which XLA holds them anyway.
    y = steps[-1] if grows else steps[-1].ravel()
    is_not_finite = ~jnp.isfinite(jnp.square(steps[0 if grows else 1]).sum())

    def by_taps(_: tuple[Array, Array]) -> tuple[Array, Array]:
        exact = steps[0].reshape(x.shape)
        for axis, band in by_axis.items():
            exact = _gather(exact, band, axis)
        return jnp.zeros_like(is_not_finite), exact.reshape(y.shape)

    return lax.while_loop(lambda carry: carry[0], by_taps, (is_not_finite, y))[1].reshape(shape)


def _transposed(by_axis: dict[int, Band], shape: Sequence[int]) -> dict[int, Band]:
    return {axis: bands.transposed(band, shape[axis]) for axis, band in by_axis.items()}


def _has_real_values(x: Array, *, by_axis: dict[int, Band]) -> bool:
    return not jnp.iscomplexobj(x) and known_above(x.size, 0)


def _reads_much(x: Array, *, by_axis: dict[int, Band]) -> bool:
    """Where the taps skip most of each axis, the plain kernel gains by not reading the rest."""
    return any(8 * band.weights.size > x.shape[axis] for axis, band in by_axis.items())


@apply_bands.form(
    "cpu", when=_reads_much, valid=_has_real_values, unsharded=True, block=32, priority=1
)
def by_products(x: Array, *, by_axis: dict[int, Band], block: int) -> Array:
    """A matrix product along each axis, or along a long one for each tile of about ``block``.

    XLA fuses gathers with the next op, which makes them up to ten times slower.
    """
    forward = partial(_multiply_each, by_axis=by_axis, block=block)
    backward = partial(_multiply_each, by_axis=_transposed(by_axis, x.shape), block=block)
    return as_linear_map(forward, backward, x)


@apply_bands.form("cpu", when=_reads_much)
def with_axes_leading(x: Array, *, by_axis: dict[int, Band]) -> Array:
    """Every tap reads a long contiguous run. The gradient gathers too, where JAX's scatters."""
    axes, leading = tuple(by_axis), tuple(range(len(by_axis)))
    x = jnp.moveaxis(x, axes, leading)
    moved, shape = dict(enumerate(by_axis.values())), x.shape

    def backward(cotangent: Array) -> Array:
        for axis, band in reversed(_transposed(moved, shape).items()):
            cotangent = apply_band(cotangent, band, axis)
        return cotangent

    y = with_transpose(partial(apply_bands.plain, by_axis=moved), backward, x)
    return jnp.moveaxis(y, leading, axes)


@copy_nearest.form("cpu", valid=has_static_floats, unsharded=True)
def with_gathered_gradient(
    x: Array, *, axes: AxisNumbers, counts: tuple[int, ...], exact: bool, factors: Factors
) -> Array:
    """The gradient gathers the copies of each input. JAX's scatters, or sums over short axes."""
    shape = x.shape

    def backward(cotangent: Array) -> Array:
        for axis, count, factor in sorted(zip(axes, counts, factors, strict=True)):
            sources = bands.nearest(shape[axis], count, exact, factor)
            if factor is None and count % shape[axis] == 0:
                sources = np.arange(count) // (count // shape[axis])
            band = Band(sources, np.ones((count, 1), cotangent.dtype))
            cotangent = _gather(cotangent, bands.transposed(band, shape[axis]), axis)
        return cotangent

    forward = partial(copy_nearest.plain, axes=axes, counts=counts, exact=exact, factors=factors)
    return with_transpose(forward, backward, x)


def _has_values(x: Array, taps: list[list[Tap]], **_: Any) -> bool:
    return known_above(x.size, 0) and x.size <= jnp.iinfo(jnp.int32).max


@blend_corners.form("cpu", valid=_has_values, unsharded=True)
def by_flat_positions(
    x: Array, taps: list[list[Tap]], *, batch: int, order: tuple[int, ...]
) -> Array:
    """Positions and weights are held in memory. XLA would compute them anew for each channel."""
    extents = x.shape[batch : batch + len(taps)]

    def flattened(corner: tuple[Tap, ...]) -> Tap:
        position, inside = jnp.zeros((), int), jnp.ones((), bool)
        for tap, extent in zip(corner, extents, strict=True):
            position = position * extent + tap.position
            inside &= (tap.position >= 0) & (tap.position < extent)
        weight = reduce(jnp.multiply, (tap.weight for tap in corner))
        return Tap(jnp.where(inside, position, -1), weight.astype(x.dtype))

    read: Any = partial(take, axis=0)
    for _ in range(batch):
        read = jax.vmap(read)
    rows = lax.collapse(x, batch, batch + len(taps))
    terms = []
    for position, weight in held([flattened(corner) for corner in product(*taps)]):
        values = read(rows, jnp.maximum(position, 0)).transpose(order)
        terms.append(
            jnp.where(per_point(position < 0, order), 0, values) * per_point(weight, order)
        )
    return reduce(jnp.add, terms)
