"""Sliding windows as an axis of their own."""

from __future__ import annotations

import math

from named_axis.axes import Axes, Dim, Shape, as_name, as_names, minus, positions, replaced, view
from named_axis.checks import as_int
from named_axis.core import Tensor, apply, extent_of, shape_of
from named_axis.errors import AxisError
from named_axis.kernels import windows as kernels
from named_axis.ops.geometry import PerAxis, slide, spatial_axes
from named_axis.registry import register


@register()
def unfold(
    x: Tensor, axis: str, window: str, size: int, step: int = 1, dilation: int = 1
) -> Tensor:
    """Slide a window along ``axis``, which then counts the windows. ``window`` follows it.

    >>> na.arange("time", 5).unfold("time", "tap", 3, step=2).to_list()
    [[0, 1, 2], [2, 3, 4]]
    """
    op = "unfold"
    shape = shape_of(op, x)
    axis = as_name(op, axis)
    names = replaced(op, shape, (axis,), (axis, as_name(op, window)))
    size = as_int(op, "size", size, at_least=1)
    step = as_int(op, "step", step, at_least=1)
    (sliding,) = slide(op, shape, (axis,), size, step, padding=0, dilation=dilation)
    return apply(kernels.unfold, names, x, sliding=sliding)


@register()
def fold(
    x: Tensor, axis: str, window: str, extent: int, step: int = 1, dilation: int = 1
) -> Tensor:
    """Add windows back onto an axis of ``extent``: the transpose of ``unfold``.

    >>> na.ones({"time": 2, "tap": 3}).fold("time", "tap", 5, step=2).to_list()
    [1.0, 1.0, 2.0, 1.0, 1.0]
    """
    op = "fold"
    shape = shape_of(op, x)
    extent = as_int(op, "extent", extent, at_least=1)
    positions(op, shape, as_names(op, (axis, window)))
    result = Shape({**shape.without(window), axis: extent})
    step = as_int(op, "step", step, at_least=1)
    (sliding,) = slide(op, result, (axis,), shape[window], step, padding=0, dilation=dilation)
    if sliding.windows != shape[axis]:
        raise AxisError(
            f"{op} of {shape} has {shape[axis]} windows, but unfolding an extent of {extent} with "
            f"this step and dilation gives {sliding.windows}."
        )
    views = (view(shape, replaced(op, result, (axis,), (axis, window))),)
    names = minus(shape, (window,))
    return apply(kernels.fold, names, x, views=views, sliding=sliding, extent=extent)


@register()
def unfold2d(
    x: Tensor,
    channels: str,
    spatial: Axes,
    patch: str | Dim,
    kernel: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
) -> Tensor:
    """Replace ``channels`` by whole patches, flattened as in ``F.unfold``: channel, then taps.

    The spatial axes, of which there may be any number, then count the patches.

    >>> na.zeros({"c": 3, "y": 8, "x": 8}).unfold2d("c", ("y", "x"), "patch", 3).shape
    Shape(patch=27, y=6, x=6)
    """
    op = "unfold2d"
    shape = shape_of(op, x)
    axes = spatial_axes(op, shape, spatial)
    as_names(op, (channels, *axes))
    slidings = slide(op, shape, axes, kernel, stride, padding, dilation)
    size = extent_of(op, x, channels) * math.prod(sliding.size for sliding in slidings)
    if isinstance(patch, Dim) and patch.extent != size:
        raise AxisError(f"{op} of {shape} gives patches of {size} values, not {patch.extent}.")
    name = as_name(op, patch.axis if isinstance(patch, Dim) else patch)
    names = replaced(op, shape, (channels,), (name,))
    return apply(kernels.patches, names, x, channel=x.names.index(channels), slidings=slidings)
