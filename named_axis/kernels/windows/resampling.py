"""Resampling: a narrow band of weights along each axis in turn."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.autodiff.backward import as_linear_map, with_transpose
from named_axis.kernels.precision import floating, numeric
from named_axis.kernels.reductions.sums import AxisNumbers
from named_axis.kernels.sizes import known_above
from named_axis.kernels.windows import bands
from named_axis.kernels.windows.bands import Band
from named_axis.kernels.windows.unfolding import take

Factors = tuple[float | None, ...]
"""For each axis, the scale factor that sets its coordinates, or None if the extents do."""


def _blend(x: Array, band: Band, axis: int) -> Array:
    """Apply a band along one axis."""
    width = band.weights.shape[1]
    positions = np.minimum(band.starts[:, None] + np.arange(width), x.shape[axis] - 1)

    def weighted(x: Array, tap: int | slice) -> Array:
        values = take(x, positions[:, tap], axis)
        weights = band.weights[:, tap]
        weights = weights.reshape((1,) * axis + weights.shape + (1,) * (x.ndim - axis - 1))
        if jax.sharding.get_abstract_mesh().auto_axes:
            # An eager jax.grad would save a bare constant, and give it back on the wrong mesh.
            weights = jax.sharding.reshard(weights, jax.P())
        return jnp.where(weights == 0, 0, values * weights)  # So that an infinity stays local.

    def reference(x: Array) -> Array:
        return weighted(x, slice(None)).sum(axis + 1)

    def unrolled(x: Array) -> Array:
        return reduce(jnp.add, (weighted(x, tap) for tap in range(width)))

    return lowering.choose(
        lowering.UNROLLED_BAND.offer(unrolled, taps=width), reference=reference, operands=(x,)
    )


def _blend_each(x: Array, axes: AxisNumbers, each: list[Band]) -> Array:
    """The reference: a band along each axis in turn."""
    for axis, band in zip(axes, each, strict=True):
        x = _blend(x, band, axis)
    return x


def _blend_leading(x: Array, axes: AxisNumbers, each: list[Band]) -> Array:
    """The same with those axes leading. The gradient applies the transposed bands."""
    leading = tuple(range(len(axes)))
    extents = [x.shape[axis] for axis in axes]

    def forward(x: Array) -> Array:
        return _blend_each(x, leading, each)

    def backward(cotangent: Array) -> Array:
        for i in reversed(leading):
            cotangent = _blend(cotangent, bands.transposed(each[i], extents[i]), i)
        return cotangent

    y = with_transpose(forward, backward, jnp.moveaxis(x, axes, leading))
    return jnp.moveaxis(y, leading, axes)


def _around(shape: Sequence[int], axis: int) -> tuple[int, ...]:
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


def _multiply_each(x: Array, *, axes: AxisNumbers, each: list[Band], block: int) -> Array:
    """Apply bands as products. Their zeros spread what is not finite, so then it is done again."""
    by_axis = dict(zip(axes, each, strict=True))
    grows = math.prod(len(band.starts) / x.shape[axis] for axis, band in by_axis.items()) > 1
    # The last axis never needs a transpose, and any other the less the earlier it is. So those
    # are done while the array is large.
    order = sorted(axes, key=lambda axis: (axis != x.ndim - 1, axis), reverse=grows)

    shape = list(x.shape)
    steps = [x.reshape(_around(shape, order[0]))]
    for axis in order:
        band, folded = by_axis[axis], steps[-1].reshape(_around(shape, axis))
        is_smallest_step = len(order) > 1 and axis == order[0 if grows else -1]
        step = lowering.choose(
            lowering.GATHERED_ROWS.offer(
                partial(_blend, band=band, axis=1),
                valid=is_smallest_step,
                taps=band.weights.shape[1],
                row=math.prod(folded.shape[2:]),
            ),
            reference=partial(_multiply, band=band, block=block),
            operands=(folded,),
        )
        steps.append(step)
        shape[axis] = steps[-1].shape[1]

    # The loop runs once or never, where a cond would copy the result. It takes both arrays in the
    # shapes in which XLA holds them anyway.
    y = steps[-1] if grows else steps[-1].ravel()
    is_spoilt = ~jnp.isfinite(jnp.square(steps[0 if grows else 1]).sum())

    def by_taps(_: tuple[Array, Array]) -> tuple[Array, Array]:
        exact = _blend_each(steps[0].reshape(x.shape), axes, each)
        return jnp.zeros_like(is_spoilt), exact.reshape(y.shape)

    return lax.while_loop(lambda carry: carry[0], by_taps, (is_spoilt, y))[1].reshape(shape)


def _blend_by_products(x: Array, axes: AxisNumbers, each: list[Band], *, block: int) -> Array:
    back = [bands.transposed(band, x.shape[axis]) for axis, band in zip(axes, each, strict=True)]
    apply = partial(_multiply_each, axes=axes, block=block)
    return as_linear_map(partial(apply, each=each), partial(apply, each=back), x)


def _bin_means(x: Array, counts: dict[int, int]) -> Array:
    """The means of equal bins, given how many each axis is cut into."""
    for axis, count in counts.items():
        binned = x.reshape(*x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :])
        x = binned.mean(axis + 1)
    return x


@floating
def blend(
    x: Array,
    *,
    axes: AxisNumbers,
    counts: tuple[int, ...],
    mode: str,
    align_corners: bool = False,
    antialias: bool = False,
    factors: Factors = (),
) -> Array:
    """Resample in the mode ``linear``, ``cubic`` or ``area``."""
    scaled = dict(zip(axes, factors, strict=False))
    changing = {
        axis: n
        for axis, n in zip(axes, counts, strict=True)
        if x.shape[axis] != n or scaled.get(axis) is not None
    }
    if not changing:
        return x

    def by_bands(apply: Callable[..., Array], x: Array, **options: int) -> Array:
        each = [
            bands.resampling(
                x.shape[axis], n, mode, align_corners, antialias, x.real.dtype, scaled.get(axis)
            )
            for axis, n in changing.items()
        ]
        return apply(x, tuple(changing), each, **options)

    is_real = not jnp.iscomplexobj(x)
    has_equal_bins = mode == "area" and all(x.shape[axis] % n == 0 for axis, n in changing.items())
    return lowering.choose(
        lowering.AREA_AS_MEAN.offer(partial(_bin_means, counts=changing), valid=has_equal_bins),
        lowering.RESAMPLE_AS_PRODUCT.offer(
            partial(by_bands, _blend_by_products), valid=is_real and known_above(x.size, 0)
        ),
        lowering.LEADING_RESAMPLE.offer(partial(by_bands, _blend_leading)),
        reference=partial(by_bands, _blend_each),
        operands=(x,),
    )


def _nearest_along(x: Array, axis: int, count: int, exact: bool, factor: float | None) -> Array:
    extent = x.shape[axis]
    return lowering.choose(
        lowering.NEAREST_AS_REPEAT.offer(
            lambda x: jnp.repeat(x, count // extent, axis),
            valid=factor is None and count % extent == 0,
        ),
        reference=lambda x: take(x, bands.nearest(extent, count, exact, factor), axis),
        operands=(x,),
    )


@numeric
def nearest(
    x: Array, *, axes: AxisNumbers, counts: tuple[int, ...], exact: bool, factors: Factors
) -> Array:
    """Resample by copying: the input under each output's start, or with ``exact`` its centre."""
    for axis, count, factor in zip(axes, counts, factors, strict=True):
        x = _nearest_along(x, axis, count, exact, factor)
    return x
