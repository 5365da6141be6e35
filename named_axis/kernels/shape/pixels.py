"""Moving values between channels and positions."""

import math

import jax.numpy as jnp
from jax import Array, lax


def _split(x: Array, axis: int, extents: tuple[int, ...]) -> Array:
    return x.reshape(*x.shape[:axis], *extents, *x.shape[axis + 1 :])


def _offset_axes(channel: int, axes: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """Where the offsets within a block are: after the channel, or each after its spatial axis."""

    def moved(axis: int) -> int:
        return axis + sum(other < axis for other in axes)

    by_channel = [channel + 1 + i for i in range(len(axes))]
    return by_channel, [moved(axis) + 1 for axis in axes]


def pixel_shuffle(x: Array, *, axes: tuple[int, ...], factors: tuple[int, ...]) -> Array:
    """``axes`` are the channel and then the spatial axes."""
    channel, spatial = axes[0], axes[1:]
    by_channel, by_position = _offset_axes(channel, spatial)
    x = _split(x, channel, (x.shape[channel] // math.prod(factors), *factors))
    x = jnp.moveaxis(x, by_channel, by_position)
    for axis in sorted(spatial):
        x = lax.collapse(x, axis, axis + 2)
    return x


def pixel_unshuffle(x: Array, *, axes: tuple[int, ...], factors: tuple[int, ...]) -> Array:
    """The inverse of ``pixel_shuffle``."""
    channel, spatial = axes[0], axes[1:]
    by_channel, by_position = _offset_axes(channel, spatial)
    for axis, factor in sorted(zip(spatial, factors, strict=True), reverse=True):
        x = _split(x, axis, (x.shape[axis] // factor, factor))
    x = jnp.moveaxis(x, by_position, by_channel)
    return lax.collapse(x, channel, channel + 1 + len(spatial))
