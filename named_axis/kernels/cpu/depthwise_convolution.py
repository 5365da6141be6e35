"""Convolution in groups of one channel or a few on the CPU."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.cpu.barriers import call_unfused
from named_axis.kernels.cpu.convolution import in_working_dtype
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.sizes import known_above
from named_axis.kernels.varying import vary_like
from named_axis.kernels.windows.convolution import Convolution, convolve
from named_axis.kernels.windows.shifted_sums import (
    GroupPlan,
    as_shifted_sum,
    dot,
    entries,
    is_sharded_depthwise,
    sum_taps,
    weight_grad,
)
from named_axis.kernels.windows.unfolding import Sliding, Slidings, padded, taps, unrolled_size


def _has_narrow_groups(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> bool:
    """Whether there are few terms to unroll: one for each tap and each channel of a group."""
    if is_sharded_depthwise(x, weight, bias, plan=plan):
        return True
    can_loop = not may_be_sharded((x, weight))  # See ``by_kernel_rows``.
    size = unrolled_size(plan.slidings[1:] if can_loop else plan.slidings)
    width = max(weight.shape[-2], weight.shape[-1] // plan.groups)
    return width <= min(plan.groups, 8) and size <= 16 and size * width <= 81


@convolve.form("cpu", when=_has_narrow_groups, valid=lambda *_, plan: plan.groups > 1, priority=1)
@in_working_dtype
def depthwise(x: Array, weight: Array, plan: Convolution) -> Array:
    """A sum of shifted slices. XLA has no fast grouped convolution on the CPU."""
    is_strided = any(s.stride > 1 for s in plan.slidings)
    if plan.groups < 8 or (known_above(x.shape[-1], 15) and not is_strided):
        return as_shifted_sum(x, weight, plan, call_unfused)
    # The last axis is vectorised, so it should be long and read without a stride: the channels.
    channel = plan.channel
    moved = tuple(s._replace(axis=s.axis - 1) if s.axis > channel else s for s in plan.slidings)
    plan = plan._replace(channel=x.ndim - 1, slidings=moved)
    y = as_shifted_sum(jnp.moveaxis(x, channel, -1), weight, plan, call_unfused)
    return jnp.moveaxis(y, -1, channel)


def _first_row(plan: GroupPlan) -> tuple[GroupPlan, tuple[int, int]]:
    """The plan for one tap along the first sliding, and the padding that all of its taps need."""
    first, *others = plan.slidings
    row = first._replace(size=1, dilation=1, before=0)
    extents = ((first.windows - 1) * first.stride + 1, *plan.extents[1:])
    return GroupPlan((row, *others), extents, plan.inputs), (
        first.before,
        first.after(plan.extents[0]),
    )


def _gathered_by_rows(plan: GroupPlan, x: Array, weight: Array) -> Array:
    first = plan.slidings[0]
    row, padding = _first_row(plan)
    x = padded(x, {first.axis: padding})

    def term(tap: int | Array) -> Array:
        part = lax.dynamic_slice_in_dim(x, tap * first.dilation, row.extents[0], first.axis)
        kernel = lax.dynamic_slice_in_dim(weight, tap, 1, first.axis)
        return sum_taps.plain(part, kernel, plan=row, transposed=False)

    total: Array = lax.fori_loop(1, first.size, lambda tap, total: total + term(tap), term(0))
    return total


def _scattered_by_rows(plan: GroupPlan, y: Array, weight: Array) -> Array:
    first = plan.slidings[0]
    row, (before, after) = _first_row(plan)

    def term(tap: int | Array) -> Array:
        kernel = lax.dynamic_slice_in_dim(weight, tap, 1, first.axis)
        return sum_taps.plain(y, kernel, plan=row, transposed=True)

    def add(tap: Array, total: Array) -> Array:
        start = tap * first.dilation
        part = lax.dynamic_slice_in_dim(total, start, row.extents[0], first.axis)
        return lax.dynamic_update_slice_in_dim(total, part + term(tap), start, first.axis)

    total = lax.fori_loop(1, first.size, add, padded(term(0), {first.axis: (0, first.span - 1)}))
    return padded(total, {first.axis: (-before, -after)})


def _has_many_terms(x: Array, weight: Array, *, plan: GroupPlan, transposed: bool) -> bool:
    width = weight.shape[plan.outputs if transposed else plan.inputs]
    return unrolled_size(plan.slidings) * width > 81


@sum_taps.form("cpu", when=_has_many_terms, unsharded=True)
def by_kernel_rows(x: Array, weight: Array, *, plan: GroupPlan, transposed: bool) -> Array:
    """A loop over the rows of a large kernel. XLA makes slow code of one long sum."""
    return _scattered_by_rows(plan, x, weight) if transposed else _gathered_by_rows(plan, x, weight)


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
        products = dot(taps(x_part, tuple(swapped)), entries(y_part, [s.axis for s in slidings]))
        return total + products, None

    places = jnp.asarray(np.indices(counts, np.uint32).reshape(len(counts), -1).T)
    total, _ = lax.scan(add, vary_like(jnp.zeros(shape, x.dtype), (x, y)), places)
    return total


def _has_windows(x: Array, y: Array, *, plan: GroupPlan) -> bool:
    return all(known_above(s.windows, 0) for s in plan.slidings)


@weight_grad.form("cpu", valid=_has_windows, unsharded=True, block=64)
def weight_grad_by_tiles(x: Array, y: Array, *, plan: GroupPlan, block: int) -> Array:
    """Shifted slices again, over tiles of ``block`` positions. A reduction a tap is slower."""
    batch = plan.batch_axes(x.ndim)
    order = (*batch, *(s.axis for s in plan.slidings), plan.inputs, plan.outputs, plan.groups)
    slidings = tuple(s._replace(axis=i) for i, s in enumerate(plan.slidings, len(batch)))
    sums = _correlate_tiles(slidings, x.transpose(order), y.transpose(order), block)
    return sums.sum(range(len(batch)))
