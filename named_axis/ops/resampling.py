"""Changing the extent of axes, with PyTorch's coordinates and weights."""

from __future__ import annotations

from typing import Literal

from named_axis.axes import ShapeLike, as_name, as_shape
from named_axis.checks import as_flag, as_int, require_choice
from named_axis.core import Tensor, along, extent_of, shape_of
from named_axis.kernels import resampling as kernels
from named_axis.ops.geometry import per_axis, spatial_axes
from named_axis.registry import register

Mode = Literal["nearest", "nearest-exact", "linear", "cubic", "area"]
_PYTORCH_MODES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def _interpolate(
    op: str,
    x: Tensor,
    shape: ShapeLike,
    mode: str,
    align_corners: bool = False,
    antialias: bool = False,
) -> Tensor:
    target = as_shape(op, shape)
    axes = spatial_axes(op, shape_of(op, x), target)
    counts = per_axis(op, "new extent", target, axes)
    mode = _PYTORCH_MODES.get(str(mode), mode)
    align_corners = as_flag(op, "align_corners", False if align_corners is None else align_corners)
    antialias = as_flag(op, "antialias", antialias)
    require_choice(op, "mode", mode, ("nearest", "nearest-exact", "linear", "cubic", "area"))
    if (align_corners or antialias) and mode not in ("linear", "cubic"):
        raise ValueError(f"{op} takes align_corners and antialias only for 'linear' and 'cubic'.")
    if mode.startswith("nearest"):
        return along(op, kernels.nearest, axes, x, counts=counts, exact=mode != "nearest")
    return along(
        op,
        kernels.blend,
        axes,
        x,
        counts=counts,
        mode=mode,
        align_corners=align_corners,
        antialias=antialias,
    )


@register()
def interpolate(
    x: Tensor,
    shape: ShapeLike,
    mode: Mode = "nearest",
    *,
    align_corners: bool = False,
    antialias: bool = False,
) -> Tensor:
    """Resize any number of axes, as PyTorch's ``F.interpolate`` does given a ``size``.

    Going from an extent ``n`` to ``m``, ``"linear"`` and ``"cubic"`` read position ``i`` of the
    result at ``(i + 0.5) * n / m - 0.5``. A non-finite value reaches only the outputs that give it
    some weight.

    Args:
        x: The axes in ``shape``, and any others, which pass through.
        shape: The new extents, by name.
        mode: ``"nearest"`` takes position ``floor(i * n / m)``, and ``"nearest-exact"`` takes
            ``floor((i + 0.5) * n / m)``. ``"linear"`` blends two neighbours along each axis, and
            ``"cubic"`` four. ``"area"`` is ``adaptive_avg_pool``.
        align_corners: Whether to read at ``i * (n - 1) / (m - 1)``, so that the ends line up. For
            ``"linear"`` and ``"cubic"`` only.
        antialias: Whether to widen the filter when shrinking. For ``"linear"`` and ``"cubic"``
            only.

    Returns:
        The axes of ``x``, with the new extents.

    Example:
        >>> x = Tensor([0.0, 3.0, 9.0], "t")
        >>> x.interpolate({"t": 5}, "linear", align_corners=True).to_list()
        [0.0, 1.5, 3.0, 6.0, 9.0]
    """
    return _interpolate("interpolate", x, shape, mode, align_corners, antialias)


@register()
def upsample_nearest(x: Tensor, axis: str, factor: int) -> Tensor:
    """Repeat each position of an axis ``factor`` times.

    Args:
        x: ``axis``, and any others.
        axis: The axis to resize.
        factor: A positive int.

    Returns:
        The axes of ``x``, with ``axis`` longer by that factor.

    Example:
        >>> Tensor([1, 2], "t").upsample_nearest("t", 2).to_list()
        [1, 1, 2, 2]
    """
    op = "upsample_nearest"
    extent = extent_of(op, x, axis) * as_int(op, "factor", factor, at_least=1)
    return _interpolate(op, x, {axis: extent}, "nearest")


@register()
def resample_bilinear(x: Tensor, axis: str, extent: int) -> Tensor:
    """Resize one axis by linear interpolation, as ``interpolate`` does in the mode ``"linear"``.

    Args:
        x: ``axis``, and any others.
        axis: The axis to resize.
        extent: Its new extent.

    Returns:
        The axes of ``x``, with the new extent.

    Example:
        >>> Tensor([0.0, 4.0], "t").resample_bilinear("t", 4).to_list()
        [0.0, 1.0, 3.0, 4.0]
    """
    op = "resample_bilinear"
    return _interpolate(op, x, {as_name(op, axis): extent}, "linear")


@register()
def resample_bicubic(x: Tensor, axis: str, extent: int) -> Tensor:
    """Resize one axis by cubic interpolation, as ``interpolate`` does in the mode ``"cubic"``.

    The kernel is Keys', with ``a = -0.75``, so the result may overshoot.

    Args:
        x: ``axis``, and any others.
        axis: The axis to resize.
        extent: Its new extent.

    Returns:
        The axes of ``x``, with the new extent.

    Example:
        >>> Tensor([0.0, 256.0], "t").resample_bicubic("t", 4).to_list()
        [-27.0, 58.0, 198.0, 283.0]
    """
    op = "resample_bicubic"
    return _interpolate(op, x, {as_name(op, axis): extent}, "cubic")
