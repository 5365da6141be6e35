"""Resampling on the CPU: as matrix products, or else with the resampled axes leading."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.backward import as_linear_map, with_transpose
from named_axis.kernels.sizes import known_above
from named_axis.kernels.windows import bands
from named_axis.kernels.windows.bands import Band
from named_axis.kernels.windows.resampling import apply_band, apply_bands

_MOST_UNROLLED = 8


def _folded_around(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    """A shape with the axes before ``axis`` folded into one, and likewise any after it."""
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    return (before, shape[axis]) if after == 1 else (before, shape[axis], after)


def _multiply(x: Array, band: Band, block: int) -> Array:
    """Apply a band along the second of two or three axes, as a matrix product for each tile."""
    before, extent, *after = x.shape
    count = len(band.starts)
    shorter = min(extent, count)
    tiles = shorter // block if shorter > 4 * block else 1
    starts, matrices = bands.tiled(band, extent, tiles)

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


@apply_bands.form("cpu", valid=_has_real_values, unsharded=True, block=32, priority=1)
def by_products(x: Array, *, by_axis: dict[int, Band], block: int) -> Array:
    """A matrix product along each axis, or along a long one for each tile of about ``block``.

    XLA fuses gathers with the next op, which makes them up to ten times slower.
    """
    forward = partial(_multiply_each, by_axis=by_axis, block=block)
    backward = partial(_multiply_each, by_axis=_transposed(by_axis, x.shape), block=block)
    return as_linear_map(forward, backward, x)


@apply_bands.form("cpu")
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
