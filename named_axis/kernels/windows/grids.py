"""Sampling at coordinates that are data, with PyTorch's conventions."""

from functools import reduce
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import cast_all, invalid, result_dtype, widen, working_dtype
from named_axis.kernels.tuning import is_portable, tunable

_CUBIC = -0.75
_REACH = 3
"""From this far beyond an end, no tap of any mode reads inside."""


class Tap(NamedTuple):
    """One neighbour of each point along one axis. Its position may be out of range."""

    position: Array
    weight: Array


def _position(coordinate: Array, extent: int, align_corners: bool) -> Array:
    """A coordinate in [-1, 1], in units of the axis."""
    if align_corners:
        return (coordinate + 1) * ((extent - 1) / 2)
    return (coordinate + 1) * (extent / 2) - 0.5


def _clamped(position: Array, low: int, high: int) -> Array:
    """NaN stays, and the gradient is 0 at the bounds too."""
    return jnp.where(position <= low, low, jnp.where(position >= high, high, position))


def _reflected(position: Array, extent: int, align_corners: bool) -> Array:
    """Fold a position back at the points that -1 and 1 stand for."""
    low, span = (0.0, extent - 1) if align_corners else (-0.5, extent)
    if span == 0:
        return position * 0
    offset = jnp.abs(position - low) % (2 * span)
    return jnp.where(offset > span, 2 * span - offset, offset) + low


def _padded(position: Array, extent: int, padding: str, align_corners: bool) -> Array:
    """Where the padding sends a position. Only with ``zeros`` may that be out of range."""
    if padding == "zeros":
        return _clamped(position, -_REACH, extent + _REACH)
    if padding == "reflection":
        position = _reflected(position, extent, align_corners)
    return _clamped(position, 0, extent - 1)


def _cubic_weights(fraction: Array) -> list[Array]:
    """Keys' kernel, at the four neighbours of a point that is ``fraction`` past the second."""

    def near(distance: Array) -> Array:
        return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1

    def far(distance: Array) -> Array:
        return _CUBIC * (((distance - 5) * distance + 8) * distance - 4)

    return [far(1 + fraction), near(fraction), near(1 - fraction), far(2 - fraction)]


def _taps(position: Array, extent: int, mode: str, padding: str, align_corners: bool) -> list[Tap]:
    """``linear`` pads the position, and ``cubic`` pads each of its neighbours."""
    if mode == "linear":
        position = _padded(position, extent, padding, align_corners)
        below = jnp.floor(position)
        fraction = position - below
        return [Tap(below.astype(int), 1 - fraction), Tap(below.astype(int) + 1, fraction)]
    if padding != "reflection":  # So that an infinite coordinate has finite weights.
        position = _clamped(position, -_REACH, extent + _REACH)
    below = jnp.floor(position)
    return [
        Tap(_padded(below + offset, extent, padding, align_corners).astype(int), weight)
        for offset, weight in enumerate(_cubic_weights(position - below), -1)
    ]


def _read(x: Array, indices: list[Array], batch: int) -> Array:
    """From ``(*batch, *sampled, *rest)`` to ``(*batch, *points, *rest)``, with 0 out of range."""

    def read(x: Array, indices: list[Array]) -> Array:
        return x.at[tuple(indices)].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    def read_clipped(x: Array, indices: list[Array]) -> Array:
        """jax2onnx ignores the fill value, and reads -1 as the last position."""
        clipped = [jnp.clip(index, 0, x.shape[axis] - 1) for axis, index in enumerate(indices)]
        inside = reduce(jnp.logical_and, map(jnp.equal, indices, clipped))
        y = read(x, clipped)
        return jnp.where(lax.expand_dims(inside, range(inside.ndim, y.ndim)), y, jnp.zeros_like(y))

    mapped = read_clipped if is_portable.value else read
    for _ in range(batch):
        mapped = jax.vmap(mapped)
    return mapped(x, indices)


def per_point(values: Array, order: tuple[int, ...]) -> Array:
    """``(*batch, *points)``, ready to broadcast against a result transposed by ``order``."""
    return lax.expand_dims(values, range(values.ndim, len(order))).transpose(order)


@tunable
def blend_corners(x: Array, taps: list[list[Tap]], *, batch: int, order: tuple[int, ...]) -> Array:
    """The weighted sum of each point's neighbours, given the taps along each sampled axis."""
    terms = []
    for corner in product(*taps):
        weight = reduce(jnp.multiply, (tap.weight for tap in corner))
        # Blending in the result's order keeps XLA from fusing one transpose with the whole sum.
        values = _read(x, [tap.position for tap in corner], batch).transpose(order)
        terms.append(values * per_point(weight, order).astype(x.dtype))
    return reduce(jnp.add, terms)


def grid_sample(
    x: Array,
    *coordinates: Array,
    batch: int,
    order: tuple[int, ...],
    mode: str,
    padding: str,
    align_corners: bool,
) -> Array:
    """Sample ``(*batch, *sampled, *rest)`` at coordinates that broadcast to ``(*batch, *points)``.

    The result is ``(*batch, *points, *rest)``, transposed by ``order``.
    """
    extents = x.shape[batch : batch + len(coordinates)]
    dtype = result_dtype(x, inexact=True)
    work = working_dtype(dtype)
    real = jnp.finfo(work).dtype
    positions = [
        _position(coordinate, extent, align_corners)
        for coordinate, extent in zip(
            jnp.broadcast_arrays(*cast_all(real, *coordinates)), extents, strict=True
        )
    ]
    pairs = list(zip(positions, extents, strict=True))
    if mode == "nearest":
        places = [jnp.round(_padded(*pair, padding, align_corners)) for pair in pairs]
        y = _read(x, [place.astype(int) for place in places], batch).transpose(order)
        is_nan = reduce(jnp.logical_or, map(jnp.isnan, places))
        return jnp.where(per_point(is_nan, order), invalid(y.dtype), y)

    taps = [_taps(*pair, mode, padding, align_corners) for pair in pairs]
    return blend_corners(x.astype(work), taps, batch=batch, order=order).astype(dtype)


def affine_grid(theta: Array, *, extents: tuple[int, ...], align_corners: bool) -> list[Array]:
    """For each axis, its coordinates ``(*batch, *extents)``, from ``(*batch, row, col)``.

    Rows and columns run from the last axis to the first, and the last column is the shift.
    """
    _, (theta,) = widen(theta)
    rank = len(extents)
    batch = theta.ndim - 2
    theta = lax.expand_dims(theta, range(batch, batch + rank))

    def centres(axis: int) -> Array:
        extent = extents[axis]
        shape = [extent if i == batch + axis else 1 for i in range(batch + rank)]
        steps = lax.broadcasted_iota(theta.dtype, shape, batch + axis)
        return (2 * steps - (extent - 1)) / (max(extent - 1, 1) if align_corners else extent)

    def coordinate(row: int) -> Array:
        terms = (theta[..., row, col] * centres(rank - 1 - col) for col in range(rank))
        return reduce(jnp.add, terms, theta[..., row, rank])

    return [coordinate(row) for row in reversed(range(rank))]
