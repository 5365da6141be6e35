"""Windows that slide along an axis."""

import math
import sys
from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import numeric
from named_axis.kernels.sizes import is_static, known_above
from named_axis.kernels.tuning import is_portable, tunable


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

    def has_static_padding(self, extent: int) -> bool:
        """Over a symbolic extent, a stride makes the padding symbolic too."""
        return is_static(self.before, self.after(extent))

    def padding(self, extent: int) -> tuple[int, int]:
        """For XLA's windowed ops. ONNX has no negative padding, and 0 gives the same windows."""
        after = self.after(extent)
        return self.before, 0 if is_portable.value and known_above(-after, 0) else after

    def starts(self, ndim: int) -> Array:
        """Where each window starts, ready to broadcast against the pooled array."""
        shape = [self.windows if axis == self.axis else 1 for axis in range(ndim)]
        return lax.broadcasted_iota(int, shape, self.axis) * self.stride - self.before


Slidings = tuple[Sliding, ...]


def unrolled_size(slidings: Slidings) -> int:
    """How many slices ``taps`` or ``spread`` makes: one for each tap, or for each phase."""
    if not all(is_static(s.size, s.stride) for s in slidings):
        return sys.maxsize
    return math.prod(max(s.size, s.stride) for s in slidings)


def padded(x: Array, widths: dict[int, tuple[int, int]], fill: Any = 0) -> Array:
    """Pad some axes, or crop them by negative widths. XLA would fuse a chain of pads badly."""
    config = [(*widths.get(axis, (0, 0)), 0) for axis in range(x.ndim)]
    if all(each == (0, 0, 0) for each in config):
        return x
    return lax.pad(x, jnp.asarray(fill, x.dtype), config)


def trimmed(x: Array, sliding: Sliding, fill: Any = 0) -> tuple[Array, Sliding]:
    """``x`` padded or cropped to just what the windows span, and how they slide over that.

    Then neither an op nor its gradient needs symbolic padding, which JAX's convolution refuses.
    """
    widths = {sliding.axis: (sliding.before, sliding.after(x.shape[sliding.axis]))}
    return padded(x, widths, fill), sliding._replace(before=0)


def _overhang(sliding: Sliding, extent: int) -> int:
    """The padding to add at the end. A symbolic one may crop, so that JAX can prove slices fit."""
    after = sliding.after(extent)
    return max(after, 0) if is_static(after) else after


def _sliced(x: Array, cuts: dict[int, slice]) -> Array:
    """Slice some axes, as one ``lax.slice``. Each cut has a start, a stop and a step."""
    each = [cuts.get(axis, slice(0, extent, 1)) for axis, extent in enumerate(x.shape)]
    starts = [cut.start for cut in each]
    stops = [cut.stop for cut in each]
    steps = [cut.step for cut in each]
    return lax.slice(x, starts, stops, steps)


def taps(x: Array, slidings: Slidings, fill: Any = 0) -> list[Array]:
    """For each tap, in row-major order, what it reads in every window."""
    widths = {s.axis: (s.before, _overhang(s, x.shape[s.axis])) for s in slidings}
    x = padded(x, widths, fill)

    def read_by(s: Sliding, tap: int) -> slice:
        start = tap * s.dilation
        return slice(start, start + (s.windows - 1) * s.stride + 1, s.stride)

    return [
        _sliced(x, {s.axis: read_by(s, tap) for s, tap in zip(slidings, place, strict=True)})
        for place in product(*(range(s.size) for s in slidings))
    ]


class _Target(NamedTuple):
    """Where a tap reads along one axis."""

    phase: int
    """Its positions, modulo the stride."""
    windows: slice
    """The padded windows that reach each position of that phase, in order."""


def _targets(s: Sliding, extent: int) -> tuple[tuple[int, int], list[_Target]]:
    """How to pad the windows, and where each tap reads."""
    rows = -(-extent // s.stride)
    offsets = [tap * s.dilation - s.before for tap in range(s.size)]
    before = max(offsets[-1] // s.stride, 0)
    after = rows - offsets[0] // s.stride - s.windows
    targets = []
    for offset in offsets:
        strides_ahead, phase = divmod(offset, s.stride)
        start = before - strides_ahead
        targets.append(_Target(phase, slice(start, start + rows, 1)))
    return (before, after), targets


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
    widths = {}
    targets = {}
    for s in slidings:
        widths[s.axis], targets[s.axis] = _targets(s, shape[s.axis])
    arrays = tuple(padded(array, widths) for array in arrays)
    terms: dict[tuple[int, ...], list[Array]] = {}
    for tap, place in enumerate(product(*targets.values())):
        cuts = {axis: target.windows for axis, target in zip(targets, place, strict=True)}
        term = share(tap, *(_sliced(array, cuts) for array in arrays))
        terms.setdefault(tuple(target.phase for target in place), []).append(term)

    def interleaved(phases: tuple[int, ...]) -> Array:
        if len(phases) == len(slidings):
            return reduce(jnp.add, terms[phases]) if phases in terms else jnp.zeros_like(term)
        s = slidings[len(phases)]
        each = [interleaved((*phases, phase)) for phase in range(s.stride)]
        return lax.collapse(jnp.stack(each, s.axis + 1), s.axis, s.axis + 2)

    whole = interleaved(())
    if not is_static(*(shape[s.axis] for s in slidings)):  # JAX cannot prove that a slice fits.
        return padded(whole, {s.axis: (0, shape[s.axis] - whole.shape[s.axis]) for s in slidings})
    return _sliced(whole, {s.axis: slice(0, shape[s.axis], 1) for s in slidings})


def take(x: Array, positions: Any, axis: int) -> Array:
    """Read positions that are known to be in range."""
    index = (*[slice(None)] * axis, positions)
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def bin_members(extent: int, count: int) -> tuple[Array, Array]:
    """The positions in each adaptive bin of a symbolic extent, and which are its own.

    Both are ``(count, width)``. A short bin repeats its last member.
    """
    whole, rest = jnp.asarray(extent // count), jnp.asarray(extent % count)
    index = jnp.arange(count)[:, None]
    starts = index * whole + index * rest // count  # ``index * extent`` could overflow.
    ends = (index + 1) * whole - (index + 1) * -rest // count
    members = starts + jnp.arange(extent // count + 2)[None]
    return jnp.minimum(members, ends - 1), members < ends


def slices_at(x: Array, starts: Any, size: int, axis: int) -> Array:
    """Runs of ``size`` positions that are known to be in range, along a new axis after ``axis``."""
    run = partial(
        lax.dynamic_slice_in_dim, slice_size=size, axis=axis, allow_negative_indices=False
    )
    return jax.vmap(run, (None, 0), axis)(x, starts)


def _positions(sliding: Sliding) -> Array:
    windows = lax.broadcasted_iota(int, (sliding.windows, 1), 0)
    offsets = lax.broadcasted_iota(int, (1, sliding.size), 1)
    return windows * sliding.stride + offsets * sliding.dilation


@tunable
def read_windows(x: Array, *, sliding: Sliding) -> Array:
    """The windows, with their taps on a new axis after theirs."""
    return take(trimmed(x, sliding)[0], _positions(sliding), sliding.axis)


@tunable
def add_windows(windows: Array, *, sliding: Sliding, extent: int) -> Array:
    """The transpose of ``read_windows``."""
    axis, before, after = sliding.axis, sliding.before, _overhang(sliding, extent)
    shape = (*windows.shape[:axis], before + extent + after, *windows.shape[axis + 2 :])
    places = jnp.zeros(shape, windows.dtype).at[(*[slice(None)] * axis, _positions(sliding))]
    accumulate = places.max if windows.dtype == bool else places.add
    return padded(accumulate(windows, mode="promise_in_bounds"), {axis: (-before, -after)})


@numeric
def unfold(x: Array, *, sliding: Sliding) -> Array:
    return read_windows(x, sliding=sliding)


@numeric
def fold(windows: Array, *, sliding: Sliding, extent: int) -> Array:
    return add_windows(windows, sliding=sliding, extent=extent)


@numeric
def patches(x: Array, *, channel: int, slidings: Slidings) -> Array:
    """The windows over several axes, with channel and taps flattened in place of the channel."""
    ndim = x.ndim
    for sliding in slidings:
        x = jnp.moveaxis(read_windows(x, sliding=sliding), sliding.axis + 1, -1)
    x = jnp.moveaxis(lax.collapse(x, ndim), -1, channel + 1)
    return lax.collapse(x, channel, channel + 2)
