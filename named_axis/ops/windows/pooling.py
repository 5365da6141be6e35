"""Pooling over any number of spatial axes."""

from __future__ import annotations

import math
from typing import Any, Literal, overload

from named_axis.checks.arguments import (
    as_flag,
    as_mask,
    guarded,
    require_integers,
    require_real,
    require_scalars,
)
from named_axis.checks.values import require_non_zero
from named_axis.core.apply import along, apply, apply_many
from named_axis.core.axes import Axes, Names, require_within
from named_axis.core.base import Operand, Tensor, operand_shape, plan_of, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.windows import pooling as kernels
from named_axis.kernels.windows import resampling
from named_axis.kernels.windows.unfolding import Slidings
from named_axis.ops.elementwise import arithmetic
from named_axis.ops.indexing.kept import require_kept_in_range
from named_axis.ops.indexing.lookup import Positions, as_positions
from named_axis.ops.reductions.sums import special_order
from named_axis.ops.shape.structure import reshape
from named_axis.ops.windows.geometry import PerAxis, per_axis, slide, spans, spatial_axes


def _windows(
    op: str,
    x: Tensor,
    spatial: Axes,
    kernel: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
    *,
    pads_span: bool = False,
) -> Slidings:
    """The padding may be half the kernel, or with ``pads_span`` half of what its taps span."""
    shape = shape_of(op, x)
    axes = spatial_axes(op, shape, spatial)
    sizes = per_axis(op, "kernel", kernel, axes)
    strides = None if stride is None else per_axis(op, "stride", stride, axes, default=sizes)
    pads = per_axis(op, "padding", padding, axes, at_least=0, default=0)
    gaps = per_axis(op, "dilation", dilation, axes, default=1)
    limits = spans(sizes, gaps) if pads_span else sizes
    if any(2 * pad > limit for pad, limit in zip(pads, limits, strict=True)):
        raise ValueError(f"{op} needs the padding {pads} to be at most half the kernel {limits}.")
    return slide(
        op, shape, axes, sizes, strides, pads, dilation, as_flag(op, "ceil_mode", ceil_mode)
    )


def _maxima(
    op: str, kernel: Any, x: Tensor, indices: bool, **static: Any
) -> Tensor | tuple[Tensor, Tensor]:
    require_real(op, x)
    indices = as_flag(op, "return_indices", indices)
    if not indices:
        (values,) = apply_many(kernel, [x.names], x, indices=False, **static)
        return values
    values, winners = apply_many(kernel, [x.names, x.names], x, indices=True, **static)
    return values, winners


@overload
def max_pool(
    x: Tensor,
    spatial: Axes,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    *,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def max_pool(
    x: Tensor,
    spatial: Axes,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    *,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@register()
def max_pool(
    x: Tensor,
    spatial: Axes,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    *,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The maximum of each window that slides along the spatial axes.

    NaN wins, and the first of a tie gets the gradient.

    Args:
        spatial: The name or names of the axes to pool.
        kernel: The size of a window. An int for all the spatial axes, a sequence in their order, or
            a mapping by name.
        stride: The step from one window to the next, in the forms of ``kernel``. By default it is
            the kernel's size.
        padding: How much ``-inf`` to add at each end, in the forms of ``kernel``, and at most half
            of it.
        dilation: The step from one tap of a window to the next, in the forms of ``kernel``.
        ceil_mode: Whether to keep a last window that runs over the end, unless it would start in
            the padding.
        return_indices: Whether to return each winner's position too, row-major within ``spatial``,
            as ``max_unpool`` takes it.

    Returns:
        The axes of ``x``; with ``return_indices``, a pair of that and the positions. Without
        ``ceil_mode``, a spatial extent ``n`` becomes
        ``(n + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1``.

    Example:
        >>> Tensor([1, 5, 2, 4, 9], "t").max_pool("t", 2, ceil_mode=True).to_list()
        [5, 4, 9]
    """
    slidings = _windows("max_pool", x, spatial, kernel, stride, padding, dilation, ceil_mode)
    return _maxima("max_pool", kernels.max_pool, x, return_indices, slidings=slidings)


@register()
def avg_pool(
    x: Tensor,
    spatial: Axes,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    *,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: float | None = None,
) -> Tensor:
    """The mean of each window that slides along the spatial axes.

    Without ``ceil_mode``, a spatial extent ``n`` becomes
    ``(n + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1``. Other arguments are those of
    ``max_pool``.

    Args:
        padding: How many zeros to add at each end, in the forms of ``kernel``, and at most half of
            what a window spans.
        count_include_pad: Whether the padding counts towards a window's size in the mean. If
            not, a dilated window that reads only padding gives NaN.
        divisor_override: A non-zero scalar by which to divide each sum, in place of that size.
    """
    op = "avg_pool"
    slidings = _windows(
        op, x, spatial, kernel, stride, padding, dilation, ceil_mode, pads_span=True
    )
    if divisor_override is not None:
        require_scalars(op, divisor_override=divisor_override)
        require_non_zero(op, divisor_override=divisor_override)
    counted = as_flag(op, "count_include_pad", count_include_pad)
    return apply(
        kernels.avg_pool, x.names, x, divisor_override, slidings=slidings, count_padding=counted
    )


@register()
def lp_pool(
    x: Tensor,
    spatial: Axes,
    p: float,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    *,
    ceil_mode: bool = False,
) -> Tensor:
    """``sum(x ** p) ** (1 / p)`` over each window that slides along the spatial axes.

    As in PyTorch, a finite ``p`` takes no absolute value, and a sum of 0 has a gradient of 0.

    Without ``ceil_mode``, a spatial extent ``n`` becomes ``(n - kernel) // stride + 1``. Other
    arguments are those of ``max_pool``.

    Args:
        p: A Python number other than 0. ``inf`` gives the largest magnitude, and ``-inf`` the
            smallest.
        ceil_mode: Whether to keep a last window that runs over the end. Its sum is scaled up to
            that of a whole window.
    """
    op = "lp_pool"
    slidings = _windows(op, x, spatial, kernel, stride, padding=0, dilation=1, ceil_mode=ceil_mode)
    require_real(op, x)
    is_square = special_order(op, p) == 2
    if math.isinf(p):
        sign = 1.0 if p > 0 else -1.0
        ranks = arithmetic.abs(x) * sign
        (best,) = apply_many(kernels.max_pool, [x.names], ranks, slidings=slidings, indices=False)
        return best * sign
    require_non_zero(op, p=p)
    return apply(kernels.lp_pool, x.names, x, float(p), slidings=slidings, is_square=is_square)


def _targets(op: str, x: Tensor, spatial: Axes, target: PerAxis) -> tuple[Names, tuple[int, ...]]:
    shape = shape_of(op, x)
    axes = spatial_axes(op, shape, spatial)
    return axes, per_axis(op, "target", target, axes, default=[shape[name] for name in axes])


@register()
def adaptive_avg_pool(x: Tensor, spatial: Axes, target: PerAxis) -> Tensor:
    """The mean of each of ``target`` bins, which cover the spatial axes and may overlap.

    Of ``m`` bins over an extent ``n``, bin ``i`` runs from ``floor(i * n / m)`` to just before
    ``ceil((i + 1) * n / m)``.

    Args:
        spatial: The name or names of the axes to pool.
        target: The number of bins. An int for all the spatial axes, a sequence in their order, or a
            mapping by name. An axis that a mapping leaves out keeps its extent.

    Example:
        >>> Tensor([1.0, 2.0, 6.0], "t").adaptive_avg_pool("t", 2).to_list()
        [1.5, 4.0]
    """
    axes, counts = _targets("adaptive_avg_pool", x, spatial, target)
    return along("adaptive_avg_pool", resampling.blend, axes, x, counts=counts, mode="area")


def bin_maxima(
    x: Tensor, spatial: Axes, target: PerAxis, skip_nonfinite: bool, return_indices: bool
) -> Tensor | tuple[Tensor, Tensor]:
    """``adaptive_max_pool``, for callers whose ``return_indices`` may be either bool."""
    op = "adaptive_max_pool"
    names, counts = _targets(op, x, spatial, target)
    skip = as_flag(op, "skip_nonfinite", skip_nonfinite)
    axes = plan_of(op, (x,), names).axes
    return _maxima(
        op, kernels.adaptive_max_pool, x, return_indices, axes=axes, counts=counts, skip=skip
    )


@overload
def adaptive_max_pool(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def adaptive_max_pool(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@register(skips_nan=("x",))
def adaptive_max_pool(
    x: Tensor,
    spatial: Axes,
    target: PerAxis,
    *,
    skip_nonfinite: bool = True,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The largest finite value in each of ``target`` bins, which cover the spatial axes.

    The bins are as in ``adaptive_avg_pool``. Other arguments are those of ``adaptive_avg_pool``.

    Args:
        skip_nonfinite: Whether to pass over NaN and infinities, so that a bin with no finite value
            gives NaN. False is PyTorch's behaviour: infinities count, and NaN wins.
        return_indices: Whether to return each winner's position too, row-major within ``spatial``,
            as ``max_unpool`` takes it.
    """
    return bin_maxima(x, spatial, target, skip_nonfinite, return_indices)


@register()
def max_unpool(
    x: Tensor, spatial: Axes, indices: Positions, output: PerAxis, *, mask: Operand | None = None
) -> Tensor:
    """Put each value back at the position from which ``max_pool`` took it, among zeros.

    Of several values with one index, the last stays, and each gets the gradient.

    Args:
        spatial: The name or names of the axes that were pooled.
        indices: The position of each value, row-major within ``spatial``. It is an int Tensor with
            ``spatial`` and any other axes of ``x``, as ``max_pool`` returns, or a flat list in the
            order of ``to_vec``. One out of range is an error, or under ``jit`` makes its image NaN.
        output: The spatial extents before pooling. An int for all the spatial axes, a sequence in
            their order, or a mapping by name.
        mask: True for the positions to keep, with any of the axes of ``x``. The others count for
            nothing, whatever their index and value.

    Returns:
        The axes of ``x``, with the extents ``output`` along ``spatial``.

    Example:
        >>> values, indices = Tensor([1, 5, 4, 2], "t").max_pool("t", 2, return_indices=True)
        >>> values.max_unpool("t", indices, 4).to_list()
        [0, 5, 4, 0]
    """
    op = "max_unpool"
    shape = shape_of(op, x)
    axes = spatial_axes(op, shape, spatial)
    extents = per_axis(op, "output", output, axes)
    if not isinstance(indices, Tensor):
        listed = x._wrap(as_positions(op, indices, math.prod(extents), mask), ("index",))
        if listed.size != x.size:
            raise AxisError(f"{op} of {shape} needs {x.size} indices, but got {listed.size}.")
        indices = reshape(listed, shape)
    require_within(op, "indices", indices.shape, shape)
    spatial_axes(op, indices.shape, axes, shape)
    require_integers(op, indices=indices)
    require_within(op, "a mask", operand_shape(op, mask), shape)
    keep = True if mask is None else as_mask(op, mask)
    require_kept_in_range(op, indices, mask, math.prod(extents), f"an output of {extents}")
    placed = along(op, kernels.max_unpool, axes, guarded(x, mask), indices, keep, extents=extents)
    return guarded(placed, mask)
