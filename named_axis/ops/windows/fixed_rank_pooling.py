"""Pooling over exactly one, two or three spatial axes."""

from __future__ import annotations

from typing import Literal, overload

from named_axis.core.axes import Axes
from named_axis.core.base import Tensor
from named_axis.core.registry import register
from named_axis.ops.indexing.lookup import Positions
from named_axis.ops.windows.geometry import PerAxis, exactly
from named_axis.ops.windows.pooling import adaptive_avg_pool, bin_maxima, max_unpool


@register()
def adaptive_avg_pool1d(x: Tensor, spatial: Axes, target: PerAxis) -> Tensor:
    """``adaptive_avg_pool`` over exactly one spatial axis."""
    return adaptive_avg_pool(x, exactly("adaptive_avg_pool1d", spatial, 1), target)


@overload
def adaptive_max_pool1d(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def adaptive_max_pool1d(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@register(skips_nan=("x",))
def adaptive_max_pool1d(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """``adaptive_max_pool`` over exactly one spatial axis.

    ``skip_nonfinite`` and ``return_indices`` mean the same as there.
    """
    axes = exactly("adaptive_max_pool1d", spatial, 1)
    return bin_maxima(x, axes, target, skip_nonfinite, return_indices)


@register()
def max_unpool1d(x: Tensor, spatial: Axes, indices: Positions, output: PerAxis) -> Tensor:
    """``max_unpool`` over exactly one spatial axis."""
    return max_unpool(x, exactly("max_unpool1d", spatial, 1), indices, output)


@register()
def adaptive_avg_pool2d(x: Tensor, spatial: Axes, target: PerAxis) -> Tensor:
    """``adaptive_avg_pool`` over exactly two spatial axes."""
    return adaptive_avg_pool(x, exactly("adaptive_avg_pool2d", spatial, 2), target)


@overload
def adaptive_max_pool2d(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def adaptive_max_pool2d(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@register(skips_nan=("x",))
def adaptive_max_pool2d(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """``adaptive_max_pool`` over exactly two spatial axes.

    ``skip_nonfinite`` and ``return_indices`` mean the same as there.
    """
    axes = exactly("adaptive_max_pool2d", spatial, 2)
    return bin_maxima(x, axes, target, skip_nonfinite, return_indices)


@register()
def max_unpool2d(x: Tensor, spatial: Axes, indices: Positions, output: PerAxis) -> Tensor:
    """``max_unpool`` over exactly two spatial axes."""
    return max_unpool(x, exactly("max_unpool2d", spatial, 2), indices, output)


@register()
def adaptive_avg_pool3d(x: Tensor, spatial: Axes, target: PerAxis) -> Tensor:
    """``adaptive_avg_pool`` over exactly three spatial axes."""
    return adaptive_avg_pool(x, exactly("adaptive_avg_pool3d", spatial, 3), target)


@overload
def adaptive_max_pool3d(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def adaptive_max_pool3d(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@register(skips_nan=("x",))
def adaptive_max_pool3d(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """``adaptive_max_pool`` over exactly three spatial axes.

    ``skip_nonfinite`` and ``return_indices`` mean the same as there.
    """
    axes = exactly("adaptive_max_pool3d", spatial, 3)
    return bin_maxima(x, axes, target, skip_nonfinite, return_indices)


@register()
def max_unpool3d(x: Tensor, spatial: Axes, indices: Positions, output: PerAxis) -> Tensor:
    """``max_unpool`` over exactly three spatial axes."""
    return max_unpool(x, exactly("max_unpool3d", spatial, 3), indices, output)
