"""Convolution. Accelerators get XLA's own, and so cuDNN; the CPU gets lowerings of ours."""

import math
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.cpu.dense_convolution import as_product, dense_conv
from named_axis.kernels.cpu.depthwise_convolution import as_shifted_sum
from named_axis.kernels.cpu.patch_convolution import (
    embed_patches,
    has_disjoint_windows,
    paint_patches,
)
from named_axis.kernels.precision import DType, cast_all, result_dtype, working_dtype
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.sizes import known_above
from named_axis.kernels.windows import spatial_sharding
from named_axis.kernels.windows.unfolding import Sliding, Slidings, unrolled_size
from named_axis.kernels.windows.xla_convolution import Geometry, xla_conv

_Convolve = Callable[[Array, Array], Array]

_MOST_SPATIAL_AXES = 3
_MOST_UNROLLED = 64


def _by_group(geometry: Geometry, groups: int, x: Array, weight: Array) -> Array:
    """``xla_conv``, as one convolution for each group."""
    pairs = zip(jnp.split(x, groups, -1), jnp.split(weight, groups, -1), strict=True)
    return jnp.concatenate([xla_conv(*pair, geometry) for pair in pairs], -1)


def _group_by_group(geometry: Geometry, groups: int, x: Array, weight: Array) -> Array:
    """``dense_conv`` in a loop over the groups."""

    def apart(array: Array) -> Array:
        split = array.reshape(*array.shape[:-1], groups, array.shape[-1] // groups)
        return jnp.moveaxis(split, -2, 0)

    y = lax.map(lambda pair: dense_conv(pair[0], pair[1], geometry), (apart(x), apart(weight)))
    return lax.collapse(jnp.moveaxis(y, 0, -2), -2)


def _over_result(
    x: Array, weight: Array, axes: tuple[int, ...], geometry: Geometry
) -> tuple[Slidings, tuple[int, ...]]:
    """How the kernel of a transposed convolution slides over its result, of these extents."""
    slidings, extents = [], []
    for i, (before, after) in enumerate(geometry.padding):
        stride, dilation = geometry.input_dilation[i], geometry.kernel_dilation[i]
        size, windows = weight.shape[i], x.shape[axes[i]]
        reach = (size - 1) * dilation
        slidings.append(Sliding(axes[i], size, stride, dilation, reach - before, windows))
        extents.append((windows - 1) * stride + 1 + before + after - reach)
    return tuple(slidings), tuple(extents)


def _channels_last(convolve: _Convolve, axes: tuple[int, ...], x: Array, weight: Array) -> Array:
    """Run ``convolve`` with ``axes`` last and the others folded into one batch axis."""
    last = tuple(range(-len(axes), 0))
    x = jnp.moveaxis(x, axes, last)
    others = x.shape[: -len(axes)]
    y = convolve(x.reshape(math.prod(others), *x.shape[-len(axes) :]), weight)
    return jnp.moveaxis(y.reshape(*others, *y.shape[1:]), last, axes)


def _unfolded(x: Array, axes: tuple[int, ...]) -> Slidings:
    """Windows of one element, which keep other axes out of the batch: folding would gather them.

    The first axis of the batch needs none, and XLA's fast convolutions have at most three axes.
    """
    if not may_be_sharded(x):
        return ()
    others = [axis for axis, extent in enumerate(x.shape) if axis not in axes and extent != 1]
    room = max(_MOST_SPATIAL_AXES - len(axes[:-1]), 0)
    return tuple(Sliding(axis, 1, 1, 1, 0, x.shape[axis]) for axis in others[1:][:room])


def _convolve(
    x: Array,
    weight: Array,
    bias: Array | None,
    axes: tuple[int, ...],
    geometry: Geometry,
    groups: int,
    slidings: Slidings = (),
) -> Array:
    """``axes`` are the spatial axes and then the channel. ``weight`` is ``(*spatial, in, out)``.

    A transposed convolution has no ``slidings``.
    """
    if added := _unfolded(x, axes):
        ones = (1,) * len(added)
        weight = weight.reshape(*ones, *weight.shape)
        axes = (*(s.axis for s in added), *axes)
        slidings = (*added, *slidings) if slidings else ()
        geometry = Geometry(
            strides=ones + geometry.strides,
            padding=((0, 0),) * len(added) + geometry.padding,
            input_dilation=ones + geometry.input_dilation,
            kernel_dilation=ones + geometry.kernel_dilation,
        )
    dtype = result_dtype(x, weight, inexact=True)
    wide = working_dtype(dtype)
    channel = axes[-1]
    inputs, outputs = weight.shape[-2:]
    examples = math.prod(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    columns = examples * math.prod(s.windows for s in slidings)

    def computed_in(work: DType, convolve: _Convolve) -> _Convolve:
        def biased(x: Array, weight: Array) -> Array:
            y = convolve(*cast_all(work, x, weight))
            return (y if bias is None else y + bias.astype(y.dtype)).astype(dtype)

        return biased

    windows, extents = (slidings, None) if slidings else _over_result(x, weight, axes, geometry)
    shifted = partial(
        as_shifted_sum, channel=channel, slidings=windows, groups=groups, extents=extents
    )
    by_patches = embed_patches if extents is None else partial(paint_patches, extents=extents)
    by_xla: _Convolve = partial(
        _channels_last, partial(xla_conv, geometry=geometry, groups=groups), axes
    )
    if groups > 1 and may_be_sharded(x):  # XLA gathers the batch of a grouped convolution.
        if slidings and inputs == 1 and unrolled_size(slidings) <= _MOST_UNROLLED:
            by_xla = shifted
        elif groups <= _MOST_UNROLLED:
            by_xla = partial(_channels_last, partial(_by_group, geometry, groups), axes)
    unrolled = windows if may_be_sharded((x, weight)) else windows[1:]
    dense = partial(dense_conv, axes=axes, geometry=geometry)
    return lowering.choose(
        lowering.PATCH_CONV.offer(
            computed_in(wide, partial(by_patches, channel=channel, slidings=windows)),
            valid=groups == 1 and has_disjoint_windows(windows),
        ),
        lowering.CONV_AS_PRODUCT.offer(
            computed_in(wide, partial(as_product, channel=channel, slidings=slidings)),
            valid=bool(slidings) and groups == 1 and known_above(columns, 0),
            taps=unrolled_size(slidings),
            columns=columns,
            inputs=inputs,
            outputs=outputs,
            weights=weight.size,
        ),
        lowering.DEPTHWISE_CONV.offer(
            computed_in(wide, shifted),
            valid=groups > 1,
            taps=unrolled_size(unrolled),
            groups=groups,
            width=max(inputs, outputs // groups),
        ),
        lowering.GROUP_BY_GROUP_CONV.offer(
            computed_in(
                wide, partial(_channels_last, partial(_group_by_group, geometry, groups), axes)
            ),
            valid=groups > 1,
        ),
        lowering.CHANNELS_LAST_CONV.offer(computed_in(wide, dense), valid=groups == 1),
        lowering.WIDENED_CONV.offer(computed_in(wide, by_xla)),
        reference=computed_in(dtype, by_xla),
        operands=(x, weight),
    )


def conv(
    x: Array, weight: Array, bias: Array | None, *, channel: int, slidings: Slidings, groups: int
) -> Array:
    """Slide ``weight``, which is ``(*spatial, in, out)``, over ``x``."""
    geometry = Geometry(
        strides=tuple(s.stride for s in slidings),
        padding=tuple((s.before, s.after(x.shape[s.axis])) for s in slidings),
        input_dilation=(1,) * len(slidings),
        kernel_dilation=tuple(s.dilation for s in slidings),
    )
    axes = (*(s.axis for s in slidings), channel)
    convolve = partial(
        _convolve, bias=bias, axes=axes, geometry=geometry, groups=groups, slidings=slidings
    )
    return spatial_sharding.guarded(convolve, x, weight, axes[:-1])


def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    channel: int,
    slidings: Slidings,
    extents: tuple[int, ...],
    groups: int,
) -> Array:
    """The transpose of the convolution that slides like this over an input of ``extents``."""
    *sizes, inputs, outputs = weight.shape
    grouped = lax.rev(weight, range(len(sizes))).reshape(*sizes, groups, inputs // groups, outputs)
    weight = grouped.swapaxes(-3, -2).reshape(*sizes, inputs // groups, groups * outputs)
    geometry = Geometry(
        strides=(1,) * len(slidings),
        padding=tuple(
            (s.span - 1 - s.before, s.span - 1 - s.after(extent))
            for s, extent in zip(slidings, extents, strict=True)
        ),
        input_dilation=tuple(s.stride for s in slidings),
        kernel_dilation=tuple(s.dilation for s in slidings),
    )
    axes = (*(s.axis for s in slidings), channel)
    convolve = partial(_convolve, bias=bias, axes=axes, geometry=geometry, groups=groups)
    return spatial_sharding.guarded(convolve, x, weight, axes[:-1])
