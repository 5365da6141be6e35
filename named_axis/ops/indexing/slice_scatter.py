"""Overwriting a run of positions, from a start that may be traced."""

from __future__ import annotations

from named_axis.checks.arguments import (
    from_the_end,
    require_fits,
    require_integers,
    require_scalars,
    require_storable,
    window_start,
)
from named_axis.core.apply import apply
from named_axis.core.axes import require_within, view
from named_axis.core.base import Operand, Tensor, extent_of
from named_axis.core.registry import register
from named_axis.kernels.indexing import slice_scatter as kernels
from named_axis.ops.indexing.lookup import write


@register()
def slice_scatter(
    x: Tensor, src: Tensor, axis: str, start: Operand = 0, *, mask: Operand | None = None
) -> Tensor:
    """Write ``src``, in the dtype of ``x``, where ``narrow`` would read from ``start``.

    Args:
        src: Has ``axis``, at most as long as in ``x``, and any of the other axes of ``x``.
        start: An int, or an int scalar. A negative int counts from the end. A window that leaves
            the axis is an ``IndexError``, or under ``jit`` makes an end of the axis NaN (for
            integers, the lowest).
        mask: True for the entries to write, with any of the axes of the window. The others may lie
            beyond the axis.

    Example:
        >>> na.zeros({"time": 4}).slice_scatter(Tensor([7.0, 8.0], "time"), "time", 1).to_list()
        [0.0, 7.0, 8.0, 0.0]
    """
    op = "slice_scatter"
    extent_of(op, x, axis)
    length = extent_of(op, src, axis)
    require_within(op, "a source", src.shape.without(axis), x.shape)
    require_fits(op, x, src, exactly=True)
    require_storable(op, x.dtype, src)
    if mask is not None:
        require_scalars(op, start=start)
        require_integers(op, start=start)
        first = from_the_end(start, x.shape[axis])
        places = apply(kernels.window_positions, (axis,), src, first, axis=src.names.index(axis))
        return write(op, x, {axis: places}, "set", src, mask)
    first = window_start(op, "write", x, axis, start, length)
    views = None, view(src.names, x.names)
    position = x.names.index(axis)
    return apply(kernels.slice_scatter, x.names, x, src, first, views=views, axis=position)
