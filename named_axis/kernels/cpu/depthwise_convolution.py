"""Convolution of one channel or a few, alone or in groups, on the CPU."""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import differentiated_as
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
    widest = min(plan.groups, 8)
    if plan.groups == 1:  # A filter of an image or a signal. A small one would not repay compiling.
        widest = 4 if can_loop and known_above(x.size, 2**14) else 0
    return width <= widest and size <= 16 and size * width <= 81


@convolve.form("cpu", when=_has_narrow_groups, priority=1)
@in_working_dtype
def depthwise(x: Array, weight: Array, plan: Convolution) -> Array:
    """A sum of shifted slices. XLA has no fast grouped or narrow convolution on the CPU."""
    is_strided = any(s.stride > 1 for s in plan.slidings)
    if plan.groups < 8 or (known_above(x.shape[-1], 3) and not is_strided):
        return as_shifted_sum(x, weight, plan, call_unfused)
    # The last axis is vectorised. In place of a tiny or a strided one, use the channels.
    channel = plan.channel
    moved = tuple(s._replace(axis=s.axis - 1) if s.axis > channel else s for s in plan.slidings)
    plan = plan._replace(channel=x.ndim - 1, slidings=moved)
    y = as_shifted_sum(jnp.moveaxis(x, channel, -1), weight, plan, call_unfused)
    return jnp.moveaxis(y, -1, channel)


def _rows(plan: GroupPlan, count: int) -> GroupPlan:
    """The plan for ``count`` taps along the first sliding, within the part that they read."""
    first, *others = plan.slidings
    rows = first._replace(size=count, before=0)
    extents = ((first.windows - 1) * first.stride + rows.span, *plan.extents[1:])
    return GroupPlan((rows, *others), extents, plan.inputs)


def _terms(weight: Array, plan: GroupPlan, transposed: bool) -> int:
    width = weight.shape[plan.outputs if transposed else plan.inputs]
    return unrolled_size(plan.slidings) * width


def _has_many_terms(x: Array, weight: Array, *, plan: GroupPlan, transposed: bool) -> bool:
    return _terms(weight, plan, transposed) > 81


@sum_taps.form("cpu", when=_has_many_terms, unsharded=True, block=16)
def by_kernel_rows(
    x: Array, weight: Array, *, plan: GroupPlan, transposed: bool, block: int
) -> Array:
    """A loop over the rows of a large kernel, with about ``block`` terms in each step.

    XLA makes slow code of one long sum.
    """
    first = plan.slidings[0]
    axis, before, after = first.axis, first.before, first.after(plan.extents[0])
    count = min(max(block * first.size // _terms(weight, plan, transposed), 1), first.size)
    steps, head = divmod(first.size - 1, count)
    head += 1
    if not transposed:
        x = padded(x, {axis: (before, after)})

    def read(image: Array, row: int | Array, count: int) -> Array:
        extent = _rows(plan, count).extents[0]
        return lax.dynamic_slice_in_dim(image, row * first.dilation, extent, axis)

    def term(row: int | Array, count: int) -> Array:
        kernel = lax.dynamic_slice_in_dim(weight, row, count, axis)
        part = x if transposed else read(x, row, count)
        return sum_taps.plain(part, kernel, plan=_rows(plan, count), transposed=transposed)

    def add(step: Array, total: Array) -> Array:
        row = head + step * count
        if not transposed:
            return total + term(row, count)
        part = read(total, row, count) + term(row, count)
        return lax.dynamic_update_slice_in_dim(total, part, row * first.dilation, axis)

    total = term(0, head)
    if transposed:
        total = padded(total, {axis: (0, (first.size - head) * first.dilation)})
    total = lax.fori_loop(0, steps, add, total)
    return padded(total, {axis: (-before, -after)}) if transposed else total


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


def _has_long_rows(x: Array, y: Array, *, plan: GroupPlan) -> bool:
    """Whether the last axis is read without a stride. A longer sum would lose precision."""
    last = max(plan.slidings)
    is_short = math.prod(s.windows for s in plan.slidings) <= 2**18
    is_contiguous = last.axis == x.ndim - 1 and last.stride == 1
    return is_contiguous and is_short and unrolled_size(plan.slidings) <= 25


@weight_grad.form("cpu", when=_has_long_rows, valid=_has_windows, unsharded=True, priority=1)
def weight_grad_in_one_pass(x: Array, y: Array, *, plan: GroupPlan) -> Array:
    """One reduction with a sum for each tap reads the images once, and as they are stored."""
    batch, spatial = plan.batch_axes(x.ndim), [s.axis for s in plan.slidings]

    def in_one_pass(x: Array, y: Array) -> Array:
        products = [each * y for each in taps(x, plan.slidings)]
        zeros = [jnp.zeros((), x.dtype)] * len(products)
        sums = lax.reduce(products, zeros, lambda a, b: list(map(jnp.add, a, b)), spatial)
        grad = jnp.stack([jnp.expand_dims(each, spatial) for each in sums])
        grad = grad.sum([1 + axis for axis in (*batch, *spatial)])
        return grad.reshape(*(s.size for s in plan.slidings), *grad.shape[1:])

    grad: Array = differentiated_as(partial(weight_grad.plain, plan=plan), in_one_pass)(x, y)
    return grad
