"""Convolution whose windows do not overlap, as one matrix product: 1x1, and patch embedding."""

import math

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.cpu.convolution import in_working_dtype
from named_axis.kernels.sizes import known_above
from named_axis.kernels.windows.convolution import Convolution, convolve
from named_axis.kernels.windows.unfolding import Slidings, padded


def _apply_matrix(x: Array, matrix: Array, channel: int) -> Array:
    """``matrix``, which is ``(out, in)``, applied along the axis ``channel`` of ``x``."""
    leading, trailing = x.shape[:channel], x.shape[channel + 1 :]
    examples, positions = math.prod(leading), math.prod(trailing)
    outputs, inputs = matrix.shape
    x = x.reshape(examples, inputs, positions)
    if known_above(positions, 1) and known_above(2 * positions, min(inputs, outputs)):
        # A product for each example saves two transposes, but copies the matrix for each.
        y = jnp.broadcast_to(matrix, (examples, outputs, inputs)) @ x
    else:
        rows = x.mT.reshape(examples * positions, inputs)
        y = (rows @ matrix.T).reshape(examples, positions, outputs).mT
    return y.reshape(*leading, outputs, *trailing)


def _tap_axes(slidings: Slidings, channel: int) -> tuple[list[int], int]:
    """Where the taps and the channel are, once each spatial axis is split into windows and taps."""

    def moved(axis: int) -> int:
        return axis + sum(s.axis < axis for s in slidings)

    return [moved(s.axis) + 1 for s in slidings], moved(channel)


def _from_patches(x: Array, weight: Array, channel: int, slidings: Slidings) -> Array:
    """Convolve ``x`` with ``weight``, which is ``(*spatial, in, out)``."""
    ends = {s.axis: s.windows * s.stride - s.before - x.shape[s.axis] for s in slidings}
    x = padded(x, {s.axis: (s.before, ends[s.axis]) for s in slidings})
    for s in sorted(slidings, reverse=True):
        x = x.reshape(*x.shape[: s.axis], s.windows, s.stride, *x.shape[s.axis + 1 :])
        x = lax.slice_in_dim(x, 0, s.size, axis=s.axis + 1)
    taps, inputs = _tap_axes(slidings, channel)
    matrix = lax.collapse(jnp.moveaxis(weight, (-1, -2), (0, 1)), 1)
    is_pointwise = all(s.size == 1 for s in slidings)
    place = channel if is_pointwise else x.ndim - len(taps) - 1
    together = range(place, place + len(taps) + 1)
    x = lax.collapse(jnp.moveaxis(x, (inputs, *taps), together), together.start, together.stop)
    return jnp.moveaxis(_apply_matrix(x, matrix, place), place, channel)


def _to_patches(
    x: Array, weight: Array, channel: int, slidings: Slidings, extents: tuple[int, ...]
) -> Array:
    """The transposed convolution, whose result has ``extents``. ``weight`` comes flipped."""
    *sizes, inputs, outputs = weight.shape
    weight = lax.rev(weight, range(len(sizes)))
    if channel == x.ndim - 1:
        matrix = weight.swapaxes(-1, -2).reshape(-1, inputs)
        parts, order = (*sizes, outputs), (*range(1, len(sizes) + 1), 0)
    else:
        matrix = jnp.moveaxis(weight, -1, 0).reshape(-1, inputs)
        parts, order = (outputs, *sizes), tuple(range(len(sizes) + 1))
    y = _apply_matrix(x, matrix, channel).reshape(
        *x.shape[:channel], *parts, *x.shape[channel + 1 :]
    )
    taps, channels = _tap_axes(slidings, channel)
    places = (channels, *taps)
    y = jnp.moveaxis(y, range(channel, channel + len(parts)), [places[i] for i in order])
    y = padded(y, {tap: (0, s.stride - s.size) for tap, s in zip(taps, slidings, strict=True)})
    for s in sorted(slidings):
        y = lax.collapse(y, s.axis, s.axis + 2)
    widths = {
        s.axis: (-s.before, extent + s.before - s.windows * s.stride)
        for s, extent in zip(slidings, extents, strict=True)
    }
    return padded(y, widths)


def _has_disjoint_windows(*operands: Array | None, plan: Convolution) -> bool:
    return plan.groups == 1 and all(s.size == s.span <= s.stride for s in plan.slidings)


@convolve.form("cpu", valid=_has_disjoint_windows, unsharded=True, priority=2)
@in_working_dtype
def by_patches(x: Array, weight: Array, plan: Convolution) -> Array:
    """A reshape and one matrix product are several times faster than XLA's convolution."""
    if plan.transposed:
        return _to_patches(x, weight, plan.channel, plan.slidings, plan.extents)
    return _from_patches(x, weight, plan.channel, plan.slidings)
