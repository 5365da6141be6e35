"""Resampling: a narrow band of weights along each axis in turn."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels import bands, lowering
from named_axis.kernels.backward import with_transpose
from named_axis.kernels.bands import Band
from named_axis.kernels.precision import floating, numeric
from named_axis.kernels.reductions import AxisNumbers
from named_axis.kernels.windows import take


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


def _blend_leading(x: Array, axes: AxisNumbers, each: list[Band], *, fold: bool) -> Array:
    """The same with those axes leading. The gradient applies the transposed bands."""
    leading = tuple(range(len(axes)))
    trailing = tuple(range(-len(axes), 0))
    extents = [x.shape[axis] for axis in axes]

    def forward(x: Array) -> Array:
        return _blend_each(x, leading, each)

    def backward(cotangent: Array) -> Array:
        for i in reversed(leading):
            cotangent = _blend(cotangent, bands.transposed(each[i], extents[i]), i)
        return cotangent

    x = jnp.moveaxis(x, axes, trailing)
    others = x.shape[: -len(axes)]
    if fold:
        x = lax.collapse(x[None], 0, len(others) + 1)
    y = with_transpose(forward, backward, jnp.moveaxis(x, trailing, leading))
    y = jnp.moveaxis(y, leading, trailing)
    return jnp.moveaxis(y.reshape(*others, *y.shape[-len(axes) :]), trailing, axes)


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
) -> Array:
    """Resample in the mode ``linear``, ``cubic`` or ``area``."""
    changing = {axis: n for axis, n in zip(axes, counts, strict=True) if x.shape[axis] != n}
    if not changing:
        return x

    def by_bands(apply: Callable[[Array, AxisNumbers, list[Band]], Array], x: Array) -> Array:
        each = [
            bands.resampling(x.shape[axis], n, mode, align_corners, antialias, x.real.dtype)
            for axis, n in changing.items()
        ]
        return apply(x, tuple(changing), each)

    has_equal_bins = mode == "area" and all(x.shape[axis] % n == 0 for axis, n in changing.items())
    return lowering.choose(
        lowering.AREA_AS_MEAN.offer(partial(_bin_means, counts=changing), valid=has_equal_bins),
        lowering.FOLDED_RESAMPLE.offer(partial(by_bands, partial(_blend_leading, fold=True))),
        lowering.LEADING_RESAMPLE.offer(partial(by_bands, partial(_blend_leading, fold=False))),
        reference=partial(by_bands, _blend_each),
        operands=(x,),
    )


def _nearest_along(x: Array, axis: int, count: int, exact: bool) -> Array:
    extent = x.shape[axis]
    return lowering.choose(
        lowering.NEAREST_AS_REPEAT.offer(
            lambda x: jnp.repeat(x, count // extent, axis), valid=count % extent == 0
        ),
        reference=lambda x: take(x, bands.nearest(extent, count, exact), axis),
        operands=(x,),
    )


@numeric
def nearest(x: Array, *, axes: AxisNumbers, counts: tuple[int, ...], exact: bool) -> Array:
    """Resample by copying: the input under each output's start, or with ``exact`` its centre."""
    for axis, count in zip(axes, counts, strict=True):
        x = _nearest_along(x, axis, count, exact)
    return x
