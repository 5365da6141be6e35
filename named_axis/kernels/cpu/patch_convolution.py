"""Convolution whose windows do not overlap, as one matrix product: 1x1, and patch embedding."""

import math

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.windows.unfolding import Slidings


def has_disjoint_windows(slidings: Slidings) -> bool:
    """Whether each window is a run of positions that no other reads."""
    return all(s.size == s.span <= s.stride for s in slidings)


def _padded(x: Array, widths: dict[int, tuple[int, int]]) -> Array:
    """Negative widths cut."""
    config = [(*widths.get(axis, (0, 0)), 0) for axis in range(x.ndim)]
    if all(each == (0, 0, 0) for each in config):
        return x
    return lax.pad(x, jnp.zeros((), x.dtype), config)


def _mixed(x: Array, matrix: Array, channel: int) -> Array:
    """``matrix``, which is ``(out, in)``, applied along the axis ``channel`` of ``x``."""
    leading, trailing = x.shape[:channel], x.shape[channel + 1 :]
    examples, positions = math.prod(leading), math.prod(trailing)
    outputs, inputs = matrix.shape

    def by_example(x: Array, matrix: Array) -> Array:
        return jnp.broadcast_to(matrix, (examples, outputs, inputs)) @ x

    def reference(x: Array, matrix: Array) -> Array:
        rows = x.mT.reshape(examples * positions, inputs)
        return (rows @ matrix.T).reshape(examples, positions, outputs).mT

    y = lowering.choose(
        lowering.POINTWISE_BY_EXAMPLE.offer(
            by_example, positions=positions, inputs=inputs, outputs=outputs
        ),
        reference=reference,
        operands=(x.reshape(examples, inputs, positions), matrix),
    )
    return y.reshape(*leading, outputs, *trailing)


def _tap_axes(slidings: Slidings, channel: int) -> tuple[list[int], int]:
    """Where the taps and the channel are, once each spatial axis is split into windows and taps."""

    def moved(axis: int) -> int:
        return axis + sum(s.axis < axis for s in slidings)

    return [moved(s.axis) + 1 for s in slidings], moved(channel)


def embed_patches(x: Array, weight: Array, *, channel: int, slidings: Slidings) -> Array:
    """Convolve ``x`` with ``weight``, which is ``(*spatial, in, out)``."""
    ends = {s.axis: s.windows * s.stride - s.before - x.shape[s.axis] for s in slidings}
    x = _padded(x, {s.axis: (s.before, ends[s.axis]) for s in slidings})
    for s in sorted(slidings, reverse=True):
        x = x.reshape(*x.shape[: s.axis], s.windows, s.stride, *x.shape[s.axis + 1 :])
        x = lax.slice_in_dim(x, 0, s.size, axis=s.axis + 1)
    taps, inputs = _tap_axes(slidings, channel)
    matrix = lax.collapse(jnp.moveaxis(weight, (-1, -2), (0, 1)), 1)
    is_pointwise = all(s.size == 1 for s in slidings)
    place = channel if is_pointwise else x.ndim - len(taps) - 1
    together = range(place, place + len(taps) + 1)
    x = lax.collapse(jnp.moveaxis(x, (inputs, *taps), together), together.start, together.stop)
    return jnp.moveaxis(_mixed(x, matrix, place), place, channel)


def paint_patches(
    x: Array, weight: Array, *, channel: int, slidings: Slidings, extents: tuple[int, ...]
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
    y = _mixed(x, matrix, channel).reshape(*x.shape[:channel], *parts, *x.shape[channel + 1 :])
    taps, channels = _tap_axes(slidings, channel)
    places = (channels, *taps)
    y = jnp.moveaxis(y, range(channel, channel + len(parts)), [places[i] for i in order])
    y = _padded(y, {tap: (0, s.stride - s.size) for tap, s in zip(taps, slidings, strict=True)})
    for s in sorted(slidings):
        y = lax.collapse(y, s.axis, s.axis + 2)
    widths = {
        s.axis: (-s.before, extent + s.before - s.windows * s.stride)
        for s, extent in zip(slidings, extents, strict=True)
    }
    return _padded(y, widths)
