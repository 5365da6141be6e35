"""Resampling: a banded matrix of weights is applied along each axis in turn."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from named_axis.kernels.precision import floating, numeric
from named_axis.kernels.reductions.sums import AxisNumbers
from named_axis.kernels.sizes import is_static
from named_axis.kernels.tuning import tunable
from named_axis.kernels.windows import bands
from named_axis.kernels.windows.bands import Band
from named_axis.kernels.windows.unfolding import bin_members, take

Factors = tuple[float | None, ...]
"""For each axis, the scale factor that sets its coordinates, or None if the extents do."""


def apply_band(x: Array, band: Band, axis: int) -> Array:
    """Gather the taps of each output along one axis, and take their weighted sum."""
    width = band.weights.shape[1]
    positions = np.minimum(band.starts[:, None] + np.arange(width), x.shape[axis] - 1)
    weights = band.weights.reshape((1,) * axis + band.weights.shape + (1,) * (x.ndim - axis - 1))
    if jax.sharding.get_abstract_mesh().auto_axes:
        # An eager jax.grad would save a bare constant, and give it back on the wrong mesh.
        positions, weights = jax.sharding.reshard((positions, weights), jax.P())
    terms = take(x, positions, axis) * weights
    return jnp.where(weights == 0, 0, terms).sum(axis + 1)  # So that an infinity stays local.


@tunable
def apply_bands(x: Array, *, by_axis: dict[int, Band]) -> Array:
    """Apply a band along each axis in turn."""
    for axis, band in by_axis.items():
        x = apply_band(x, band, axis)
    return x


def _bin_means(x: Array, counts: dict[int, int]) -> Array:
    """The means of equal bins, given how many each axis is cut into."""
    for axis, count in counts.items():
        binned = x.reshape(*x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :])
        x = binned.mean(axis + 1)
    return x


def _symbolic_bin_means(x: Array, counts: dict[int, int]) -> Array:
    """The means of adaptive bins, whose edges are known only when the program runs."""
    for axis, count in counts.items():
        members, is_own = bin_members(x.shape[axis], count)
        is_own = is_own.reshape((1,) * axis + is_own.shape + (1,) * (x.ndim - axis - 1))
        sums = jnp.where(is_own, take(x, members, axis), 0).sum(axis + 1)
        x = sums / is_own.sum(axis + 1).astype(x.dtype)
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
    if mode == "area" and all(x.shape[axis] % n == 0 for axis, n in changing.items()):
        return _bin_means(x, changing)
    if mode == "area" and not all(is_static(x.shape[axis], n) for axis, n in changing.items()):
        return _symbolic_bin_means(x, changing)
    by_axis = {
        axis: bands.resampling(
            x.shape[axis], n, mode, align_corners, antialias, x.real.dtype, scaled.get(axis)
        )
        for axis, n in changing.items()
    }
    return apply_bands(x, by_axis=by_axis)


@tunable
def copy_nearest(
    x: Array, *, axes: AxisNumbers, counts: tuple[int, ...], exact: bool, factors: Factors
) -> Array:
    """Resample by copying: the input under each output's start, or with ``exact`` its centre."""
    for axis, count, factor in zip(axes, counts, factors, strict=True):
        extent = x.shape[axis]
        if factor is None and count % extent == 0:
            x = jnp.repeat(x, count // extent, axis)
        else:
            x = take(x, bands.nearest(extent, count, exact, factor), axis)
    return x


nearest = numeric(copy_nearest)
