"""Windows, convolution, pooling and resampling."""

import math
from functools import partial

import named_axis as na
from tests.opinfo.positional import at_least_1d, axes_of, renamed
from tests.opinfo.registry import translates


def per_axis(value):
    """To PyTorch, a sequence of one number stands for that number on every axis."""
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


@translates("unfold")
def unfold(x, dim, size, step):
    if not x.ndim:
        return at_least_1d(x).unfold("j", "tap", size, step).squeeze("j")
    return x.unfold(axes_of(x)[dim], "tap", size, step)


@translates("F.unfold")
def unfold2d(x, kernel, dilation=1, padding=0, stride=1):
    options = dict(stride=stride, padding=padding, dilation=dilation)
    return x.unfold2d("h", ("i", "j"), "h", kernel, **options).merge(("i", "j"), "j")


def convolution(op, roles, rank, x, weight, bias=None, **options):
    """``roles`` says which of the weight's two leading axes is the input, and which the output."""
    channel, *spatial = axes_of(x)[-rank - 1 :]
    weight = renamed(weight, (*roles, *spatial))
    bias = None if bias is None else renamed(bias, ["out"])
    options = {name: per_axis(value) for name, value in options.items()}
    return op(x, weight, spatial, "in", "out", bias, channel=channel, **options).rename(
        "out", channel
    )


def max_pool(rank, x, kernel_size, stride=None, **options):
    options = {name: per_axis(value) for name, value in options.items()}
    return x.max_pool(axes_of(x)[-rank:], per_axis(kernel_size), per_axis(stride), **options)


def avg_pool(
    rank,
    x,
    kernel_size,
    stride=None,
    padding=0,
    ceil_mode=False,
    count_include_pad=True,
    divisor_override=None,
):
    return x.avg_pool(
        axes_of(x)[-rank:],
        per_axis(kernel_size),
        per_axis(stride or None),
        padding=per_axis(padding),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )


def targets(spatial, size):
    """The new extents by name. None leaves an axis as it is."""
    if isinstance(per_axis(size), int):
        return dict.fromkeys(spatial, per_axis(size))
    return {name: n for name, n in zip(spatial, size, strict=True) if n is not None}


def adaptive_avg_pool(rank, x, size):
    spatial = axes_of(x)[-rank:]
    return x.adaptive_avg_pool(spatial, targets(spatial, size))


def adaptive_max_pool(rank, x, size, return_indices=False):
    spatial = axes_of(x)[-rank:]
    return x.adaptive_max_pool(spatial, targets(spatial, size), return_indices=return_indices)


def max_unpool(rank, x, indices, output_size, **window):
    return x.max_unpool(axes_of(x)[-rank:], indices, tuple(output_size)[-rank:])


@translates(
    """F.interpolate.nearest F.interpolate.nearest-exact F.interpolate.area F.interpolate.linear
    F.interpolate.bilinear F.interpolate.trilinear F.interpolate.bicubic F.upsample_nearest"""
)
def interpolate(
    x,
    size=None,
    scale_factor=None,
    mode="nearest",
    align_corners=None,
    recompute_scale_factor=None,
    antialias=False,
):
    spatial = axes_of(x)[2:]
    options = dict(align_corners=bool(align_corners), antialias=antialias)
    if recompute_scale_factor:
        size = [math.floor(x.extent(name) * scale_factor) for name in spatial]
    if size is None:
        factors = dict.fromkeys(spatial, scale_factor)
        return x.interpolate(mode=mode, scale_factor=factors, **options)
    return x.interpolate(targets(spatial, size), mode, **options)


translates("F.upsample_bilinear")(partial(interpolate, mode="bilinear", align_corners=True))

for rank in [1, 2, 3]:
    for name, port in {
        "conv": partial(convolution, na.conv, ("out", "in")),
        "conv_transpose": partial(convolution, na.conv_transpose, ("in", "out")),
        "avg_pool": avg_pool,
        "adaptive_avg_pool": adaptive_avg_pool,
        "adaptive_max_pool": adaptive_max_pool,
        "max_unpool": max_unpool,
        "max_pool": max_pool,
    }.items():
        translates(f"F.{name}{rank}d")(partial(port, rank))
