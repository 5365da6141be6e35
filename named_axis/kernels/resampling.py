"""Resampling: a narrow band of weights along each axis in turn."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels import bands
from named_axis.kernels.bands import Band
from named_axis.kernels.lowering import on_one_device
from named_axis.kernels.precision import floating, numeric
from named_axis.kernels.reductions import AxisNumbers
from named_axis.kernels.windows import take

_UNROLLED_TAPS = 8


def _blend(x: Array, band: Band, axis: int) -> Array:
    width = band.weights.shape[1]
    positions = np.minimum(band.starts[:, None] + np.arange(width), x.shape[axis] - 1)

    def weighted(tap: int | slice) -> Array:
        values, weights = take(x, positions[:, tap], axis), band.weights[:, tap]
        weights = weights.reshape((1,) * axis + weights.shape + (1,) * (x.ndim - axis - 1))
        return jnp.where(weights == 0, 0, values * weights)  # So that an infinity stays local.

    if width > _UNROLLED_TAPS:
        return weighted(slice(None)).sum(axis + 1)
    return reduce(jnp.add, map(weighted, range(width)))


def _resample(x: Array, axes: AxisNumbers, each: list[Band]) -> Array:
    """Apply a band to each axis. The gradient gathers too, by the transposed bands.

    With those axes leading, every tap reads a long contiguous run.
    """
    leading, shape = tuple(range(len(axes))), x.shape

    def forward(x: Array) -> Array:
        for axis, band in enumerate(each):
            x = _blend(x, band, axis)
        return x

    def backward(_: None, cotangent: Array) -> tuple[Array]:
        for i in reversed(leading):
            cotangent = _blend(cotangent, bands.transposed(each[i], shape[axes[i]]), i)
        return (cotangent,)

    rule = jax.custom_vjp(forward)
    rule.defvjp(lambda x: (forward(x), None), backward)
    trailing = tuple(range(-len(axes), 0))
    x = jnp.moveaxis(x, axes, trailing)
    others = x.shape[: -len(axes)]
    if on_one_device():
        x = lax.collapse(x[None], 0, len(others) + 1)
    y = jnp.moveaxis(rule(jnp.moveaxis(x, trailing, leading)), leading, trailing)
    return jnp.moveaxis(y.reshape(*others, *y.shape[-len(axes) :]), trailing, axes)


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
    if mode == "area" and all(x.shape[axis] % n == 0 for axis, n in changing.items()):
        for axis, n in changing.items():
            x = x.reshape(*x.shape[:axis], n, x.shape[axis] // n, *x.shape[axis + 1 :]).mean(
                axis + 1
            )
        return x
    each = [
        bands.resampling(x.shape[axis], n, mode, align_corners, antialias, x.real.dtype)
        for axis, n in changing.items()
    ]
    return _resample(x, tuple(changing), each)


@numeric
def nearest(x: Array, *, axes: AxisNumbers, counts: tuple[int, ...], exact: bool) -> Array:
    for axis, count in zip(axes, counts, strict=True):
        extent = x.shape[axis]
        if count % extent == 0:
            x = jnp.repeat(x, count // extent, axis)
        else:
            x = take(x, bands.nearest(extent, count, exact), axis)
    return x
