"""Sliding windows as an axis of their own."""

from __future__ import annotations

import math

from named_axis.checks.arguments import as_int
from named_axis.core.apply import apply
from named_axis.core.axes import (
    Axes,
    Dim,
    Shape,
    as_name,
    as_names,
    minus,
    positions,
    replaced,
    view,
)
from named_axis.core.base import Tensor, extent_of, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.windows import unfolding as kernels
from named_axis.ops.windows.geometry import PerAxis, slide, spatial_axes


@register()
def unfold(
    x: Tensor, axis: str, window: str, size: int, step: int = 1, dilation: int = 1
) -> Tensor:
    """Slide a window along an axis, and lay its taps along a new one.

    The formula is ``y[i, k] = x[i * step + k * dilation]``.

    Args:
        window: The name of the new last axis, which runs within a window. ``axis`` counts those
            that fit.
        size: The number of taps in a window.
        step: The step from one window to the next.
        dilation: The step from one tap of a window to the next.

    Example:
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
    """Add windows back onto an axis, summing where they overlap: the transpose of ``unfold``.

    The formula is ``y[i * step + k * dilation] += x[i, k]``. The options are those of ``unfold``.

    Args:
        axis: The axis that counts the windows.
        window: The axis that runs within a window, which is removed. Bools are true where any
            window is.
        extent: The extent of ``axis`` in the result. Unfolding it has to give as many windows as
            ``x`` has.

    Example:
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
    """Replace the channels by whole patches of an image, flattened as in PyTorch's ``F.unfold``.

    The spatial axes then count the patches.

    Args:
        channels: The channel axis.
        spatial: The names of the axes to slide along, of which there may be any number.
        patch: The name of the new axis, or a ``Dim``, whose extent is then checked. Along it, the
            channel varies slowest, then the taps in the order of ``spatial``.
        kernel: The size of a patch. An int for all the spatial axes, a sequence in their order, or
            a mapping by name.
        stride: The step from one patch to the next, in the forms of ``kernel``.
        padding: How many zeros to add at each end, in the forms of ``kernel``.
        dilation: The step from one tap of a patch to the next, in the forms of ``kernel``.

    Example:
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
