"""Unfolding and folding on the CPU, by whole slices. XLA scatters single elements slowly."""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.backward import with_transpose
from named_axis.kernels.precision import is_inexact
from named_axis.kernels.sizes import is_static
from named_axis.kernels.varying import vary_like
from named_axis.kernels.windows.unfolding import (
    Sliding,
    add_windows,
    padded,
    read_windows,
    slices_at,
)

_MOST_UNROLLED = 32


def _read(x: Array, s: Sliding) -> Array:
    """A reshape if no windows overlap, or else a slice for each window or for each tap."""
    extent = x.shape[s.axis]
    if s.span <= s.stride:
        x = padded(x, {s.axis: (s.before, s.windows * s.stride - s.before - extent)})
        x = x.reshape(*x.shape[: s.axis], s.windows, s.stride, *x.shape[s.axis + 1 :])
        return lax.slice_in_dim(x, 0, s.span, s.dilation, s.axis + 1)
    if s.dilation > 1 and s.stride > 1:
        return read_windows.plain(x, sliding=s)
    x = padded(x, {s.axis: (s.before, s.after(extent))})
    if s.stride == 1 and (s.dilation > 1 or s.windows > s.size):
        by_tap = slices_at(x, jnp.arange(s.size) * s.dilation, s.windows, s.axis)
        return by_tap.swapaxes(s.axis, s.axis + 1)
    return slices_at(x, jnp.arange(s.windows) * s.stride, s.size, s.axis)


def _add(windows: Array, s: Sliding, extent: int) -> Array:
    """Cut each window into blocks as long as the stride. Those of one rank do not overlap."""
    blocks = -(-s.size // s.stride)
    if blocks > _MOST_UNROLLED or (s.dilation > 1 and s.stride > 1):
        shape = (*windows.shape[: s.axis], extent, *windows.shape[s.axis + 2 :])
        image = vary_like(jnp.zeros(shape, windows.dtype), windows)
        scattered: Array = jax.vjp(partial(_read, s=s), image)[1](windows)[0]
        return scattered

    def placed(block: int) -> Array:
        start = block * s.stride
        stop = min(start + s.stride, s.size)
        rows = block * s.dilation, (blocks - 1 - block) * s.dilation
        part = lax.slice_in_dim(windows, start, stop, axis=s.axis + 1)
        return padded(part, {s.axis: rows, s.axis + 1: (0, start + s.stride - stop)})

    y = lax.collapse(reduce(jnp.add, map(placed, range(blocks))), s.axis, s.axis + 2)
    return padded(y, {s.axis: (-s.before, extent + s.before - y.shape[s.axis])})


def _has_floats(x: Array, *, sliding: Sliding, **_: Any) -> bool:
    if not (is_inexact(x.dtype) and is_static(sliding.size)):
        return False
    return sliding.span <= sliding.stride or is_static(sliding.windows)


@read_windows.form("cpu", valid=_has_floats, unsharded=True)
def read_by_slices(x: Array, *, sliding: Sliding) -> Array:
    """Slices are copied two or three times faster than single elements are gathered."""
    backward = partial(_add, s=sliding, extent=x.shape[sliding.axis])
    return with_transpose(partial(_read, s=sliding), backward, x)


@add_windows.form("cpu", valid=_has_floats, unsharded=True)
def add_by_slices(windows: Array, *, sliding: Sliding, extent: int) -> Array:
    """A sum of shifted slices is vectorised, and a scatter is not."""
    forward = partial(_add, s=sliding, extent=extent)
    return with_transpose(forward, partial(_read, s=sliding), windows)
