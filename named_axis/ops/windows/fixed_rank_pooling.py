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
    """``adaptive_avg_pool`` over exactly one spatial axis.

    Args:
        x: ``spatial``, and any other axes, which pass through.
        spatial: The name of the axis to pool.
        target: The number of bins. An int for all the spatial axes, a sequence in their order, or a
            mapping by name. An axis that a mapping leaves out keeps its extent.

    Returns:
        The axes of ``x``, with the extents ``target`` along ``spatial``.

    Example:
        >>> x = na.ones({"t": 4})
        >>> x.adaptive_avg_pool1d("t", 2).shape
        Shape(t=2)
    """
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

    Args:
        x: ``spatial``, and any other axes, which pass through.
        spatial: The name of the axis to pool.
        target: The number of bins. An int for all the spatial axes, a sequence in their order, or a
            mapping by name. An axis that a mapping leaves out keeps its extent.
        skip_nonfinite: Whether to pass over NaN and infinities, so that a bin with no finite value
            gives NaN. False is PyTorch's behaviour: infinities count, and NaN wins.
        return_indices: Whether to return each winner's position too, row-major within ``spatial``,
            as ``max_unpool`` takes it.

    Returns:
        The axes of ``x``, with the extents ``target`` along ``spatial``. With ``return_indices``, a
        pair of that and the positions.

    Example:
        >>> x = na.ones({"t": 4})
        >>> x.adaptive_max_pool1d("t", 2).shape
        Shape(t=2)
    """
    axes = exactly("adaptive_max_pool1d", spatial, 1)
    return bin_maxima(x, axes, target, skip_nonfinite, return_indices)


@register()
def max_unpool1d(x: Tensor, spatial: Axes, indices: Positions, output: PerAxis) -> Tensor:
    """``max_unpool`` over exactly one spatial axis.

    Args:
        x: ``spatial``, and any other axes, which pass through.
        spatial: The name of the axis to unpool.
        indices: The position of each value, row-major within ``spatial``. It is an int Tensor with
            ``spatial`` and any other axes of ``x``, as ``max_pool`` returns, or a flat list in the
            order of ``to_vec``.
        output: The spatial extents before pooling. An int for all the spatial axes, a sequence in
            their order, or a mapping by name.

    Returns:
        The axes of ``x``, with the extents ``output`` along ``spatial``.

    Example:
        >>> x = na.ones({"t": 1})
        >>> x.max_unpool1d("t", [1], 2).to_vec()
        [0.0, 1.0]
    """
    return max_unpool(x, exactly("max_unpool1d", spatial, 1), indices, output)


@register()
def adaptive_avg_pool2d(x: Tensor, spatial: Axes, target: PerAxis) -> Tensor:
    """``adaptive_avg_pool`` over exactly two spatial axes.

    Args:
        x: ``spatial``, and any other axes, which pass through.
        spatial: The names of the two axes to pool.
        target: The number of bins. An int for all the spatial axes, a sequence in their order, or a
            mapping by name. An axis that a mapping leaves out keeps its extent.

    Returns:
        The axes of ``x``, with the extents ``target`` along ``spatial``.

    Example:
        >>> x = na.ones({"y": 4, "x": 4})
        >>> x.adaptive_avg_pool2d(("y", "x"), 2).shape
        Shape(y=2, x=2)
    """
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

    Args:
        x: ``spatial``, and any other axes, which pass through.
        spatial: The names of the two axes to pool.
        target: The number of bins. An int for all the spatial axes, a sequence in their order, or a
            mapping by name. An axis that a mapping leaves out keeps its extent.
        skip_nonfinite: Whether to pass over NaN and infinities, so that a bin with no finite value
            gives NaN. False is PyTorch's behaviour: infinities count, and NaN wins.
        return_indices: Whether to return each winner's position too, row-major within ``spatial``,
            as ``max_unpool`` takes it.

    Returns:
        The axes of ``x``, with the extents ``target`` along ``spatial``. With ``return_indices``, a
        pair of that and the positions.

    Example:
        >>> x = na.ones({"y": 4, "x": 4})
        >>> x.adaptive_max_pool2d(("y", "x"), 2).shape
        Shape(y=2, x=2)
    """
    axes = exactly("adaptive_max_pool2d", spatial, 2)
    return bin_maxima(x, axes, target, skip_nonfinite, return_indices)


@register()
def max_unpool2d(x: Tensor, spatial: Axes, indices: Positions, output: PerAxis) -> Tensor:
    """``max_unpool`` over exactly two spatial axes.

    Args:
        x: ``spatial``, and any other axes, which pass through.
        spatial: The names of the two axes to unpool.
        indices: The position of each value, row-major within ``spatial``. It is an int Tensor with
            ``spatial`` and any other axes of ``x``, as ``max_pool`` returns, or a flat list in the
            order of ``to_vec``.
        output: The spatial extents before pooling. An int for all the spatial axes, a sequence in
            their order, or a mapping by name.

    Returns:
        The axes of ``x``, with the extents ``output`` along ``spatial``.

    Example:
        >>> x = na.ones({"y": 1, "x": 1})
        >>> x.max_unpool2d(("y", "x"), [1], 2).to_vec()
        [0.0, 1.0, 0.0, 0.0]
    """
    return max_unpool(x, exactly("max_unpool2d", spatial, 2), indices, output)


@register()
def adaptive_avg_pool3d(x: Tensor, spatial: Axes, target: PerAxis) -> Tensor:
    """``adaptive_avg_pool`` over exactly three spatial axes.

    Args:
        x: ``spatial``, and any other axes, which pass through.
        spatial: The names of the three axes to pool.
        target: The number of bins. An int for all the spatial axes, a sequence in their order, or a
            mapping by name. An axis that a mapping leaves out keeps its extent.

    Returns:
        The axes of ``x``, with the extents ``target`` along ``spatial``.

    Example:
        >>> x = na.ones({"z": 4, "y": 4, "x": 4})
        >>> x.adaptive_avg_pool3d(("z", "y", "x"), 2).shape
        Shape(z=2, y=2, x=2)
    """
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

    Args:
        x: ``spatial``, and any other axes, which pass through.
        spatial: The names of the three axes to pool.
        target: The number of bins. An int for all the spatial axes, a sequence in their order, or a
            mapping by name. An axis that a mapping leaves out keeps its extent.
        skip_nonfinite: Whether to pass over NaN and infinities, so that a bin with no finite value
            gives NaN. False is PyTorch's behaviour: infinities count, and NaN wins.
        return_indices: Whether to return each winner's position too, row-major within ``spatial``,
            as ``max_unpool`` takes it.

    Returns:
        The axes of ``x``, with the extents ``target`` along ``spatial``. With ``return_indices``, a
        pair of that and the positions.

    Example:
        >>> x = na.ones({"z": 4, "y": 4, "x": 4})
        >>> x.adaptive_max_pool3d(("z", "y", "x"), 2).shape
        Shape(z=2, y=2, x=2)
    """
    axes = exactly("adaptive_max_pool3d", spatial, 3)
    return bin_maxima(x, axes, target, skip_nonfinite, return_indices)


@register()
def max_unpool3d(x: Tensor, spatial: Axes, indices: Positions, output: PerAxis) -> Tensor:
    """``max_unpool`` over exactly three spatial axes.

    Args:
        x: ``spatial``, and any other axes, which pass through.
        spatial: The names of the three axes to unpool.
        indices: The position of each value, row-major within ``spatial``. It is an int Tensor with
            ``spatial`` and any other axes of ``x``, as ``max_pool`` returns, or a flat list in the
            order of ``to_vec``.
        output: The spatial extents before pooling. An int for all the spatial axes, a sequence in
            their order, or a mapping by name.

    Returns:
        The axes of ``x``, with the extents ``output`` along ``spatial``.

    Example:
        >>> x = na.ones({"z": 1, "y": 1, "x": 1})
        >>> x.max_unpool3d(("z", "y", "x"), [1], 2).to_vec()
        [0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    """
    return max_unpool(x, exactly("max_unpool3d", spatial, 3), indices, output)
