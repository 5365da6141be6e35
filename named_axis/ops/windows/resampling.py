"""Changing the extent of axes, with PyTorch's coordinates and weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Literal

from named_axis.checks.arguments import as_flag, require_choice
from named_axis.checks.values import require_positive
from named_axis.core.apply import along
from named_axis.core.axes import Axes, ShapeLike, as_name, as_shape, is_symbolic
from named_axis.core.base import Tensor, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.windows import resampling as kernels
from named_axis.ops.windows.geometry import PerAxis, per_axis, spatial_axes

Mode = Literal["nearest", "nearest-exact", "linear", "cubic", "area"]
PYTORCH_MODES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def _scaled_shape(op: str, x: Tensor, scale_factor: Mapping[str, float]) -> dict[str, int]:
    """The new extents, rounded down."""
    if not isinstance(scale_factor, Mapping):
        raise TypeError(
            f"{op} needs scale_factor to name its axes, as in {{'y': 2, 'x': 2}}, but got "
            f"{type(scale_factor).__name__}."
        )
    shape = shape_of(op, x)
    target: dict[str, int] = {}
    for name in spatial_axes(op, shape, scale_factor):
        factor = scale_factor[name]
        if isinstance(factor, bool) or not isinstance(factor, Real):
            raise TypeError(
                f"{op} needs each scale_factor to be a Python number, because it decides a shape, "
                f"but got {type(factor).__name__}."
            )
        require_positive(op, scale_factor=factor)
        if is_symbolic(shape[name]):
            raise AxisError(f"{op} cannot scale the free axis {name!r}. Give it a fixed extent.")
        target[name] = math.floor(shape[name] * float(factor))
        if target[name] == 0:
            raise AxisError(f"{op} of {shape} by {factor} leaves nothing of {name!r}.")
    return target


def _sets_coordinates(factor: float, extent: int, count: int, mode: str, antialias: bool) -> bool:
    """Whether PyTorch reads an axis by its scale factor, and not by the ratio of the extents."""
    if mode == "area" or extent * factor == count:
        return False
    return count != extent or not (mode == "linear" or antialias)


def _interpolate(
    op: str,
    x: Tensor,
    shape: ShapeLike,
    mode: str,
    align_corners: bool = False,
    antialias: bool = False,
    scale_factor: Mapping[str, float] | None = None,
) -> Tensor:
    target = as_shape(op, shape)
    axes = spatial_axes(op, shape_of(op, x), target)
    counts = per_axis(op, "new extent", target, axes)
    mode = PYTORCH_MODES.get(str(mode), mode)
    align_corners = as_flag(op, "align_corners", False if align_corners is None else align_corners)
    antialias = as_flag(op, "antialias", antialias)
    require_choice(op, "mode", mode, ("nearest", "nearest-exact", "linear", "cubic", "area"))
    if (align_corners or antialias) and mode not in ("linear", "cubic"):
        raise ValueError(f"{op} takes align_corners and antialias only for 'linear' and 'cubic'.")
    given = {} if scale_factor is None or align_corners else scale_factor
    setting = {
        name: float(factor)
        for name, factor in given.items()
        if _sets_coordinates(factor, x.extent(name), target[name], mode, antialias)
    }
    factors = tuple(map(setting.get, axes))
    if mode.startswith("nearest"):
        exact = mode != "nearest"
        return along(op, kernels.nearest, axes, x, counts=counts, exact=exact, factors=factors)
    return along(
        op,
        kernels.blend,
        axes,
        x,
        counts=counts,
        mode=mode,
        align_corners=align_corners,
        antialias=antialias,
        factors=factors,
    )


@register()
def interpolate(
    x: Tensor,
    shape: ShapeLike | None = None,
    mode: Mode = "nearest",
    *,
    scale_factor: Mapping[str, float] | None = None,
    align_corners: bool = False,
    antialias: bool = False,
) -> Tensor:
    """Resize any number of axes, as PyTorch's ``F.interpolate`` does.

    Going from an extent ``n`` to ``m``, ``"linear"`` and ``"cubic"`` read position ``i`` of the
    result at ``(i + 0.5) * n / m - 0.5``. A non-finite value reaches only the outputs that give it
    some weight.

    Args:
        shape: The new extents, by name.
        mode: ``"nearest"`` takes position ``floor(i * n / m)``, and ``"nearest-exact"`` takes
            ``floor((i + 0.5) * n / m)``. ``"linear"`` blends two neighbours along each axis, and
            ``"cubic"`` four. ``"area"`` is ``adaptive_avg_pool``.
        scale_factor: In place of ``shape``, a positive factor for each axis, by name. The new
            extent is ``floor(n * factor)``, and ``1 / factor`` takes the place of ``n / m``. For
            PyTorch's ``recompute_scale_factor=True``, pass that extent in ``shape``.
        align_corners: Whether to read at ``i * (n - 1) / (m - 1)``, so that the ends line up. For
            ``"linear"`` and ``"cubic"`` only.
        antialias: Whether to widen the filter when shrinking. For ``"linear"`` and ``"cubic"``
            only.

    Example:
        >>> x = Tensor([0.0, 3.0, 9.0], "t")
        >>> x.interpolate({"t": 5}, "linear", align_corners=True).to_list()
        [0.0, 1.5, 3.0, 6.0, 9.0]
        >>> x.interpolate(scale_factor={"t": 1.5}).to_list()
        [0.0, 0.0, 3.0, 9.0]
    """
    op = "interpolate"
    if shape is None and scale_factor is not None:
        shape = _scaled_shape(op, x, scale_factor)
    elif shape is None or scale_factor is not None:
        raise TypeError(
            f"{op} needs either a shape or a scale_factor, such as {{'y': 2, 'x': 2}}, not both."
        )
    return _interpolate(op, x, shape, mode, align_corners, antialias, scale_factor)


@register()
def upsample_nearest(x: Tensor, axis: Axes, factor: PerAxis) -> Tensor:
    """Repeat each position of an axis, or of several, ``factor`` times.

    Args:
        axis: The name or names of the axes to resize.
        factor: A positive int for all of them, a sequence in their order, or a mapping by name.
    """
    op = "upsample_nearest"
    shape = shape_of(op, x)
    axes = spatial_axes(op, shape, axis)
    factors = per_axis(op, "factor", factor, axes, default=1)
    target = {name: shape[name] * each for name, each in zip(axes, factors, strict=True)}
    return _interpolate(op, x, target, "nearest")


@register()
def resample_bilinear(x: Tensor, axis: str, extent: int) -> Tensor:
    """Resize one axis to ``extent``, as ``interpolate`` does in the mode ``"linear"``."""
    op = "resample_bilinear"
    return _interpolate(op, x, {as_name(op, axis): extent}, "linear")


@register()
def resample_bicubic(x: Tensor, axis: str, extent: int) -> Tensor:
    """Resize one axis to ``extent``, as ``interpolate`` does in the mode ``"cubic"``.

    The kernel is Keys', with ``a = -0.75``, so the result may overshoot.
    """
    op = "resample_bicubic"
    return _interpolate(op, x, {as_name(op, axis): extent}, "cubic")
