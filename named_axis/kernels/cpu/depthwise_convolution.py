"""Convolution in groups of one channel or a few, as sums of shifted slices.

Every array here has three axes in place of the channel: the inputs of a group, its outputs, and the
groups. An image has an extent of 1 on one of the first two, and a weight on the axes of the batch,
so that all of them broadcast together.
"""

from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.cpu.barriers import fenced
from named_axis.kernels.sizes import known_above
from named_axis.kernels.varying import vary_like
from named_axis.kernels.windows.unfolding import Sliding, Slidings, spread, taps, unrolled_size

_Pair = tuple[Array, Array]


class _Plan(NamedTuple):
    slidings: Slidings
    extents: tuple[int, ...]
    """Those of the image that the windows slide over, one for each sliding."""
    inputs: int
    """The axis of a group's inputs. Those of its outputs and of the groups follow."""

    @property
    def outputs(self) -> int:
        return self.inputs + 1

    @property
    def groups(self) -> int:
        return self.inputs + 2


def _each(axis: int, extent: int) -> Sliding:
    """One window over a whole axis, whose taps are its positions."""
    return Sliding(axis, extent, 1, 1, 0, 1)


def _entries(array: Array, axes: list[int]) -> list[Array]:
    """A slice for each position on ``axes``, in row-major order."""
    return taps(array, tuple(_each(axis, array.shape[axis]) for axis in axes))


def _dot(a: list[Array], b: list[Array]) -> Array:
    return reduce(lax.add, (lax.mul(*pair) for pair in zip(a, b, strict=True)))


def _gathered(plan: _Plan, x: Array, weight: Array) -> Array:
    """The convolution."""
    slidings = (*plan.slidings, _each(plan.inputs, x.shape[plan.inputs]))
    return _dot(taps(x, slidings), _entries(weight, [s.axis for s in slidings]))


def _scattered(plan: _Plan, y: Array, weight: Array) -> Array:
    """The transposed convolution."""
    axes = [s.axis for s in plan.slidings]
    weights = _entries(weight, axes)
    shape = list(y.shape)
    for axis, extent in zip(axes, plan.extents, strict=True):
        shape[axis] = extent

    def share(tap: int, y: Array) -> Array:
        return _dot(_entries(y, [plan.outputs]), _entries(weights[tap], [plan.outputs]))

    return spread(share, (y,), plan.slidings, tuple(shape))


def _first_row(plan: _Plan) -> tuple[_Plan, tuple[int, int]]:
    """The plan for one tap along the first sliding, and the padding that all of its taps need."""
    first, *others = plan.slidings
    row = first._replace(size=1, dilation=1, before=0)
    extents = ((first.windows - 1) * first.stride + 1, *plan.extents[1:])
    return _Plan((row, *others), extents, plan.inputs), (first.before, first.after(plan.extents[0]))


def _padded(x: Array, axis: int, before: int, after: int) -> Array:
    widths = [(before, after, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), widths)


def _gathered_by_rows(plan: _Plan, x: Array, weight: Array) -> Array:
    first = plan.slidings[0]
    row, padding = _first_row(plan)
    x = _padded(x, first.axis, *padding)

    def term(tap: int | Array) -> Array:
        part = lax.dynamic_slice_in_dim(x, tap * first.dilation, row.extents[0], first.axis)
        return _gathered(row, part, lax.dynamic_slice_in_dim(weight, tap, 1, first.axis))

    total: Array = lax.fori_loop(1, first.size, lambda tap, total: total + term(tap), term(0))
    return total


def _scattered_by_rows(plan: _Plan, y: Array, weight: Array) -> Array:
    first = plan.slidings[0]
    row, (before, after) = _first_row(plan)

    def term(tap: int | Array) -> Array:
        return _scattered(row, y, lax.dynamic_slice_in_dim(weight, tap, 1, first.axis))

    def add(tap: Array, total: Array) -> Array:
        start = tap * first.dilation
        part = lax.dynamic_slice_in_dim(total, start, row.extents[0], first.axis)
        return lax.dynamic_update_slice_in_dim(total, part + term(tap), start, first.axis)

    total = lax.fori_loop(1, first.size, add, _padded(term(0), first.axis, 0, first.span - 1))
    return _padded(total, first.axis, -before, -after)


def _convolved(plan: _Plan, x: Array, weight: Array, *, transposed: bool) -> Array:
    by_rows = partial(_scattered_by_rows if transposed else _gathered_by_rows, plan)
    width = weight.shape[plan.outputs if transposed else plan.inputs]
    return lowering.choose(
        lowering.DEPTHWISE_BY_ROWS.offer(by_rows, terms=unrolled_size(plan.slidings) * width),
        reference=partial(_scattered if transposed else _gathered, plan),
        operands=(x, weight),
    )


def _tile_extent(windows: int, most: int) -> int:
    """The extent that wastes least in the last tile, of those above half of ``most``."""
    if windows <= most:
        return windows
    return min(range(most, most // 2, -1), key=lambda extent: -windows % extent)


def _correlate_tiles(slidings: Slidings, x: Array, y: Array, block: int) -> Array:
    """For each tap, what it reads in ``x`` times ``y``, summed over the windows.

    A tile of ``y`` slides over ``x`` as a kernel would, and the taps are its windows.
    """
    most = max(round(block ** (1 / len(slidings))), 1)
    x_widths, y_widths = [(0, 0, 0)] * x.ndim, [(0, 0, 0)] * x.ndim
    x_tile, y_tile = list(x.shape), list(y.shape)
    shape = [theirs if own == 1 else own for own, theirs in zip(x.shape, y.shape, strict=True)]
    swapped, counts = [], []
    for s in slidings:
        extent = _tile_extent(s.windows, most)
        extra = -s.windows % extent
        x_widths[s.axis] = s.before, s.after(x.shape[s.axis]) + extra * s.stride, 0
        y_widths[s.axis] = 0, extra, 0
        x_tile[s.axis] = (extent - 1) * s.stride + s.span
        y_tile[s.axis] = extent
        shape[s.axis] = s.size
        swapped.append(Sliding(s.axis, extent, s.dilation, s.stride, 0, s.size))
        counts.append((s.windows + extra) // extent)
    zero = jnp.zeros((), x.dtype)
    x, y = lax.pad(x, zero, x_widths), lax.pad(y, zero, y_widths)

    def add(total: Array, place: Array) -> tuple[Array, None]:
        x_part, y_part = x, y
        for s, tile in zip(slidings, place, strict=True):
            start = tile * y_tile[s.axis]
            x_part = lax.dynamic_slice_in_dim(x_part, start * s.stride, x_tile[s.axis], s.axis)
            y_part = lax.dynamic_slice_in_dim(y_part, start, y_tile[s.axis], s.axis)
        products = _dot(taps(x_part, tuple(swapped)), _entries(y_part, [s.axis for s in slidings]))
        return total + products, None

    places = jnp.asarray(np.indices(counts, np.uint32).reshape(len(counts), -1).T)
    total, _ = lax.scan(add, vary_like(jnp.zeros(shape, x.dtype), (x, y)), places)
    return total


def _weight_grad(plan: _Plan, x: Array, y: Array) -> Array:
    axes = [s.axis for s in plan.slidings]
    channels = (plan.inputs, plan.outputs, plan.groups)
    batch = tuple(axis for axis in range(x.ndim) if axis not in (*axes, *channels))

    def reference(x: Array, y: Array) -> Array:
        sums = jnp.stack([(each * y).sum((*batch, *axes)) for each in taps(x, plan.slidings)])
        return sums.reshape(*(s.size for s in plan.slidings), *sums.shape[1:])

    def by_tiles(x: Array, y: Array, *, block: int) -> Array:
        x, y = (each.transpose(*batch, *axes, *channels) for each in (x, y))
        slidings = tuple(s._replace(axis=i) for i, s in enumerate(plan.slidings, len(batch)))
        return _correlate_tiles(slidings, x, y, block).sum(range(len(batch)))

    has_tiles = all(known_above(s.windows, 0) for s in plan.slidings)
    grad = lowering.choose(
        lowering.DEPTHWISE_GRAD_BY_TILES.offer(by_tiles, valid=has_tiles),
        reference=reference,
        operands=(x, y),
    )
    return _aligned(plan, grad, x.ndim)


def _aligned(plan: _Plan, weight: Array, ndim: int) -> Array:
    """``(*spatial, inputs, outputs, groups)``, with each axis where the images have it."""
    axes = (*(s.axis for s in plan.slidings), plan.inputs, plan.outputs, plan.groups)
    weight = jnp.expand_dims(weight, range(weight.ndim, ndim))
    return jnp.moveaxis(weight, range(len(axes)), axes)


def _backward(plan: _Plan, operands: _Pair, _: None, cotangent: Array, transposed: bool) -> _Pair:
    x, weight = operands
    x_grad = _convolved(plan, cotangent, weight, transposed=not transposed)
    return x_grad, _weight_grad(plan, *((cotangent, x) if transposed else (x, cotangent)))


def _in_place(
    x: Array,
    weight: Array,
    *,
    channel: int,
    slidings: Slidings,
    groups: int,
    extents: tuple[int, ...] | None,
) -> Array:
    """``as_shifted_sum``, with the axes of ``x`` in the order in which they are stored."""
    *sizes, inputs, outputs = weight.shape
    weight = weight.reshape(*sizes, inputs, groups, outputs // groups).swapaxes(-1, -2)
    leading, trailing = x.shape[:channel], x.shape[channel + 1 :]
    slid = tuple(x.shape[s.axis] for s in slidings) if extents is None else extents
    moved = tuple(s._replace(axis=s.axis + 2) if s.axis > channel else s for s in slidings)
    plan = _Plan(moved, slid, channel)
    x = x.reshape(*leading, groups, inputs, *trailing).swapaxes(channel, channel + 1)
    transposed = extents is not None
    x = jnp.expand_dims(x, plan.inputs if transposed else plan.outputs)
    if transposed:
        weight = lax.rev(weight, range(len(sizes))).swapaxes(-3, -2)
    y: Array = with_backward(
        lambda pair: (fenced(partial(_convolved, plan, transposed=transposed), *pair), None),
        partial(fenced, partial(_backward, plan, transposed=transposed)),
        (x, _aligned(plan, weight, x.ndim)),
    )
    return lax.collapse(jnp.moveaxis(y, plan.groups, channel), channel, channel + 3)


def as_shifted_sum(
    x: Array,
    weight: Array,
    *,
    channel: int,
    slidings: Slidings,
    groups: int,
    extents: tuple[int, ...] | None = None,
) -> Array:
    """Convolve ``x`` with ``weight``, which is ``(*spatial, in, out)``.

    With ``extents`` it is the transposed convolution, whose result has those and is what
    ``slidings`` slide over. Its ``weight`` comes flipped, as XLA takes it.
    """
    convolve = partial(_in_place, groups=groups, extents=extents)

    def channels_last(x: Array, weight: Array) -> Array:
        moved = tuple(s._replace(axis=s.axis - 1) if s.axis > channel else s for s in slidings)
        y = convolve(jnp.moveaxis(x, channel, -1), weight, channel=x.ndim - 1, slidings=moved)
        return jnp.moveaxis(y, -1, channel)

    return lowering.choose(
        lowering.DEPTHWISE_CHANNELS_LAST.offer(
            channels_last,
            valid=channel != x.ndim - 1,
            groups=groups,
            row=x.shape[-1],
            is_strided=any(s.stride > 1 for s in slidings),
        ),
        reference=partial(convolve, channel=channel, slidings=slidings),
        operands=(x, weight),
    )
