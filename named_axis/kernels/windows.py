"""Windows that slide along an axis."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import numeric

_UNROLLED_TAPS = 49


class Sliding(NamedTuple):
    """Window ``w`` reads the positions ``w * stride - before + tap * dilation`` of ``axis``."""

    axis: int
    size: int
    stride: int
    dilation: int
    before: int
    windows: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def after(self, extent: int) -> int:
        """How far the last window reaches past the end; negative if it stops short."""
        return (self.windows - 1) * self.stride + self.span - self.before - extent

    def starts(self, ndim: int) -> Array:
        """Where each window starts, ready to broadcast against the pooled array."""
        shape = [self.windows if axis == self.axis else 1 for axis in range(ndim)]
        return lax.broadcasted_iota(int, shape, self.axis) * self.stride - self.before


Slidings = tuple[Sliding, ...]


def is_unrolled(slidings: Slidings) -> bool:
    """Whether to use ``taps`` and ``spread``. Beyond a 7x7 window they compile too slowly."""
    return math.prod(max(s.size, s.stride) for s in slidings) <= _UNROLLED_TAPS


def _padded(x: Array, widths: dict[int, tuple[int, int]], fill: Any = 0) -> Array:
    """Pad all axes at once: XLA then makes one copy, where it would fuse a chain into slow code."""
    config = [(*widths.get(axis, (0, 0)), 0) for axis in range(x.ndim)]
    return (
        x
        if all(each == (0, 0, 0) for each in config)
        else lax.pad(x, jnp.asarray(fill, x.dtype), config)
    )


def _sliced(x: Array, cuts: dict[int, tuple[int, int, int]]) -> Array:
    """Slice some axes by (start, stop, step)."""
    each = [cuts.get(axis, (0, extent, 1)) for axis, extent in enumerate(x.shape)]
    return lax.slice(x, *zip(*each, strict=True))


def taps(x: Array, slidings: Slidings, fill: Any = 0) -> list[Array]:
    """For each tap, in row-major order, what it reads in every window."""
    x = _padded(x, {s.axis: (s.before, max(s.after(x.shape[s.axis]), 0)) for s in slidings}, fill)
    cuts = [
        [(s.axis, (start, start + (s.windows - 1) * s.stride + 1, s.stride)) for start in starts]
        for s in slidings
        for starts in [range(0, s.span, s.dilation)]
    ]
    return [_sliced(x, dict(cut)) for cut in product(*cuts)]


def spread(
    share: Callable[..., Array],
    arrays: tuple[Array, ...],
    slidings: Slidings,
    shape: tuple[int, ...],
) -> Array:
    """The transpose of ``taps``: add ``share(tap, *arrays)`` to where each tap read.

    ``arrays`` have an entry for each window, and ``share`` has to give 0 where the first is 0.
    Positions that are a stride apart are read by the same taps, so each such phase is a sum of
    shifted slices, and the phases interleave.
    """
    widths, places = {}, []
    for s in slidings:
        rows = -(-shape[s.axis] // s.stride)
        # By how many strides each tap is ahead of its window, and in which phase.
        steps = [divmod(tap * s.dilation - s.before, s.stride) for tap in range(s.size)]
        margin = max(steps[-1][0], 0)
        widths[s.axis] = margin, rows - steps[0][0] - s.windows
        places.append(
            [(phase, (margin - ahead, margin - ahead + rows, 1)) for ahead, phase in steps]
        )
    arrays = tuple(_padded(array, widths) for array in arrays)
    phases: dict[tuple[int, ...], list[Array]] = {}
    for tap, place in enumerate(product(*places)):
        phase, cuts = zip(*place, strict=True)
        term = share(tap, *(_sliced(a, dict(zip(widths, cuts, strict=True))) for a in arrays))
        phases.setdefault(phase, []).append(term)

    def interleaved(chosen: tuple[int, ...]) -> Array:
        if len(chosen) == len(slidings):
            return reduce(jnp.add, phases.get(chosen) or [jnp.zeros_like(term)])
        axis, _, stride, *_ = slidings[len(chosen)]
        each = [interleaved((*chosen, phase)) for phase in range(stride)]
        return lax.collapse(jnp.stack(each, axis + 1), axis, axis + 2)

    return _sliced(interleaved(()), {s.axis: (0, shape[s.axis], 1) for s in slidings})


def take(x: Array, positions: Any, axis: int) -> Array:
    """Read positions that are known to be in range."""
    index = (*[slice(None)] * axis, positions)
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _positions(sliding: Sliding) -> Array:
    windows, offsets = jnp.indices((sliding.windows, sliding.size), sparse=True)
    return windows * sliding.stride + offsets * sliding.dilation


@numeric
def unfold(x: Array, *, sliding: Sliding) -> Array:
    """The windows, with their taps on a new axis after theirs."""
    widths = {sliding.axis: (sliding.before, sliding.after(x.shape[sliding.axis]))}
    return take(_padded(x, widths), _positions(sliding), sliding.axis)


@numeric
def fold(windows: Array, *, sliding: Sliding, extent: int) -> Array:
    """The transpose of ``unfold``, without padding."""
    shape = (*windows.shape[: sliding.axis], extent, *windows.shape[sliding.axis + 2 :])
    index = (*[slice(None)] * sliding.axis, _positions(sliding))
    return jnp.zeros(shape, windows.dtype).at[index].add(windows, mode="promise_in_bounds")


@numeric
def patches(x: Array, *, channel: int, slidings: Slidings) -> Array:
    """The windows over several axes, with channel and taps flattened in place of the channel."""
    ndim = x.ndim
    for sliding in slidings:
        x = jnp.moveaxis(unfold(x, sliding=sliding), sliding.axis + 1, -1)
    x = jnp.moveaxis(lax.collapse(x, ndim), -1, channel + 1)
    return lax.collapse(x, channel, channel + 2)
